"""Hosts unlike the simple one, which has one NIC, one subnet and one routing table."""

from collections.abc import Sequence
from typing import Any

from . import plan
from .cluster import Cluster
from .host import Host
from .lab import Lab
from .spec import Spec, make_spec
from .wait import wait_until


class Shape:
    """How the controllers and the client are wired, in one address family."""

    interface = "eth0"  # the VIP's
    vip_lan = 0
    vrrp_lan = 0
    needs_unicast = False
    settings: Spec = {}  # under `cplb:`

    def __init__(self, lab: Lab, hosts: Sequence[Host], *, ipv6: bool, unicast: bool) -> None:
        self.lab = lab
        self.hosts = hosts
        self.ipv6 = ipv6
        self.unicast = unicast
        self.vip = self.address(plan.VIP_NUMBER, self.vip_lan)

    def prepare(self, host: Host) -> None:
        """What a controller has from the start in any case."""

    def apply(self, host: Host) -> None:
        """What makes the shape, before the daemon starts or under it."""

    def place_client(self) -> None:
        if self.vip_lan:
            self.move(self.lab.client, self.vip_lan)

    def instance(self, host: Host) -> Spec:
        """The host's fields of the VRRP instance."""
        fields: Spec = {"interface": self.interface}
        if self.unicast:
            fields["unicastPeers"] = [self.address(peer.number, self.vrrp_lan)
                                      for peer in self.hosts]
        return fields

    def start(self, later: bool = False, **settings: Any) -> Cluster:
        """A cluster on this shape. `settings` are for make_spec."""
        settings = self.settings | settings
        self.place_client()
        for host in self.hosts:
            self.prepare(host)
            if not later:
                self.apply(host)
        cluster = self.lab.cluster(
            lambda host: make_spec(self.vip, instance=self.instance(host), **settings), self.hosts)
        if later:
            daemons = cluster.daemons.values()
            wait_until(lambda: cluster.holders() or all(d.state() == "fault" for d in daemons),
                       "a holder, or a fault on every node", cluster.timeout)
            for host in self.hosts:
                self.apply(host)
        return cluster

    def address(self, number: int, lan: int = 0) -> str:
        return plan.ipv6(number, lan) if self.ipv6 else plan.ipv4(number, lan)

    def assignment(self, number: int, lan: int, interface: str) -> str:
        """The words after `ip address add` or `delete`."""
        return f"{plan.cidr(self.address(number, lan))} dev {interface}" + " nodad" * self.ipv6

    def add_nic(self, host: Host, lan: int, number: int = 0) -> None:
        host.wire(1, lan)
        # With a tentative link-local address it would reach no neighbour for its first 2 s.
        host.sysctl("net.ipv6.conf.eth1.accept_dad", 0)
        host.ip("link set eth1 up",
                f"address add {self.assignment(number or host.number, lan, 'eth1')}")

    def move(self, host: Host, lan: int, subnet: int | None = None) -> None:
        """Puts a host's eth0 on that LAN, with no address but one in its subnet or another's."""
        self.lab.switch.move(host.name, 0, lan)
        host.ip("address flush eth0 scope global",
                f"address add {self.assignment(host.number, subnet or lan, 'eth0')}")


class OtherPort(Shape):
    """The VIP's port is not the API servers'."""

    settings = {"port": 8443}


class PolicyRouting(Shape):
    """The client is behind a router, to which only packets from the VIP have a route."""

    interface = "eth1"
    vip_lan = vrrp_lan = 1

    def place_client(self) -> None:
        router = self.lab.host("router", plan.GATEWAY_NUMBER + 1)
        self.move(router, 1)
        self.add_nic(router, 2)
        router.sysctl("net.ipv4.ip_forward", 1)
        router.sysctl("net.ipv6.conf.all.forwarding", 1)
        self.gateway = self.address(router.number, 1)
        self.move(self.lab.client, 2)
        self.lab.client.ip(f"route replace default via {self.address(router.number, 2)}")

    def prepare(self, host: Host) -> None:
        self.add_nic(host, 1)

    def apply(self, host: Host) -> None:
        host.ip(f"route add default via {self.gateway} table 100")
        host.run(f"ip -{6 if self.ipv6 else 4} rule add from {self.vip} table 100")


