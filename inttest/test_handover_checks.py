"""A handover that would break connections says why and changes nothing, unless it is forced."""

import os
import signal
from contextlib import contextmanager

import pytest

from inttest.harness import VIP, VIP6, Stream, ask_name, make_spec, shapes, wait_until
from inttest.test_keepalived import Keepalived
from inttest.test_stalls import Kernel, shim  # noqa: F401
from inttest.test_waking import assert_woken, flows

OTHER_VIP = "192.0.2.101"
SECOND = {"virtualIPs": [f"{OTHER_VIP}/24"], "authPass": "second", "virtualRouterID": 52}
DISABLED = {"keepalived": {"disableLoadBalancer": True}}


def wait_for_peers(daemons):
    def ready(daemon):
        return all(sum(bool(peer["channel"] and peer["canServe"]) for peer in instance["peers"])
                   == len(daemons) - 1 for instance in daemon.status()["instances"])
    wait_until(lambda: all(map(ready, daemons)), "every node to hear its peers")


def start(lab, spec, count=2, **options):
    """The holder's daemon, which has every VIP, and then the others."""
    cluster = lab.cluster(spec, hosts=lab.controllers[:count], **options)
    holder = cluster.settle()
    daemons = [cluster.daemons[host] for host in (holder, *cluster.others(holder))]
    wait_until(lambda: all(instance["holder"] for instance in daemons[0].status()["instances"]))
    wait_for_peers(daemons)
    for daemon in daemons[1:]:
        if any(instance["state"] == "master" for instance in daemon.status()["instances"]):
            daemon.cli("handover", "--to", holder.address)
    return daemons


def moves(daemon):
    return [(instance["state"], instance["transitions"])
            for instance in daemon.status()["instances"]]


def assert_refused(holder, stream, cause, *flags):
    before = moves(holder)
    result = holder.cli("handover", *flags, check=False)
    assert result.returncode == 1 and not result.stdout
    assert cause in result.stderr and "--force" in result.stderr
    assert moves(holder) == before and stream.works()


def assert_forced(holder, successor, cause, vip=VIP):
    said = holder.cli("handover", "--force").stdout
    assert "breaks connections" in said and cause in said
    assert successor.has_address(vip) and not holder.host.has_address(vip)


@contextmanager
def forwarding_table_taken(host, family):
    squatter = host.spawn("sh", "-c", f"(echo 'add table {family} cplb {{ flags owner; }}';"
                          "sleep infinity) | nft -i", name="squatter")
    wait_until(lambda: f"table {family} cplb" in host.run("nft list tables").stdout)
    try:
        yield
    finally:
        os.killpg(squatter.pid, signal.SIGKILL)
        squatter.wait()


@pytest.mark.parametrize("change", [DISABLED, {}], ids=["disabled", "port"])
def test_a_successor_whose_spec_cannot_forward(lab, change):
    cause = "does not serve port 8132"
    holder, successor = start(lab, make_spec(extraPorts=[8132]))
    for daemon in holder, successor:
        lab.server(daemon.host, 8132)
    successor.reload(make_spec(**change))
    stream = wait_until(lambda: Stream(lab.client, VIP, 8132))

    assert_refused(holder, stream, cause)
    assert_forced(holder, successor.host, cause)
    assert not stream.works()


@pytest.mark.parametrize("vip, family", [
    pytest.param(VIP, "ip", marks=pytest.mark.slow), (VIP6, "ip6")])
def test_a_successor_that_cannot_install_its_rules_is_passed_over(lab, vip, family):
    holder, *others = start(lab, make_spec(vip, unicast=True), count=3)
    first = holder.status()["instances"][0]["next"]
    unfit, fit = sorted(others, key=lambda each: first not in (each.host.address,
                                                               each.host.address6))
    stream = Stream(lab.client, vip)
    with forwarding_table_taken(unfit.host, family):
        assert_refused(holder, stream, f"{first} cannot install its forwarding", "--to", first)
        assert "break" not in holder.cli("handover").stdout
        assert fit.host.has_address(vip) and stream.works()


