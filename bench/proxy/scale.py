"""Whether the cost stays flat: with more connections, more workers, and readers that stall."""

import socket
import time

from inttest.harness import wait_until

from . import usage
from .contenders import MOST_CONNECTIONS
from .cost import memory_per_connection
from .figures import Table
from .load import Downloads, crowd, wrk, wrk_running
from .stand import Running, Stand

SIZES = sorted({min(size, MOST_CONNECTIONS) for size in (500, 5000, MOST_CONNECTIONS)})
SLOW_READERS = 200


def _requests_per_cpu_second(stand: Stand, proxy: Running, connections: int) -> float:
    """Counted at the backend once all are connected, so that connecting is left out."""
    stand.wait_until_quiet()
    with wrk_running(stand, proxy.url(), connections):
        wait_until(lambda: stand.web_status().connections > connections,
                   f"{connections} clients to connect through {proxy.name}")
        time.sleep(0.2)
        served, used = stand.web_status().requests, proxy.cpu_seconds()
        time.sleep(0.5)
        return (stand.web_status().requests - served) / (proxy.cpu_seconds() - used)


def many(stand: Stand, table: Table) -> None:
    for size in SIZES:
        figure = table.more(f"requests on {size:,} busy connections", "per CPU second")
        for proxy in stand.turns(3):
            figure.add(proxy.name, _requests_per_cpu_second(stand, proxy, size))
    for size in (SIZES[0], SIZES[-1]):
        figure = table.less(f"memory per idle connection, at {size:,}", "bytes")
        for contender in stand.proxies:
            figure.add(contender.name, memory_per_connection(stand, contender, size))


def workers(stand: Stand, table: Table) -> None:
    for count, crew in ((1, "one worker"), (2, "two workers")):
        kinds = {False: table.more(f"requests, {crew}", "per CPU second"),
                 True: table.more(f"new connections, {crew}", "per CPU second")}
        for proxy in stand.turns(3, workers=count):
            for close, figure in kinds.items():
                before = proxy.cpu_seconds()
                done = wrk(stand, proxy.url(), 64, close)
                figure.add(proxy.name, done.count / (proxy.cpu_seconds() - before))
    if stand.second_proxy_core == stand.load_core:
        table.notes.append("With two cores, the second worker shares the load's core.")


def _wait_until_stalled(proxy: Running) -> None:
    def has_stopped_working() -> bool:
        before = proxy.cpu_seconds()
        time.sleep(0.2)
        return proxy.cpu_seconds() - before < 0.002
    wait_until(has_stopped_working, f"{proxy.name}'s buffers to fill")


def slow(stand: Stand, table: Table) -> None:
    memory = table.less(f"own memory per stalled reader, at {SLOW_READERS}", "bytes")
    pipes = table.plain("pipes that they hold")
    beside = table.more("a download beside them", "Gbit per CPU second")
    for contender in stand.proxies:
        with stand.run(contender) as proxy, crowd(stand.client, SLOW_READERS) as readers:
            memory_before = usage.memory(proxy.pids, "Anonymous")
            pipes_before = usage.pipes(proxy.pids)
            for reader in readers.sockets:
                reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
            assert readers.storm(proxy.address, proxy.port, at_once=20, path="/download") == 0
            _wait_until_stalled(proxy)
            grown = usage.memory(proxy.pids, "Anonymous") - memory_before
            memory.add(proxy.name, grown / SLOW_READERS)
            pipes.add(proxy.name, usage.pipes(proxy.pids) - pipes_before)

            with Downloads(stand.client, proxy, 1) as download:
                for _ in stand.rounds(3):
                    received, used = download.received, proxy.cpu_seconds()
                    time.sleep(0.3)
                    gigabits = (download.received - received) * 8 / 1e9
                    beside.add(proxy.name, gigabits / (proxy.cpu_seconds() - used))
