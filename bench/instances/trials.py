"""One life of a cluster: it starts, idles, hands the VIPs over, and loses their new holder."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from bench.failover.clients import SilentClients, start_server
from bench.failover.trials import detach, settle_anywhere_in_the_cycle
from bench.proxy.usage import cpu_seconds
from inttest.harness import Lab, NamespaceHost, wait_until
from inttest.harness.instances import join_second_subnet, many_vips

from .clients import all_answered_at
from .setups import Setup

MakeSetup = Callable[[Lab, Sequence[str]], Setup]


class Sample(NamedTuple):
    settle: float
    failover: float
    move: float
    broken: int
    holder_cpu: float  # in percent of a core
    backup_cpu: float


def _start(setup: Setup) -> float:
    for host in setup.hosts:
        start_server(host)
    for host in setup.hosts:
        wait_until(partial(host.connect, host.address), "the server to listen").close()
    start = time.monotonic()
    for host in setup.hosts:
        setup.start(host)
    setup.settle()
    return time.monotonic() - start


def _idle(setup: Setup, seconds: float) -> tuple[float, float]:
    """The CPU of the holder, and of the busier backup."""
    holder = setup.settle()
    pids = {host: setup.pids(host) for host in setup.hosts}
    start, before = time.monotonic(), {host: cpu_seconds(pids[host]) for host in pids}
    time.sleep(seconds)
    share = {host: 100 * (cpu_seconds(pids[host]) - before[host]) / (time.monotonic() - start)
             for host in pids}
    return share.pop(holder), max(share.values())


def _move(client: NamespaceHost, setup: Setup) -> tuple[float, int]:
    """How long it takes, and how many connections break, of one to each VIP."""
    holder = setup.settle()
    with SilentClients(client, setup.port, len(setup.vips), setup.vips) as silent:
        start = time.monotonic()
        setup.move(holder)
        wait_until(lambda: setup.holders() not in ([], [holder]), "every VIP to move")
        took = time.monotonic() - start
        broken = silent.broken()
    setup.stop(holder)
    setup.start(holder)
    return took, broken


def _cut_power(lab: Lab, setup: Setup) -> float:
    holder = settle_anywhere_in_the_cycle(setup)
    cut = detach(lab, holder)
    # On a machine of its own it would take no CPU from the others.
    holder.close()
    return all_answered_at(lab.client, setup.port, setup.vips) - cut


def run_trial(make: MakeSetup, count: int, idle_seconds: float) -> Sample:
    with Lab() as lab:
        join_second_subnet(*lab.controllers, lab.client)
        setup = make(lab, many_vips(count))
        settle = _start(setup)
        cpu = _idle(setup, idle_seconds)
        move = _move(lab.client, setup)
        return Sample(settle, _cut_power(lab, setup), *move, *cpu)
