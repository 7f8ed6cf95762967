"""The whole daemon: a burst of connections, its cost when idle, and the channel between peers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from inttest.controlplane import ControlPlane
from inttest.harness import API_PORT, VIP, Daemon, Host, Process, Spec, make_spec, wait_until

from . import usage
from .contenders import MOST_CONNECTIONS
from .cost import for_requests
from .figures import OURS, Figure, Table
from .load import open_clients
from .stand import Stand

BURST = min(5000, MOST_CONNECTIONS)
IDLE_SECONDS = 20
PAIR = "keepalived + HAProxy"

KEEPALIVED = """
vrrp_instance idle {
    state BACKUP
    interface eth0
    virtual_router_id 52
    priority 200
    advert_int 1
    virtual_ipaddress {
        192.0.2.101/24
    }
}
"""

HAPROXY = """
listen api
    mode tcp
    bind :6444
    timeout connect 1s
    timeout client 1h
    timeout server 1h
    option httpchk GET /readyz
    default-server check check-ssl verify none inter 1s
"""


def _holder(daemons: Sequence[Daemon]) -> Daemon | None:
    masters = [daemon for daemon in daemons if daemon.state() == "master"]
    return masters[0] if len(masters) == 1 and masters[0].host.has_address(VIP) else None


@contextmanager
def _cluster(stand: Stand, hosts: Sequence[Host], spec: Spec) -> Iterator[list[Daemon]]:
    """Daemons on the proxy's core, the holder first."""
    pinned = ["taskset", "-c", str(stand.proxy_core)]
    daemons = [stand.lab.daemon(host, spec, prefix=pinned) for host in hosts]
    wait_until(lambda: _holder(daemons), "a holder")
    wait_until(lambda: all(sum(peer["channel"] for peer in daemon.status()["instances"][0]["peers"])
                           == len(hosts) - 1 for daemon in daemons), "the peers to meet")
    holder = wait_until(lambda: _holder(daemons), "a holder")
    yield sorted(daemons, key=lambda daemon: daemon is not holder)
    for daemon in sorted(daemons, key=lambda daemon: daemon is holder):
        daemon.stop()


def _spec_for_load(stand: Stand) -> Spec:
    return make_spec(backends=[stand.web.endpoint], health={"type": "tcp"}, workers=1,
                     vrrp={"advertInterval": "100ms"})


def _time_burst(stand: Stand, address: str, port: int) -> tuple[float, int]:
    """Milliseconds until the last client has its answer, and how many got none."""
    stand.wait_until_quiet()
    with open_clients(stand.client, BURST) as clients:
        began = time.monotonic()
        dropped = clients.storm(address, port)
        return (time.monotonic() - began) * 1000, dropped


def burst(stand: Stand, table: Table) -> None:
    duration = table.less(f"answering {BURST:,} clients at once", "ms")
    cost = table.less("CPU time for them", "ms")
    dropped = table.plain("clients dropped")
    for proxy in stand.turns(for_requests(stand, table, close=True), 5):
        stand.wait_until_quiet()
        before = proxy.cpu_seconds()
        milliseconds, failures = _time_burst(stand, proxy.address, proxy.port)
        stand.wait_until_quiet()
        duration.add(proxy.name, milliseconds)
        cost.add(proxy.name, (proxy.cpu_seconds() - before) * 1000)
        dropped.add(proxy.name, failures)

    at_vip = table.plain("at a cluster's VIP: clients dropped")
    late = table.plain("late adverts, at 100 ms")
    moves = table.plain("changes of VRRP state")
    with _cluster(stand, stand.lab.controllers, _spec_for_load(stand)) as daemons:
        def total(counter: str) -> int:
            return sum(daemon.status()["instances"][0][counter] for daemon in daemons)
        for _ in stand.rounds(3):
            late_before, moves_before = total("lateAdverts"), total("transitions")
            at_vip.add(OURS, _time_burst(stand, VIP, API_PORT)[1])
            late.add(OURS, total("lateAdverts") - late_before)
            moves.add(OURS, total("transitions") - moves_before)


def _start_pair(host: Host, backends: Sequence[str]) -> list[Process]:
    servers = "".join(f"    server s{index} {backend}\n" for index, backend in enumerate(backends))
    return [host.spawn("keepalived", "--dont-fork", "--log-console", "--vrrp", "--use-file",
                       host.write("keepalived.conf", KEEPALIVED)),
            host.spawn("haproxy", "-db", "-f", host.write("idle.cfg", HAPROXY + servers))]


def _watch_idle(stand: Stand, table: Table, title: str, spec: Spec, pair: list[Process]) -> None:
    cpu = table.plain(f"idle {title}", "CPU ms per second")
    resident = table.plain("resident memory", "MB")
    own = table.plain("of which anonymous", "MB")
    with _cluster(stand, stand.lab.controllers, spec) as (holder, *_):
        wait_until(lambda: all(backend["state"] == "up" for backend in holder.status()["backends"]),
                   "the backends to be up")
        pids = {OURS: [holder.pid],
                PAIR: [pid for process in pair for pid in usage.family(process.pid)]}
        seconds = min(IDLE_SECONDS, 2 * stand.plan.most_rounds)
        before = {name: usage.cpu_seconds(pids[name]) for name in pids}
        time.sleep(seconds)
        for name in pids:
            cpu.add(name, (usage.cpu_seconds(pids[name]) - before[name]) * 1000 / seconds)
            resident.add(name, usage.memory(pids[name], "Rss") / 1e6)
            own.add(name, usage.memory(pids[name], "Anonymous") / 1e6)


def idle(stand: Stand, table: Table) -> None:
    """Both at the same time, probing the same three API servers over TLS once a second."""
    plane = ControlPlane(stand.lab, ["--anonymous-auth=true"]).start(*stand.lab.controllers)
    pair = _start_pair(stand.lab.worker, [server.endpoint for server in plane.servers.values()])
    wait_until(lambda: stand.lab.worker.has_address("192.0.2.101"), "keepalived to hold")
    _watch_idle(stand, table, "with a kubeconfig",
                make_spec(quick=False, discovery={"kubeconfig": str(plane.kubeconfig())}), pair)
    _watch_idle(stand, table, "without", make_spec(quick=False), pair)


def _connection_cost(stand: Stand, daemons: Sequence[Daemon], figures: Sequence[Figure]) -> None:
    """The connections last long enough for the peers to hear of both their start and their end."""
    for _ in stand.rounds(5):
        before = [usage.cpu_seconds([daemon.pid]) for daemon in daemons]
        with open_clients(stand.client, BURST // 2) as clients:
            assert clients.storm(VIP, API_PORT, at_once=100) == 0
            time.sleep(0.1)
        stand.wait_until_quiet()
        time.sleep(0.1)
        for figure, daemon, used in zip(figures, daemons, before):
            figure.add(OURS, (usage.cpu_seconds([daemon.pid]) - used) * 1e6 / (BURST // 2))


def channel(stand: Stand, table: Table) -> None:
    unit = "CPU µs"
    with _cluster(stand, [stand.lab.c1], _spec_for_load(stand)) as daemons:
        _connection_cost(stand, daemons, [table.plain("a connection, on a lone holder", unit)])
    with _cluster(stand, stand.lab.controllers, _spec_for_load(stand)) as daemons:
        _connection_cost(stand, daemons, [table.plain("on a holder with two peers", unit),
                                          table.plain("on one of those", unit)])
