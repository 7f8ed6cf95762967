"""Draws faults from a seed, and checks the cluster after each.

A round depends on the seed and its own number alone, and names its targets by their roles, so any
stretch of a run can be played again. The timing of packets and processes is not replayed.
"""

import re
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random

from inttest.harness import (EMULATED, VIP, VIP6, Daemon, Host, Lab, Stream, Traffic, make_spec,
                             wait_until)

from .faults import KINDS, Kind, Context

ROLES = ("the holder", "the first backup", "the second backup")
RECOVERY_SECONDS = 20
# Probes and status calls come and go, and the proxy keeps some pipes for later.
SPARE_DESCRIPTORS = 10
SPARE_PIPE_ENDS = 32
SPARE_MEMORY_KB = 48 * 1024
# A connection whose end was lost in a fault stays until TCP's keepalive gives up on it.
ORPHAN_SECONDS = 180
# AddressSanitizer would otherwise hold on to so much freed memory that growth could not be seen.
ENVIRONMENT = {"ASAN_OPTIONS": "quarantine_size_mb=4"}


@dataclass
class Round:
    faults: list[tuple[Kind, int]]  # each with the role of its target
    seconds: float
    random: Random

    def __str__(self) -> str:
        faults = " and ".join(f"{kind.name} at {ROLES[role]}" for kind, role in self.faults)
        return f"{faults}, for {self.seconds:g} s"


def draw(seed: int, number: int, host: Host) -> Round:
    random = Random(f"{seed}:{number}")
    kinds = [kind for kind in KINDS if isinstance(host, kind.needs)]
    faults = [(random.choice(kinds), random.choice([0, 0, 0, 1, 2]))]
    # These act on more than their target, which therefore has to be the only one.
    alone = ("handover", "all backends unready", "rolling change")
    if faults[0][0].name not in alone and random.random() < 0.3:
        kind = random.choice([kind for kind in kinds if kind.name not in alone])
        faults.append((kind, (faults[0][1] + random.randint(1, 2)) % len(ROLES)))
    return Round(faults, random.choice([0, 0.2, 0.5, 1, 2, 4, 6]), random)


@dataclass
class Footprint:
    descriptors: int  # but for pipes and the two of each connection
    pipe_ends: int
    memory_kb: int

    @classmethod
    def of(cls, daemon: Daemon) -> "Footprint":
        connections = daemon.status()["proxy"]["connections"]
        links = daemon.host.run("ls", "-l", f"/proc/{daemon.pid}/fd", check=False).stdout
        pipe_ends = links.count("pipe:")
        memory = daemon.host.read(f"/proc/{daemon.pid}/status").split("RssAnon:")[1].split()[0]
        return cls(links.count(" -> ") - pipe_ends - 2 * connections, pipe_ends, int(memory))

    def within(self, start: "Footprint") -> bool:
        return (self.descriptors <= start.descriptors + SPARE_DESCRIPTORS
                and self.pipe_ends <= start.pipe_ends + SPARE_PIPE_ENDS
                and self.memory_kb <= start.memory_kb + SPARE_MEMORY_KB)


class Chaos:
    def __init__(self, lab: Lab, seed: int, machines: bool = False) -> None:
        self.lab = lab
        self.seed = seed
        self.played: Counter[str] = Counter()
        self.slowest = 0.0
        # Four seeds in a row cover both families and both transports.
        self.vip, unicast = (VIP, VIP6)[seed % 2], bool(seed // 2 % 2)
        self.spec = make_spec(self.vip, unicast=unicast, **(EMULATED if machines else {}))
        print(f"Seed {seed}: {self.vip}, {'unicast' if unicast else 'multicast'}", flush=True)
        hosts = lab.machines("c1", "c2", "c3") if machines else []
        self.cluster = lab.cluster(self.spec, hosts, env=ENVIRONMENT)
        self.holder = self.cluster.settle()
        self.limit = RECOVERY_SECONDS * (3 if machines else 1)
        self.footprint = Footprint.of(self.cluster.daemons[self.holder])
        self.rules = self._count_rules(self.holder)

    @staticmethod
    def _count_rules(host: Host) -> int:
        """The other tables come and go with handovers."""
        return len(host.run("nft --json list table inet cplb").json()["nftables"])

    def _recover(self, traffic: Traffic) -> float:
        start = time.monotonic()
        for daemon in self.cluster.daemons.values():
            assert daemon.running, f"{daemon} has exited with {daemon.process.poll()}"
        self.cluster.settle()
        self.cluster.wait_for_service(self.lab.client)
        seconds = time.monotonic() - start
        assert seconds < self.limit, f"recovery took {seconds:.1f} s"
        traffic.wait_for_progress(timeout=self.cluster.timeout)
        self.holder = self.cluster.settle()
        for host in self.cluster.hosts:
            self.cluster.wait_for_service(host)
        return seconds

    def _check_footprints(self) -> None:
        for daemon in self.cluster.daemons.values():
            try:
                wait_until(lambda: Footprint.of(daemon).within(self.footprint))
            except AssertionError:
                raise AssertionError(f"{daemon} grew from {self.footprint} "
                                     f"to {Footprint.of(daemon)}") from None

    def play(self, number: int) -> None:
        round_ = draw(self.seed, number, self.holder)
        targets = [self.holder, *self.cluster.others(self.holder)]
        print(f"{time.strftime('%T')} round {number}, {self.holder} holds: {round_}", flush=True)
        with (Stream(self.lab.client, self.vip, timeout=self.limit) as quiet,
              Traffic(self.lab.client, self.vip, size=100_000, pause=0.1,
                      timeout=self.limit / 4) as traffic):
            with ExitStack() as faults:
                for kind, role in round_.faults:
                    context = Context(self.lab, self.cluster, self.spec, targets[role],
                                      round_.random)
                    faults.enter_context(kind.apply(context))
                    self.played[kind.name] += 1
                time.sleep(round_.seconds)
            seconds = self._recover(traffic)
            print(f"         whole again after {seconds:.1f} s", flush=True)
            self.slowest = max(self.slowest, seconds)
            survived = quiet.works()
            assert survived or quiet.ended(), "an open connection hangs, neither working nor reset"
        if all(kind.harmless for kind, _ in round_.faults):
            harm = traffic.failed + traffic.broken
            assert survived and not harm, f"connections were harmed: {harm or 'the quiet one'}"
        self._check_footprints()

    def finish(self) -> None:
        """With the clients gone, each node is as it began. Closing the lab checks the rest."""
        clients = rf" \. \d+ \. {re.escape(self.vip)} \. "
        for host, daemon in self.cluster.daemons.items():
            wait_until(lambda: not daemon.status()["proxy"]["connections"],
                       f"{daemon} to have no connection", ORPHAN_SECONDS)
            wait_until(lambda: not re.search(clients, host.ruleset()),
                       f"{host} to forward no flow", ORPHAN_SECONDS)
            assert self._count_rules(host) <= self.rules, f"{host} has gained rules"
        self._check_footprints()
