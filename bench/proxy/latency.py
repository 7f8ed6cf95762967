"""How long a request takes, alone and beside other traffic through the same worker."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from .figures import Table
from .load import Downloads, latencies, wrk_running
from .stand import LARGE_ANSWER_SIZE, Running, Stand


def latency(stand: Stand, table: Table) -> None:
    def measure(title: str, neighbour: Callable[[Running], AbstractContextManager[object]],
                path: str = "/") -> None:
        figures = [table.less(f"{rank}, {title}", "µs") for rank in ("p50", "p99")]
        for proxy in stand.turns(9, contenders=stand.contenders):
            with neighbour(proxy):
                for figure, value in zip(figures, latencies(stand, proxy.url(path))):
                    figure.add(proxy.name, value)

    measure("alone", nullcontext)
    measure("beside 64 busy connections", lambda proxy: wrk_running(stand, proxy.url(), 64))
    measure("beside 4 downloads", lambda proxy: Downloads(stand.client, proxy, 4))
    measure(f"alone, for {LARGE_ANSWER_SIZE >> 10} KiB in 16 KiB writes", nullcontext, "/large")
