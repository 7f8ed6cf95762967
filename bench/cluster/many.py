"""With very many connections open: memory, the loads beside them, and the holder's power cut."""

import json
import math
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

from bench.failover.trials import detach
from bench.proxy import usage
from bench.proxy.contenders import DESCRIPTORS
from bench.proxy.figures import Table
from inttest.harness import ROOT, plan as addresses

from .clusters import DIRECT, KERNEL, MULTIPATH, STEERING, Entrant
from .idle_clients import Fate
from .loads import LOADS
from .stand import Plan, started

PER_PROCESS = min(DESCRIPTORS - 100, 12500)
FIRST_SOURCE, MOST_SOURCES = 51, 40  # the last byte of the clients' addresses
MOST_CONNECTIONS = PER_PROCESS * MOST_SOURCES
ROUNDS = 3
WAKING_LIMIT = 10.0


class IdleClients:
    """Silent connections, in as many processes as that takes. Each has an address of its own."""

    def __init__(self, entrant: Entrant) -> None:
        self.entrant = entrant
        self._processes: list[subprocess.Popen[str]] = []

    def _answers(self) -> list[Any]:
        lines = [process.stdout.readline() for process in self._processes if process.stdout]
        assert all(lines), f"a client of {self.entrant.name} has exited"
        return [json.loads(line) for line in lines]

    def open(self, wanted: int) -> int:
        """Returns how many were served."""
        client = self.entrant.cluster.lab.client
        shares = math.ceil(wanted / PER_PROCESS)
        for number in range(shares):
            source = addresses.ipv4(FIRST_SOURCE + number)
            client.ip(f"address add {addresses.cidr(source)} dev eth0")
            self._processes.append(subprocess.Popen(
                client.namespace.command([
                    "env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "bench.cluster.idle_clients",
                    source, str(len(range(number, wanted, shares))),
                    *(addresses.endpoint(*target) for target in self.entrant.targets)]),
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return sum(self._answers())

    def fates(self, deadline: float) -> list[Fate]:
        for process in self._processes:
            print(deadline, file=process.stdin, flush=True)
        return [Fate(*answer) for answer in self._answers()]

    def close(self) -> None:
        while self._processes:
            self._processes.pop().communicate()


def _open(crowds: list[IdleClients], wanted: int, table: Table) -> list[IdleClients]:
    """Returns those that got every connection, and closes the others."""
    held = table.plain(f"connections held, of {wanted:,}")
    own = table.plain("the balancers' memory for each", "bytes")
    kernel = table.plain("the kernel's, with clients and backends", "bytes")
    full = []
    # First those without a proxy, whose figures the clearing of refused connections would spoil.
    first = (DIRECT, MULTIPATH, STEERING, KERNEL)
    for crowd in sorted(crowds, key=lambda each: not each.entrant.name.endswith(first)):
        name, pids = crowd.entrant.name, crowd.entrant.cluster.balancer_pids()
        own_before, kernel_before = usage.memory(pids, "Anonymous"), usage.kernel_memory()
        held.add(name, count := crowd.open(wanted))
        assert count, f"{name} served no connection"
        own.add(name, (usage.memory(pids, "Anonymous") - own_before) / count)
        if count < wanted:
            crowd.close()
            continue
        if kernel_before and (kernel_after := usage.kernel_memory()):
            kernel.add(name, (kernel_after - kernel_before) / count)
        full.append(crowd)
    if short := [crowd.entrant.name for crowd in crowds if crowd not in full]:
        table.notes.append(f"These could not hold {wanted:,} connections, with {DESCRIPTORS:,} "
                           f"descriptors for each process: {'; '.join(short)}.")
    return [crowd for crowd in crowds if crowd in full]


def _cut_power(crowds: list[IdleClients], count: int, table: Table) -> None:
    survived = table.plain("survive the holder's power cut")
    woken = table.plain("are woken")
    delay = table.plain("the last of them after", "s")
    hanging = table.plain("are left hanging")
    for crowd in crowds:
        name, cluster = crowd.entrant.name, crowd.entrant.cluster
        if holder := cluster.settle():
            cut = detach(cluster.lab, holder)
            fates = crowd.fates(cut + WAKING_LIMIT)
            survived.add(name, sum(fate.survived for fate in fates))
            woken.add(name, sum(fate.woken for fate in fates))
            hanging.add(name, count - survived.median(name) - woken.median(name))
            if woken.median(name):
                delay.add(name, max(fate.last_woken_at for fate in fates) - cut)
            holder.power_cut()
        crowd.close()


def measure(plan: Plan, table: Table, wanted: int) -> None:
    """The peers keep their setting for requests, since a restart would end the connections."""
    with (started(plan) as stand, stand.entrants(LOADS["requests"], table) as entrants,
          ExitStack() as stack):
        crowds = [IdleClients(entrant) for entrant in entrants]
        for crowd in crowds:
            stack.callback(crowd.close)
        if not (crowds := _open(crowds, wanted, table)):
            return
        time.sleep(1)  # for the peers to hear of them all, and the refused to be cleared away
        for load in plan.loads:
            stand.compare([crowd.entrant for crowd in crowds], load, table,
                          min(plan.rounds, ROUNDS))
        _cut_power(crowds, wanted, table)
