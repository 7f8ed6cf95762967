"""The three loads, and what the machine spends on them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from bench.proxy import usage
from bench.proxy.figures import EACH, GIGABITS, Figure, Table
from bench.proxy.load import wrk_running
from bench.proxy.slices import run_slice
from bench.proxy.stand import rotated
from inttest.harness import Process, wait_until

from .clusters import Cluster, Entrant

CONNECTIONS = 48
SLICES, SLICE_SECONDS = 5, 0.1
BULK_WARM_UP = 0.2  # for the windows to open
DEFERRED = 0.02  # what a cluster puts off, such as telling the peers of a flow, is done by then


@dataclass(frozen=True)
class Load:
    title: str
    close: bool = False
    bulk: bool = False

    def figures(self, table: Table) -> tuple[Figure, Figure]:
        """Adds those per CPU second and per second."""
        return (table.more(self.title, GIGABITS if self.bulk else EACH, headline=True),
                table.more(self.title, "Gbit/s" if self.bulk else "per second"))


LOADS = {"requests": Load("requests"), "connections": Load("new connections", close=True),
         "bulk": Load("bulk", bulk=True)}


class Meter:
    """An entrant's work, and the machine's busy time during it.

    Packets are processed in the time of whoever sent them, or of nobody, so no list of processes
    gives a cluster's cost. Those that are known to be no part of it are taken off.
    """

    def __init__(self, entrant: Entrant, balancers: dict[Cluster, list[int]]) -> None:
        self.entrant = entrant
        self._bystanders = [pid for cluster, pids in balancers.items()
                            if cluster is not entrant.cluster
                            for pid in (*pids, *(each.process.pid for each in cluster.servers))]
        self._work = self._seconds = self._cpu_seconds = 0.0

    def run(self, turn: Callable[[], tuple[float, float]]) -> None:
        """`turn` returns the work done, and the seconds that the load ran."""
        others = usage.cpu_seconds(self._bystanders)
        busy = usage.machine_seconds() - time.process_time()
        work, seconds = turn()
        self._cpu_seconds += usage.machine_seconds() - time.process_time() - busy
        self._cpu_seconds -= usage.cpu_seconds(self._bystanders) - others
        self._work += work
        self._seconds += seconds

    def add_to(self, cost: Figure, rate: Figure) -> None:
        assert self._work > 0, f"{self.entrant.name} served nothing"
        cost.add(self.entrant.name, self._work / self._cpu_seconds)
        rate.add(self.entrant.name, self._work / self._seconds)


@contextmanager
def _loaded(entrant: Entrant, load: Load, seconds: float) -> Iterator[list[Process]]:
    with ExitStack() as stack:
        yield [stack.enter_context(wrk_running(
            entrant.cluster.lab.client, f"http://{address}:{port}/{'bulk' * load.bulk}",
            CONNECTIONS // len(entrant.targets), load.close, most_seconds=seconds + 60))
            for address, port in entrant.targets]


def _slice(cluster: Cluster, processes: Sequence[Process], seconds: float) -> tuple[float, float]:
    outcome = run_slice(processes, cluster.served, seconds)
    time.sleep(DEFERRED)
    return outcome


def _gigabits(client: Process, seconds: float) -> tuple[float, float]:
    received, began = usage.received_bytes(client.pid), time.monotonic()
    time.sleep(seconds)
    return (usage.received_bytes(client.pid) - received) * 8 / 1e9, time.monotonic() - began


def _small_answers(meters: Sequence[Meter], load: Load, slices: int, seconds: float) -> None:
    with ExitStack() as stack:
        turns = []
        for meter in meters:
            processes = stack.enter_context(_loaded(meter.entrant, load, slices * seconds))
            _slice(meter.entrant.cluster, processes, SLICE_SECONDS / 2)  # to connect and warm up
            turns.append((meter, partial(_slice, meter.entrant.cluster, processes, seconds)))
        for number in range(slices):
            for meter, turn in rotated(turns, number):
                meter.run(turn)


def _bulk(meter: Meter, load: Load, seconds: float) -> None:
    """In one piece, since each restart leaves nginx behind its sender."""
    cluster = meter.entrant.cluster
    before = cluster.connections()
    with _loaded(meter.entrant, load, seconds) as processes:
        time.sleep(BULK_WARM_UP)
        meter.run(partial(_gigabits, processes[0], seconds))
    wait_until(lambda: cluster.connections() < before + 10, "the backends to be idle")


def run_round(entrants: Sequence[Entrant], clusters: Sequence[Cluster], load: Load, cost: Figure,
              rate: Figure, slices: int = SLICES, seconds: float = SLICE_SECONDS) -> None:
    """Adds a sample for each entrant. `clusters` are all that run on the machine."""
    balancers = {cluster: cluster.balancer_pids() for cluster in clusters}
    meters = [Meter(entrant, balancers) for entrant in entrants]
    if load.bulk:
        for meter in meters:
            _bulk(meter, load, slices * seconds)
    else:
        _small_answers(meters, load, slices, seconds)
    for meter in meters:
        meter.add_to(cost, rate)
