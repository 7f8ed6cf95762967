"""The four headline measures: work per CPU second of the proxy, and memory per connection."""

from collections.abc import Sequence

from inttest.harness import cplb_binary, endpoint

from . import usage
from .contenders import MOST_CONNECTIONS, Contender, Cplb, HAProxy, Nginx
from .figures import EACH, GIGABITS, OURS, Table
from .load import IPERF_PORT, crowd, iperf
from .slices import compare
from .stand import Stand

IDLE_CONNECTIONS = min(5000, MOST_CONNECTIONS)
BULK_ROUNDS = 31
BULK = "bulk, 4 streams"
REQUESTS = "1 KB requests on 64 open connections"
CONNECTIONS = "new connections, one request each"


def _bulk(stand: Stand, table: Table, contenders: Sequence[Contender], *, rounds: int = 11,
          target: float | None = None) -> None:
    """Not in slices: each restart leaves nginx behind its sender, which halves its figure."""
    cost, rate = table.more(BULK, GIGABITS, target), table.more(BULK, "Gbit/s")
    backend = endpoint(stand.backend.address, IPERF_PORT)
    for proxy in stand.turns(rounds, backend, contenders=contenders):
        before = proxy.cpu_seconds()
        gigabits, per_second = iperf(stand, proxy, streams=4)
        rate.add(proxy.name, per_second)
        if proxy.process:
            cost.add(proxy.name, gigabits / (proxy.cpu_seconds() - before))


def bulk(stand: Stand, table: Table) -> None:
    _bulk(stand, table, stand.contenders, rounds=BULK_ROUNDS, target=1.5)


def requests(stand: Stand, table: Table) -> None:
    compare(stand, stand.contenders, table.more(REQUESTS, EACH, target=1),
            table.more(REQUESTS, "per second"), rounds=11)


def connections(stand: Stand, table: Table) -> None:
    compare(stand, stand.contenders, table.more(CONNECTIONS, EACH, target=1),
            table.more(CONNECTIONS, "per second"), rounds=11, close=True)


def unpaced(stand: Stand, table: Table) -> None:
    """BBR arms a timer between packets, which a virtual machine makes dear for every contender."""
    for host in (stand.client, stand.proxy, stand.backend):
        host.sysctl("net.ipv4.tcp_congestion_control", "reno")  # any namespace may choose this one
    _bulk(stand, table, stand.contenders)


def splicing(stand: Stand, table: Table) -> None:
    """HAProxy at its best for bulk, and what that setting does to small requests."""
    pair = [stand.contenders[0], HAProxy(splicing="splice-response")]
    _bulk(stand, table, pair)
    compare(stand, pair, table.more(REQUESTS, EACH), rounds=5)


def fallback(stand: Stand, table: Table) -> None:
    """As on an older kernel, or in a container that forbids io_uring."""
    contenders = [Cplb(OURS, cplb_binary(), ["env", "CPLB_NO_IO_URING=1"]), HAProxy(), Nginx()]
    for title, close in ((REQUESTS, False), (CONNECTIONS, True)):
        compare(stand, contenders, table.more(title, EACH), rounds=5, close=close)


def pipeless(stand: Stand, table: Table) -> None:
    """As when stalled readers hold every pipe. So few descriptors leave room for none."""
    contenders = [Cplb(OURS, cplb_binary(), ["prlimit", "--nofile=127"]), Nginx()]
    _bulk(stand, table, contenders)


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
