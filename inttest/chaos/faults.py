"""The faults that chaos draws from.

Each is a context manager: the fault lasts for the block, and whatever an operator would have to
mend by hand, such as a dead process, is mended on the way out. The rest is left to cplb.
"""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from random import Random

from inttest.harness import Cluster, Daemon, Host, Lab, Machine, NamespaceHost, Server, Spec
from inttest.harness.plan import cidr


@dataclass
class Scene:
    lab: Lab
    cluster: Cluster
    spec: Spec
    host: Host  # the victim
    random: Random

    @property
    def daemon(self) -> Daemon:
        return self.cluster.daemons[self.host]

    @property
    def server(self) -> Server:
        return self.cluster.servers[self.host]

    @property
    def machine(self) -> Machine:
        assert isinstance(self.host, Machine)
        return self.host


@dataclass
class Kind:
    name: str
    apply: Callable[[Scene], AbstractContextManager[None]]
    harmless: bool  # no connection may fail or break
    needs: type[Host]


KINDS: list[Kind] = []
Steps = Callable[[Scene], Iterator[None]]


def fault(harmless: bool = False, needs: type = Host) -> Callable[[Steps], None]:
    def register(steps: Steps) -> None:
        name = steps.__name__.replace("_", " ")
        KINDS.append(Kind(name, contextmanager(steps), harmless, needs))
    return register


@fault(harmless=True)
def handover(scene: Scene) -> Iterator[None]:
    for _ in range(scene.random.randint(1, 3)):
        holder = scene.cluster.settle()
        scene.cluster.daemons[holder].cli("handover")
    yield


@fault(harmless=True)
def reload(scene: Scene) -> Iterator[None]:
    change = scene.random.choice([{"algorithm": "leastConnections"}, {"extraPorts": [8132]},
                                  {"health": {"type": "tcp"}}, {"exposeProxyPort": True}])
    scene.daemon.reload(scene.spec | {"cplb": scene.spec["cplb"] | change})
    yield
    scene.daemon.write_spec(scene.spec)
    scene.daemon.signal(signal.SIGHUP)


@fault(harmless=True)
def wrong_reload(scene: Scene) -> Iterator[None]:
    assert scene.daemon.reload("cplb: [", check=False).returncode == 1
    yield
    scene.daemon.reload(scene.spec)


@fault(harmless=True)
def upgrade(scene: Scene) -> Iterator[None]:
    scene.daemon.cli("upgrade")
    yield


@fault()
def restart(scene: Scene) -> Iterator[None]:
    scene.daemon.stop()
    yield
    scene.daemon.start()


@fault()
def daemon_killed(scene: Scene) -> Iterator[None]:
    scene.daemon.kill()
    yield
    scene.daemon.start()


@fault()
def daemon_stopped(scene: Scene) -> Iterator[None]:
    scene.daemon.signal(signal.SIGSTOP)
    yield
    scene.daemon.signal(signal.SIGCONT)


@fault()
def power_cut(scene: Scene) -> Iterator[None]:
    scene.daemon.verify()
    scene.host.power_cut()
    yield
    scene.cluster.start(scene.host)


@fault()
def vip_deleted(scene: Scene) -> Iterator[None]:
    for _ in range(scene.random.choice([1, 1, 12])):
        scene.host.run(f"ip address delete {cidr(scene.cluster.vip)} dev eth0", check=False)
        time.sleep(0.2)
    yield


@fault()
def addresses_flushed(scene: Scene) -> Iterator[None]:
    scene.host.run("ip address flush dev eth0 scope global", check=False)
    yield
    scene.host.configure()


@fault()
def rules_flushed(scene: Scene) -> Iterator[None]:
    scene.host.run("nft flush ruleset")
    yield


@fault()
def conntrack_flushed(scene: Scene) -> Iterator[None]:
    scene.host.run("conntrack --flush")
    yield


@fault()
def link_down(scene: Scene) -> Iterator[None]:
    scene.host.ip("link set eth0 down")
    yield
    scene.host.configure()


