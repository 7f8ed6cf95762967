"""The contenders. Each is a lab of its own: three controllers with a backend each, and a client."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from bench.failover import setups
from bench.proxy.contenders import Peer, Task
from bench.proxy.stand import CORES, allow_churn, spawned
from bench.proxy.usage import family
from bench.proxy.web import WebServer
from inttest.harness import API_PORT, VIP, Lab, NamespaceHost, Process, wait_until

SPREAD, KERNEL, HOLDER = "spread", "spread, no proxy", "no spread"
DIRECT, MULTIPATH, STEERING = "no balancer", "no balancer, multipath", "steering alone"
EVENTS = "net.netfilter.nf_conntrack_events"


@dataclass
class Entrant:
    """A cluster that serves, with a peer in one of its settings."""

    name: str
    cluster: "Cluster"
    targets: list[tuple[str, int]]  # one for each process of the load


class Cluster(ABC):
    def __init__(self, lab: Lab, name: str) -> None:
        self.lab = lab
        self.name = name
        self.hosts = lab.controllers
        for host in (lab.client, *self.hosts):
            allow_churn(host)
        for host in self.hosts:
            # Every namespace shares one table, which closed connections would fill.
            for state in ("time_wait", "close"):
                host.sysctl(f"net.netfilter.nf_conntrack_tcp_timeout_{state}", 1)
            # The kernel makes events in all namespaces once another contender listens in one.
            host.sysctl(EVENTS, 0)
        self.servers = [WebServer(host, API_PORT) for host in self.hosts]

    @abstractmethod
    def balancers(self) -> list[Process]:
        """What runs on the controllers beside the backends."""

    @abstractmethod
    def settle(self) -> NamespaceHost | None:
        """Waits until it serves as its name says, and returns the holder."""

    def track_connections(self) -> None:
        """As kube-proxy or a firewall has a controller do."""
        for host in self.hosts:
            host.run("nft -f -", stdin="table ip tracking { chain input { "
                     "type filter hook input priority 0; ct state established accept; }; }")

    def claims(self) -> int:
        """How often a node has taken the VIP."""
        return 0

    def is_sound(self) -> bool:
        """Whether it still uses every backend, and spreads if it should."""
        return True

    def entrant(self) -> Entrant:
        return Entrant(self.name, self, [(VIP, API_PORT)] * len(self.hosts))

    def balancer_pids(self) -> list[int]:
        return [pid for process in self.balancers() if process.poll() is None
                for pid in family(process.pid)]

    def served(self) -> int:
        return sum(server.status().requests for server in self.servers)

    def connections(self) -> int:
        return sum(server.status().connections for server in self.servers)


class Direct(Cluster):
    """Each process of the load has one backend to itself."""

    def balancers(self) -> list[Process]:
        return []

    def settle(self) -> None:
        return None

    def entrant(self) -> Entrant:
        return Entrant(self.name, self, [(host.address, API_PORT) for host in self.hosts])


class Multipath(Direct):
    """Each process reaches every backend at one address, as through a VIP, by the client's route.

    A socket keeps its route, so this adds nothing to the work for a packet.
    """

    def __init__(self, lab: Lab, name: str) -> None:
        super().__init__(lab, name)
        for host in self.hosts:
            host.ip(f"address add {VIP}/32 dev lo")
        lab.client.sysctl("net.ipv4.fib_multipath_hash_policy", 1)  # by ports too
        hops = " ".join(f"nexthop via {host.address}" for host in self.hosts)
        lab.client.ip(f"route add {VIP}/32 {hops}")

    def entrant(self) -> Entrant:
        return Cluster.entrant(self)


class Steering(Direct):
    """The least that any holder could do: one hash at ingress, with no conntrack and no daemon."""

    def __init__(self, lab: Lab, name: str) -> None:
        super().__init__(lab, name)
        holder, *others = self.hosts
        for host in self.hosts:
            host.ip(f"address add {VIP}/32 dev lo")
        lab.client.ip(f"route add {VIP}/32 via {holder.address}")
        rules = "".join(f"ip daddr {VIP} jhash tcp sport mod {len(self.hosts)} seed 1 == {number} "
                        f"fwd ip to {host.address} device eth0; "
                        for number, host in enumerate(others))
        holder.run("nft -f -", stdin="table netdev steering { chain ingress { "
                   f"type filter hook ingress device eth0 priority 0; {rules}}}; }}")

    def entrant(self) -> Entrant:
        return Cluster.entrant(self)


class Cplb(Cluster):
    def __init__(self, lab: Lab, name: str, binary: Path | None = None, **settings: Any) -> None:
        super().__init__(lab, name)
        self._setup = setups.Cplb(lab, None, binary, **settings)
        for host in self.hosts:
            if "keepalived" in settings:
                host.sysctl(EVENTS, 1)
            self._setup.start(host)

    def balancers(self) -> list[Process]:
        return [daemon.process for daemon in self._setup.daemons.values()]

    def settle(self) -> NamespaceHost:
        return self._setup.settle()

    def claims(self) -> int:
        return self._setup.claims()

    def is_sound(self) -> bool:
        return all(map(self._setup.ready, self.hosts))


class Keepalived(Cluster):
    """Its proxy, HAProxy or nginx, is started for each load in the setting that suits it."""

    def __init__(self, lab: Lab, name: str) -> None:
        super().__init__(lab, name)
        for host in self.hosts:
            host.write("keepalived.conf", setups.keepalived_configuration(interval=1000))
        self._keepaliveds = [setups.start_keepalived(host) for host in self.hosts]
        self._proxies: list[Process] = []
        self._ports = count(7000)

    def balancers(self) -> list[Process]:
        return self._keepaliveds + self._proxies

    def settle(self) -> NamespaceHost:
        def holder() -> NamespaceHost | None:
            holders = [host for host in self.hosts if host.has_address(VIP)]
            return holders[0] if len(holders) == 1 else None
        return wait_until(holder, "keepalived to settle")

    def claims(self) -> int:
        return sum(process.log().count("Entering MASTER") for process in self._keepaliveds)

    @contextmanager
    def serving(self, peer: Peer, hosts: Sequence[NamespaceHost]) -> Iterator[Entrant]:
        port = next(self._ports)
        backends = [server.endpoint for server in self.servers]
        with ExitStack() as stack:
            for host in hosts:
                task = Task(host, "0.0.0.0", port, backends, peer.workers)
                running = stack.enter_context(spawned(host, peer, task, CORES))
                assert running.process
                self._proxies.append(running.process)
            yield Entrant(peer.name, self, [(VIP, port)] * len(self.hosts))
