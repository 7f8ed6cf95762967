"""Whether the cost stays flat: with few and many connections, more workers, and stalled readers."""

import re
import socket
import time

from inttest.harness import wait_until

from . import usage
from .contenders import MOST_CONNECTIONS
from .cost import memory_per_connection
from .figures import EACH, GIGABITS, Table
from .load import Downloads, crowd, wrk_running
from .slices import compare
from .stand import Running, Stand

SIZES = sorted({min(size, MOST_CONNECTIONS) for size in (500, 5000, MOST_CONNECTIONS)})
# Enough to use up the pipes, but not to put the whole host's TCP under memory pressure.
SLOW_READERS = 100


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


def few(stand: Stand, table: Table) -> None:
    """Each client waits for every answer, so here a pause would show in the rate."""
    for kind, close in (("requests", False), ("new connections", True)):
        for count in (1, 16):
            title = f"{kind}, {count} at a time"
            compare(stand, stand.proxies, table.more(title, EACH), table.more(title, "per second"),
                    rounds=5, connections=count, close=close)


def many(stand: Stand, table: Table) -> None:
    for size in SIZES:
        figure = table.more(f"requests on {size:,} busy connections", EACH)
        for proxy in stand.turns(5):
            figure.add(proxy.name, _requests_per_cpu_second(stand, proxy, size))
    for size in (SIZES[0], SIZES[-1]):
        figure = table.less(f"memory per idle connection, at {size:,}", "bytes")
        for contender in stand.proxies:
            figure.add(contender.name, memory_per_connection(stand, contender, size))


def workers(stand: Stand, table: Table) -> None:
    for count, crew in ((1, "one worker"), (2, "two workers")):
        for kind, close in (("requests", False), ("new connections", True)):
            compare(stand, stand.proxies, table.more(f"{kind}, {crew}", EACH), rounds=3,
                    close=close, workers=count)
    if stand.second_proxy_core == stand.load_core:
        table.notes.append("With two cores, the second worker shares the load's core.")


def _wait_until_stalled(proxy: Running) -> None:
    def has_stopped_working() -> bool:
        before = proxy.cpu_seconds()
        time.sleep(0.2)
        return proxy.cpu_seconds() - before < 0.002
    wait_until(has_stopped_working, f"{proxy.name}'s buffers to fill")


def _socket_memory(stand: Stand) -> int:
    """Bytes in the receive and send queues of the proxy's host."""
    sockets = stand.proxy.run("ss", "-Htm").stdout
    return sum(map(int, re.findall(r"[(,][rw](\d+)", sockets)))


def slow(stand: Stand, table: Table) -> None:
    memory = table.less(f"own memory per stalled reader, at {SLOW_READERS}", "bytes")
    buffers = table.less("socket buffers for each, pipes aside", "KB")
    pipes = table.plain("pipes that they hold")
    beside = table.more("a download beside them", GIGABITS)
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
            buffers.add(proxy.name, _socket_memory(stand) / SLOW_READERS / 1000)
            pipes.add(proxy.name, usage.pipes(proxy.pids) - pipes_before)

            with Downloads(stand.client, proxy, 1) as download:
                for _ in stand.rounds(3):
                    received, used = download.received, proxy.cpu_seconds()
                    time.sleep(0.3)
                    gigabits = (download.received - received) * 8 / 1e9
                    beside.add(proxy.name, gigabits / (proxy.cpu_seconds() - used))
