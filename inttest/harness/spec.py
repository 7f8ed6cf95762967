"""Builds k0s specs."""

from collections.abc import Sequence
from typing import Any

from . import plan

Spec = dict[str, Any]

# An election takes a second rather than three, yet a busy machine causes no false move.
QUICK_VRRP = {"version": 3, "advertInterval": "300ms"}

# For make_spec on virtual machines. Emulated TLS probes would take the cores, and a machine that
# waits for a core is as silent as a dead one.
EMULATED: dict[str, Any] = {"quick": False, "health": {"type": "http", "timeout": "10s"},
                            "failover": {"detectAfter": "2s"}}


def make_spec(*vips: str, unicast: bool = False, quick: bool = True,
              instance: Spec | None = None, instances: Sequence[Spec] = (),
              keepalived: Spec | None = None, api: Spec | None = None, **cplb: Any) -> Spec:
    """A ClusterConfig for the lab's controllers, in the address family of the first VIP.

    `instance`, `keepalived` and `api` add k0s fields at those levels, and `instances` further
    instances. Other keywords go under `cplb:`, where None leaves a key out. With `quick=False`
    the protocol version and timers are k0s's own.
    """
    vips = vips or (plan.VIP,)
    controllers = plan.CONTROLLERS6 if ":" in vips[0] else plan.CONTROLLERS
    first: Spec = {"virtualIPs": [plan.cidr(vip) for vip in vips], "authPass": "lab-pass"}
    if unicast:
        first["unicastPeers"] = list(controllers)
    cplb.setdefault("backends", [plan.endpoint(address) for address in controllers])
    if quick:
        cplb["vrrp"] = QUICK_VRRP | (cplb.get("vrrp") or {})
    balancing = {
        "enabled": True,
        "type": "Keepalived",
        "keepalived": {"vrrpInstances": [first | (instance or {}), *instances],
                       **(keepalived or {})},
    }
    return {
        "apiVersion": "k0s.k0sproject.io/v1beta1",
        "kind": "ClusterConfig",
        "spec": {"api": api or {}, "network": {"controlPlaneLoadBalancing": balancing}},
        "cplb": {key: value for key, value in cplb.items() if value is not None},
    }
