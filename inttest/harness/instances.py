"""As many instances as a spec may have, each with one VIP."""

from collections.abc import Iterable, Sequence
from typing import Any

from . import plan
from .host import Host

MOST = 255


def many_vips(count: int = MOST, ipv6: bool = False) -> list[str]:
    """They begin with the lab's own. In IPv4 they run on into a second subnet."""
    if ipv6:
        return [plan.ipv6(plan.VIP_NUMBER + index) for index in range(count)]
    return [plan.ipv4(number, lan) for lan in (0, 1)
            for number in range(plan.VIP_NUMBER, 255)][:count]


def join_second_subnet(*hosts: Host) -> None:
    """It shares the first LAN. A power cut undoes this."""
    for host in hosts:
        host.ip(f"address replace {plan.cidr(plan.ipv4(host.number, 1))} dev eth0")


def instance_each(vips: Sequence[str], unicast: bool = False) -> dict[str, Any]:
    """The keywords for make_spec(vips[0]) that give each VIP an instance, from VRID 1 on."""
    peers = plan.CONTROLLERS6 if ":" in vips[0] else plan.CONTROLLERS
    first, *others = ({"virtualIPs": [plan.cidr(vip)], "virtualRouterID": vrid,
                       "authPass": "lab-pass", **({"unicastPeers": peers} if unicast else {})}
                      for vrid, vip in enumerate(vips, 1))
    return {"instance": first, "instances": others}


def holder_of_all(hosts: Iterable[Host], vips: Sequence[str]) -> Host | None:
    """The host that has every VIP, if no other has any."""
    held = {host: host.addresses().keys() & set(vips) for host in hosts if host.powered}
    holders = [host for host in held if held[host]]
    return holders[0] if len(holders) == 1 and len(held[holders[0]]) == len(vips) else None


def all_are_agreed(status: Any, peers: int) -> bool:
    """Whether each instance in a daemon's status knows a holder, and hears that many peers."""
    return all(instance["holder"] is not None
               and sum(peer["channel"] for peer in instance["peers"]) == peers
               for instance in status["instances"])
