"""The four headline measures: work per CPU second of the proxy, and memory per connection."""

from collections.abc import Sequence

from inttest.harness import endpoint

from . import usage
from .contenders import MOST_CONNECTIONS, Contender, HAProxy
from .figures import Figure, Table
from .load import IPERF_PORT, crowd, iperf, wrk
from .stand import Stand

IDLE_CONNECTIONS = min(5000, MOST_CONNECTIONS)
BULK = "bulk, 4 streams"
REQUESTS = "1 KB requests on 64 open connections"
CONNECTIONS = "new connections, one request each"


def _bulk(stand: Stand, cost: Figure, rate: Figure, contenders: Sequence[Contender]) -> None:
    for proxy in stand.turns(7, endpoint(stand.backend.address, IPERF_PORT), contenders=contenders):
        before = proxy.cpu_seconds()
        gigabits, per_second = iperf(stand, proxy, streams=4)
        rate.add(proxy.name, per_second)
        if proxy.process:
            cost.add(proxy.name, gigabits / (proxy.cpu_seconds() - before))


def _requests(stand: Stand, cost: Figure, rate: Figure, contenders: Sequence[Contender],
              close: bool = False, rounds: int = 40) -> None:
    """The contenders differ by less than two rounds of one do, hence so many."""
    for proxy in stand.turns(rounds, contenders=contenders):
        before = proxy.cpu_seconds()
        done = wrk(stand, proxy.url(), 64, close)
        rate.add(proxy.name, done.per_second)
        if proxy.process:
            cost.add(proxy.name, done.count / (proxy.cpu_seconds() - before))


def bulk(stand: Stand, table: Table) -> None:
    _bulk(stand, table.more(BULK, "Gbit per CPU second", target=1.5), table.more(BULK, "Gbit/s"),
          stand.contenders)


def requests(stand: Stand, table: Table) -> None:
    _requests(stand, table.more(REQUESTS, "per CPU second", target=1),
              table.more(REQUESTS, "per second"), stand.contenders)


def connections(stand: Stand, table: Table) -> None:
    _requests(stand, table.more(CONNECTIONS, "per CPU second", target=1),
              table.more(CONNECTIONS, "per second"), stand.contenders, close=True)


def splicing(stand: Stand, table: Table) -> None:
    """HAProxy at its best for bulk, and what that setting does to small requests."""
    pair = [stand.contenders[0], HAProxy(splicing="splice-response")]
    _bulk(stand, table.more(BULK, "Gbit per CPU second"), table.more(BULK, "Gbit/s"), pair)
    _requests(stand, table.more(REQUESTS, "per CPU second"), table.more(REQUESTS, "per second"),
              pair, rounds=15)


def memory_per_connection(stand: Stand, contender: Contender, count: int) -> float:
    """In a fresh process, after one request on each. A few come first, to pay what is paid once."""
    with stand.run(contender) as proxy, crowd(stand.client, 20) as first:
        assert first.storm(proxy.address, proxy.port) == 0
        before = usage.memory(proxy.pids, "Anonymous")
        with crowd(stand.client, count) as clients:
            failed = clients.storm(proxy.address, proxy.port, at_once=100)
            assert failed == 0, f"{proxy.name} failed {failed} of {count} clients"
            return (usage.memory(proxy.pids, "Anonymous") - before) / count


def memory(stand: Stand, table: Table) -> None:
    figure = table.less(f"own memory per idle connection, at {IDLE_CONNECTIONS:,}", "bytes",
                        target=5)
    for _ in stand.rounds(3):
        for contender in stand.proxies:
            figure.add(contender.name, memory_per_connection(stand, contender, IDLE_CONNECTIONS))
