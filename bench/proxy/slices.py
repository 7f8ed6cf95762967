"""Contenders that differ by less than the machine does from one second to the next.

Each has a wrk of its own, and all but one of those are stopped. The turn passes every few
hundredths of a second, so that a slow spell of the machine falls on all alike.
"""

import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from inttest.harness import Process

from .contenders import Contender
from .figures import Figure
from .load import wrk_running
from .stand import Running, Stand, rotated


@dataclass
class Share:
    """One contender's part of a round."""

    proxy: Running
    load: Process
    requests: int = 0
    seconds: float = 0


def _at_rest(served: Callable[[], int]) -> int:
    """The count of requests, once no more are on their way."""
    last = -1
    while (count := served()) != last:
        last = count
        time.sleep(0.001)
    return count


def run_slice(loads: Sequence[Process], served: Callable[[], int],
              seconds: float) -> tuple[int, float]:
    """Lets the loads run, and stops them. Returns the requests served, and the seconds taken."""
    before, began = served(), time.monotonic()
    for load in loads:
        load.signal(signal.SIGCONT)
    time.sleep(seconds)
    for load in loads:
        load.signal(signal.SIGSTOP)
    taken = time.monotonic() - began
    return _at_rest(served) - before, taken


def _run_slice(stand: Stand, share: Share, seconds: float) -> None:
    requests, taken = run_slice([share.load], lambda: stand.web.status().requests, seconds)
    share.requests += requests
    share.seconds += taken


def compare(stand: Stand, contenders: Sequence[Contender], cost: Figure | None = None,
            rate: Figure | None = None, *, rounds: int, connections: int = 64, close: bool = False,
            workers: int = 1, slices: int = 10, slice_seconds: float = 0.04) -> None:
    """Adds requests per CPU second and per second. Each round has fresh processes."""
    for _ in stand.rounds(rounds):
        shares = []
        with ExitStack() as stack:
            for contender in contenders:
                proxy = stack.enter_context(stand.run(contender, workers=workers))
                load = stack.enter_context(
                    wrk_running(stand.client, proxy.url(), connections, close))
                _run_slice(stand, Share(proxy, load), slice_seconds)  # to connect and warm up
                shares.append(Share(proxy, load))
            # Over the whole round, so that work which a proxy puts off counts too.
            before = [share.proxy.cpu_seconds() for share in shares]
            for number in range(slices):
                for share in rotated(shares, number):
                    _run_slice(stand, share, slice_seconds)
            for share, used in zip(shares, before):
                if cost and share.proxy.process:
                    cost.add(share.proxy.name, share.requests / (share.proxy.cpu_seconds() - used))
                if rate:
                    rate.add(share.proxy.name, share.requests / share.seconds)
