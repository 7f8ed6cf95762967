"""The set-ups of the failover benchmark at their default timers, with an instance for each VIP."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

from bench.failover import setups
from bench.proxy.usage import family
from inttest.harness import Lab, NamespaceHost
from inttest.harness.instances import all_are_agreed, holder_of_all, instance_each


class Setup(setups.Setup):
    vips: Sequence[str]

    def holders(self) -> list[NamespaceHost]:
        holder = holder_of_all(self.hosts, self.vips)
        return [host for host in self.hosts if host is holder]

    @abstractmethod
    def pids(self, host: NamespaceHost) -> list[int]:
        """Of all that the host runs for the VIPs and their balancer."""


class Cplb(Setup, setups.Cplb):
    def __init__(self, lab: Lab, vips: Sequence[str], unicast: bool = False,
                 binary: Path | None = None) -> None:
        super().__init__(lab, None, binary, **instance_each(vips, unicast))
        self.vips = vips

    def ready(self, host: NamespaceHost) -> bool:
        status = self.daemons[host].status()
        return (all_are_agreed(status, len(self.hosts) - 1)
                and all(backend["state"] == "up" for backend in status["backends"]))

    def pids(self, host: NamespaceHost) -> list[int]:
        return [self.daemons[host].pid]


class KeepalivedWithHaproxy(Setup, setups.KeepalivedWithHaproxy):
    def __init__(self, lab: Lab, vips: Sequence[str]) -> None:
        super().__init__(lab, None, interval=1000, vips=dict(enumerate(vips, 1)))
        self.vips = vips
        self.configuration = self.hosts[0].read("keepalived.conf")
        self.priorities = itertools.count(210, -10)

    def start(self, host: NamespaceHost) -> None:
        """Equals would divide the VIPs among them. Each start is lower, so that none preempts."""
        priority = f"priority {next(self.priorities)}"
        host.write("keepalived.conf", self.configuration.replace("priority 200", priority))
        super().start(host)

    def pids(self, host: NamespaceHost) -> list[int]:
        return family(self.keepaliveds[host].pid) + family(self.haproxies[host].pid)