@fault()
def link_renamed(scene: Scene) -> Iterator[None]:
    scene.host.ip("link set eth0 down", "link set eth0 name lan0")
    scene.host.configure("lan0")
    yield
    scene.host.ip("link set lan0 down", "link set lan0 name eth0")
    scene.host.configure()


@fault(needs=NamespaceHost)
def link_deleted(scene: Scene) -> Iterator[None]:
    assert isinstance(scene.host, NamespaceHost)
    scene.host.ip("link delete eth0")
    yield
    scene.host.add_interface()
    scene.host.configure()


@fault()
def unplugged(scene: Scene) -> Iterator[None]:
    scene.host.unplug()
    yield
    scene.host.plug()


@fault()
def partition(scene: Scene) -> Iterator[None]:
    with scene.lab.switch.partition([scene.host], scene.cluster.others(scene.host)):
        yield


def _dropping(name: str, match: str) -> None:
    def steps(scene: Scene) -> Iterator[None]:
        direction = scene.random.choice(["source", "to", "at"])
        with scene.lab.switch.drop(match, **{direction: scene.host}):
            yield
    steps.__name__ = name
    fault()(steps)


_dropping("frames dropped", "")
_dropping("adverts dropped", "meta l4proto 112")
_dropping("peer channel dropped", "udp dport 6445")
_dropping("arp dropped", "ether type arp")
_dropping("icmpv6 dropped", "meta l4proto ipv6-icmp")


@fault()
def packet_loss(scene: Scene) -> Iterator[None]:
    with scene.lab.switch.lose(scene.random.choice([1, 10, 40])):
        yield


@fault()
def backend_killed(scene: Scene) -> Iterator[None]:
    scene.server.kill()
    yield
    scene.server.start()


@fault()
def backend_frozen(scene: Scene) -> Iterator[None]:
    scene.server.freeze()
    yield
    scene.server.thaw()


@fault(harmless=True)
def backend_unready(scene: Scene) -> Iterator[None]:
    scene.server.set_readyz(500)
    yield
    scene.server.set_readyz(200)


@fault()
def all_backends_unready(scene: Scene) -> Iterator[None]:
    delay = scene.random.choice([0, math.inf])
    for server in scene.cluster.servers.values():
        if server.host.powered:
            server.set_readyz(500, delay)
    yield
    for server in scene.cluster.servers.values():
        if server.host.powered:
            server.set_readyz(200)


@fault()
def backend_drained(scene: Scene) -> Iterator[None]:
    backend = scene.random.choice(scene.spec["cplb"]["backends"])
    scene.daemon.cli("drain", backend)
    yield
    scene.daemon.cli("undrain", backend)


@fault(harmless=True)
def routes_overridden(scene: Scene) -> Iterator[None]:
    scene.daemon.cli("routes", "set", *scene.random.sample(scene.spec["cplb"]["backends"], 2))
    yield
    scene.daemon.cli("routes", "reset")


@fault(needs=Machine)
def machine_paused(scene: Scene) -> Iterator[None]:
    scene.machine.pause()
    yield
    scene.machine.resume()


@fault(needs=Machine)
def carrier_lost(scene: Scene) -> Iterator[None]:
    scene.machine.set_carrier("eth0", False)
    yield
    scene.machine.set_carrier("eth0", True)


@fault(harmless=True, needs=Machine)
def clock_stepped(scene: Scene) -> Iterator[None]:
    scene.machine.run("date", "--set", f"@{int(time.time()) + scene.random.randint(-9999, 9999)}")
    yield


@fault(needs=Machine)
def delay(scene: Scene) -> Iterator[None]:
    scene.machine.run("tc qdisc add dev eth0 root netem delay 200ms 100ms loss 5%")
    yield
    scene.machine.run("tc qdisc delete dev eth0 root")


@fault(needs=Machine)
def conntrack_full(scene: Scene) -> Iterator[None]:
    scene.machine.sysctl("net.netfilter.nf_conntrack_max", 8)
    yield
    scene.machine.sysctl("net.netfilter.nf_conntrack_max", 65536)
