"""Whether the cost stays flat: with few and many connections, and with more workers."""

import time

from inttest.harness import wait_until

from .contenders import MOST_CONNECTIONS
from .cost import for_memory, for_requests, memory_per_connection
from .figures import EACH, Table
from .load import wrk_running
from .slices import compare
from .stand import Running, Stand

SIZES = sorted({min(size, MOST_CONNECTIONS) for size in (500, 5000, MOST_CONNECTIONS)})


def _requests_per_cpu_second(stand: Stand, proxy: Running, connections: int) -> float:
    """Counted at the backend once all are connected, so that connecting is left out."""
    stand.wait_until_quiet()
    with wrk_running(stand.client, proxy.url(), connections):
        wait_until(lambda: stand.web.status().connections > connections,
                   f"{connections} clients to connect through {proxy.name}")
        time.sleep(0.2)
        served, used = stand.web.status().requests, proxy.cpu_seconds()
        time.sleep(0.5)
        return (stand.web.status().requests - served) / (proxy.cpu_seconds() - used)


def few(stand: Stand, table: Table) -> None:
    """Each client waits for every answer, so here a pause would show in the rate."""
    for kind, close in (("requests", False), ("new connections", True)):
        for count in (1, 16):
            title = f"{kind} on {count}"
            compare(stand, for_requests(stand, table, close), table.more(title, EACH),
                    table.more(title, "per second"), rounds=5, connections=count, close=close)


def many(stand: Stand, table: Table) -> None:
    for size in SIZES:
        figure = table.more(f"requests on {size:,}", EACH)
        for proxy in stand.turns(for_requests(stand, table), 3):
            figure.add(proxy.name, _requests_per_cpu_second(stand, proxy, size))
    for size in (SIZES[0], SIZES[-1]):
        figure = table.less(f"memory per idle connection at {size:,}", "bytes")
        for contender in for_memory(stand, table):
            figure.add(contender.name, memory_per_connection(stand, contender, size))


def workers(stand: Stand, table: Table) -> None:
    for kind, close in (("requests", False), ("new connections", True)):
        compare(stand, for_requests(stand, table, close), table.more(f"{kind}, two workers", EACH),
                rounds=3, close=close, workers=2)
    if stand.second_proxy_core == stand.load_core:
        table.notes.append("With two cores, the second worker shares the load's core.")
