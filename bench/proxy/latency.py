"""How long a request takes, alone and beside other traffic through the same worker."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing

from .contenders import Contender
from .cost import for_bulk, for_requests, with_dnat
from .figures import Figure, Table
from .load import Caller, Downloads, latencies, wrk_running
from .stand import Running, Stand, rotated
from .web import LARGE_ANSWER_SIZE

ROUNDS = 5
SLICES, SLICE_SECONDS = 20, 0.02


def _figures(table: Table, title: str) -> list[Figure]:
    return [table.less(f"{rank} {title}", "µs") for rank in ("p50", "p99")]


def _alone(stand: Stand, contenders: Sequence[Contender], figures: list[Figure], path: str) -> None:
    """The contenders are microseconds apart, so they take short turns. wrk cannot time those."""
    for _ in stand.rounds(ROUNDS):
        with ExitStack() as stack:
            proxies = [stack.enter_context(stand.run(contender)) for contender in contenders]
            callers = [stack.enter_context(closing(Caller(stand.client, proxy, path)))
                       for proxy in proxies]
            for number in range(SLICES):
                for caller in rotated(callers, number):
                    caller.call_for(SLICE_SECONDS)
        for proxy, caller in zip(proxies, callers):
            percentiles = statistics.quantiles(caller.microseconds, n=100)
            for figure, rank in zip(figures, (50, 99)):
                figure.add(proxy.name, percentiles[rank - 1])


def _beside(stand: Stand, contenders: Sequence[Contender], figures: list[Figure],
            neighbour: Callable[[Running], AbstractContextManager[object]]) -> None:
    for proxy in stand.turns(contenders, ROUNDS):
        with neighbour(proxy):
            for figure, value in zip(figures, latencies(stand, proxy.url())):
                figure.add(proxy.name, value)


def latency(stand: Stand, table: Table) -> None:
    small = with_dnat(stand, for_requests(stand, table))
    large = with_dnat(stand, for_bulk(stand, table))
    _alone(stand, small, _figures(table, "alone"), "/")
    _beside(stand, small, _figures(table, "beside 64 connections"),
            lambda proxy: wrk_running(stand.client, proxy.url(), 64))
    _beside(stand, large, _figures(table, "beside 4 downloads"),
            lambda proxy: Downloads(stand.client, proxy, 4))
    _alone(stand, large, _figures(table, f"for {LARGE_ANSWER_SIZE >> 10} KiB"), "/large")