@pytest.mark.parametrize("ipv6", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_successor_that_cannot_reach_the_holder_on_the_vips_link(lab, ipv6):
    shape = shapes.VrrpElsewhere(lab, lab.controllers[:2], ipv6=ipv6, unicast=True)
    # The standing checks of the VIP would refuse too, and race the handover's own for the message.
    cluster = shape.start(backends=[lab.server(lab.c3).endpoint], failover={"checkVIP": False})
    holder = cluster.daemons[cluster.settle()]
    successor, = cluster.others(holder.host)
    wait_for_peers(cluster.daemons.values())
    stream = Stream(lab.client, shape.vip)
    address = shape.address(holder.host.number)

    with lab.switch.drop(f'iifname "{successor.name}.0" oifname "{holder.host.name}.0"'):
        assert_refused(holder, stream, f"cannot reach {address} on eth0")
    successor.ip(f"route add {address} via {shape.address(lab.client.number)}")
    assert_refused(holder, stream, f"no direct route to {address}")
    successor.ip(f"route delete {address}")
    wait_until(lambda: address not in successor.ruleset(), "the preparation to be undone")

    holder.cli("handover")
    assert successor.has_address(shape.vip) and stream.works()


def test_a_port_that_nobody_uses_is_no_reason_to_stay(lab):
    holder, successor = start(lab, make_spec())
    holder.reload(make_spec(extraPorts=[8132]))
    lab.server(holder.host, 8132)
    stream = Stream(lab.client)
    wait_until(lambda: ask_name(lab.client, VIP, 8132))
    wait_until(lambda: flows(holder)["own"] == 1)
    holder.cli("handover")
    assert successor.host.has_address(VIP) and stream.works()


def test_a_route_that_would_leave_with_the_vip(lab):
    holder, _ = start(lab, make_spec())
    far = "203.0.113.50"
    lab.client.ip(f"address add {far}/32 dev eth0", f"route add {VIP} dev eth0 src {far}")
    holder.host.ip(f"route add {far} via {lab.client.address} src {VIP}")
    assert_refused(holder, Stream(lab.client), f"route to the client {far}")


@pytest.mark.parametrize("settings", [DISABLED, {}], ids=["disabled", "proxy"])
def test_connections_that_end_on_the_vip_itself(lab, settings):
    holder, successor = start(lab, make_spec(**settings))
    lab.server(holder.host, 2222)
    stream = Stream(lab.client, VIP, 2222)

    assert_refused(holder, stream, "to port 2222")
    assert_forced(holder, successor.host, "1 connection ends on the VIP itself")
    assert not stream.works()
    assert successor.cli("handover").stdout == f"vrid 51 moved to {holder.host.address}\n"


def test_only_force_resigns_to_keepalived(lab):
    lab.server(lab.c1)
    holder = lab.daemon(lab.c1, make_spec())
    stream = wait_until(lambda: Stream(lab.client))
    alone = holder.cli("handover", "--force", check=False)
    assert alone.returncode == 1 and "no other router took the VIP" in alone.stderr
    keepalived = Keepalived(lab.c2, [VIP], 3, None, 100)
    wait_until(lambda: keepalived.entered("BACKUP"))

    assert_refused(holder, stream, "no peer can take over")
    said = holder.cli("handover", "--force").stdout
    assert f"moved to {lab.c2.address}" in said and "breaks connections" in said
    wait_until(lambda: lab.c2.has_address(VIP))
    assert not lab.c1.has_address(VIP)
    assert_woken([stream])


def test_no_instance_moves_if_one_cannot(lab):
    wider = SECOND | {"virtualIPs": [f"{OTHER_VIP}/24", "192.0.2.102/24"]}
    holder, _ = start(lab, make_spec(instances=[SECOND]))
    holder.reload(make_spec(instances=[wider]))
    assert_refused(holder, Stream(lab.client, "192.0.2.102"), "lacks the VIP 192.0.2.102")


def test_instances_that_moved_come_back_if_one_did_not(lab):
    holder, successor = start(lab, make_spec(instances=[SECOND], failover={"detectAfter": "2s"}))
    streams = [Stream(lab.client, vip) for vip in (VIP, OTHER_VIP)]

    # The heartbeats of vrid 52 that name a successor.
    with lab.switch.drop("udp dport 6445 @th,72,16 0x0134 @th,640,8 4"):
        result = holder.cli("handover", check=False)

    assert result.returncode == 1 and "vrid 52" in result.stderr
    assert "every VIP is on this node" in result.stderr
    assert all(map(holder.host.has_address, (VIP, OTHER_VIP)))
    wait_until(lambda: not any(map(successor.host.has_address, (VIP, OTHER_VIP))))
    assert all(stream.works() for stream in streams)


@pytest.mark.slow
def test_a_successor_with_a_stuck_kernel(lab, shim):  # noqa: F811
    holder, successor = start(lab, make_spec())
    kernel = Kernel(lab.directory, shim)
    successor.stop()
    successor.env |= kernel.env
    wait_for_peers([holder, successor.start()])

    with Stream(lab.client) as stream, kernel.stalled("nftables"):
        assert_refused(holder, stream, "its nftables is busy")
    wait_until(lambda: flows(holder)["own"] == 0)

    with kernel.stalled("rtnetlink"):
        result = holder.cli("handover", check=False)
        assert result.returncode == 1 and "has not got the VIP" in result.stderr
        wait_until(lambda: ask_name(lab.client, timeout=1), "the VIP to be served again")


def test_a_route_that_is_lost_in_the_move_brings_the_vip_back(lab):
    shape = shapes.OtherSubnet(lab, lab.controllers[:2], ipv6=False, unicast=False)
    cluster = shape.start()
    holder = cluster.daemons[cluster.settle()]
    wait_for_peers(cluster.daemons.values())
    holder.host.ip("rule add priority 100 table main")  # ahead of what a backup routes by
    stream = Stream(lab.client, shape.vip)

    result = holder.cli("handover", check=False)

    assert result.returncode == 1 and "lost its route to the client" in result.stderr
    assert cluster.wait_for_holder() is holder.host and stream.works()


def test_the_new_holders_own_connections_are_named(lab):
    holder, successor = start(lab, make_spec())
    streams = [Stream(host) for host in (successor.host, successor.host, lab.client)]
    assert "2 connections from the two controllers" in holder.cli("handover").stdout
    assert_woken(streams[:2])
    assert streams[2].works()