class TwoNics(Shape):
    """Both are on one LAN. Left to chance a peer's packets use either, so here they use eth1."""

    def apply(self, host: Host) -> None:
        self.add_nic(host, 0, host.number + 10)
        if self.ipv6:
            host.ip(f"route add {plan.subnet(self.vip)} dev eth1 metric 1")
        else:
            host.ip(*(f"neighbour replace {peer.address} lladdr {plan.mac(peer.number, 1)} dev eth0"
                      for peer in self.hosts if peer is not host))


class SingleAddresses(Shape):
    """Only a route says that the LAN is on the link."""

    def single(self, address: str) -> str:
        return f"{address}/{128 if self.ipv6 else 32}"

    def apply(self, host: Host) -> None:
        host.ip(f"address delete {plan.cidr(self.address(host.number))} dev eth0",
                f"address add {self.single(self.address(host.number))} dev eth0"
                + " nodad" * self.ipv6,
                f"route replace {plan.subnet(self.vip)} dev eth0",
                f"route replace default via {self.address(plan.GATEWAY_NUMBER)} dev eth0")

    def instance(self, host: Host) -> Spec:
        return super().instance(host) | {"virtualIPs": [self.single(self.vip)]}


class Altname(Shape):
    interface = "uplink"

    def apply(self, host: Host) -> None:
        host.ip("link property add dev eth0 altname uplink")


class VrrpElsewhere(Shape):
    """The controllers talk over a LAN of their own."""

    vrrp_lan = 1
    needs_unicast = True

    def apply(self, host: Host) -> None:
        self.add_nic(host, 1)

    def instance(self, host: Host) -> Spec:
        return super().instance(host) | {"unicastSourceIP": self.address(host.number, 1)}


class BareNic(Shape):
    """The VIP is the only address on its NIC, but for IPv6's link-local one."""

    interface = "eth1"
    vip_lan = 1
    needs_unicast = True

    def prepare(self, host: Host) -> None:
        self.add_nic(host, 1)

    def apply(self, host: Host) -> None:
        host.ip(f"address delete {plan.cidr(self.address(host.number, 1))} dev eth1")


class OtherSubnet(Shape):
    """The VIP and the client share the nodes' LAN, but not their subnet."""

    vip_lan = 1

    def place_client(self) -> None:
        self.move(self.lab.client, 0, subnet=1)

    def prepare(self, host: Host) -> None:
        host.ip(f"address add {self.assignment(host.number, 1, 'eth0')}")

    def apply(self, host: Host) -> None:
        host.ip(f"address delete {plan.cidr(self.address(host.number, 1))} dev eth0")


class Bridge(Shape):
    interface = "br0"

    def apply(self, host: Host) -> None:
        host.ip("address flush eth0", f"link add br0 address {host.mac} type bridge",
                "link set eth0 master br0")
        host.configure("br0")


# The rest need drivers that only a virtual machine's kernel is sure to have.

class Bond(Shape):
    """`interface` is left to the default route."""

    def instance(self, host: Host) -> Spec:
        return {key: value for key, value in super().instance(host).items() if key != "interface"}

    def apply(self, host: Host) -> None:
        host.wire(1, 0)
        host.ip("address flush eth0", "link set eth0 down", "link set eth1 down",
                "link add bond0 type bond mode active-backup miimon 100",
                "link set eth0 master bond0", "link set eth1 master bond0")
        host.configure("bond0")


class Vlan(Shape):
    """The client is on another LAN, which a further machine must bridge to the VLAN."""

    interface = "eth0.7"

    def place_client(self) -> None:
        self.lab.switch.move(self.lab.client.name, 0, 1)

    @staticmethod
    def connect_client(trunk: Host) -> None:
        trunk.wire(1, 1)
        trunk.ip("link add br0 up type bridge mcast_snooping 0", "link set eth1 up master br0",
                 "link add link eth0 name eth0.7 up master br0 type vlan id 7")

    def apply(self, host: Host) -> None:
        host.ip("address flush eth0 scope global", "link add link eth0 name eth0.7 type vlan id 7")
        host.configure("eth0.7")


class Vrf(Shape):
    """The VIP, VRRP and the client are in a VRF, and the API servers outside it."""

    interface = "eth1"
    vip_lan = vrrp_lan = 1

    def prepare(self, host: Host) -> None:
        self.add_nic(host, 1)
        for protocol in "tcp", "udp":
            host.sysctl(f"net.ipv4.{protocol}_l3mdev_accept", 1)

    def apply(self, host: Host) -> None:
        host.ip("link add blue up type vrf table 100", "link set eth1 master blue")
