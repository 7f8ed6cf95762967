"""Peers check the clients' path to each node, and the VIP stays where clients would be served."""

import time
from contextlib import ExitStack, contextmanager

import pytest

from inttest.harness import (VIP, VIP6, Cluster, Stream, Traffic, ask_name, holds_for, http_get,
                             make_spec, shapes, spread, wait_until)
from inttest.harness.instances import holder_of_all, instance_each, many_vips
from inttest.test_compatibility import new, old, start_cluster  # noqa: F401
from inttest.test_external import start_cluster as start_external
from inttest.test_shapes import SHAPES

DIRECT = {"disableLoadBalancer": True}
DECISION_TIME = 4  # in which a failing node would have given the VIP away
slow = pytest.mark.slow


@contextmanager
def firewall(*hosts, rule="tcp dport 6444 drop", hook="input", priority=0):
    for host in hosts:
        host.run("nft -f -", stdin="table inet wall { chain wall { "
                 f"type filter hook {hook} priority {priority}; {rule}; }}; }}")
    yield
    for host in hosts:
        host.run("nft delete table inet wall")


def instance(daemon):
    return daemon.status()["instances"][0]


def verdicts(daemon):
    """By address, this node's own included."""
    own = instance(daemon)
    return {node["address"]: node["reachable"] for node in [own, *own["peers"]]}


def wait_for_verdicts(cluster, unreachable=()):
    """Until every node says the same of all, and warns of just those."""
    expected = {instance(daemon)["address"]: host not in unreachable
                for host, daemon in cluster.daemons.items()}

    def agrees(daemon):
        named = {line.split()[0] for line in daemon.status()["warnings"] if "unreachable" in line}
        return verdicts(daemon) == expected and named == {a for a in expected if not expected[a]}
    wait_until(lambda: all(map(agrees, cluster.daemons.values())), f"the verdicts {expected}",
               cluster.timeout)


def start(lab, spec=None, count=3):
    cluster = lab.cluster(spec, lab.controllers[:count])
    holder = cluster.settle()
    wait_for_verdicts(cluster)
    return cluster, holder


def next_in_line(cluster, holder):
    address = instance(cluster.daemons[holder])["next"]
    return next(host for host in cluster.hosts
                if instance(cluster.daemons[host])["address"] == address)


def moves(cluster):
    return [instance(daemon)["transitions"] for daemon in cluster.daemons.values()]


def assert_nothing_moves(cluster, seconds=DECISION_TIME):
    before = moves(cluster)
    holds_for(lambda: moves(cluster) == before and all(
        instance(daemon)["canServe"] for daemon in cluster.daemons.values()), seconds)


def wait_for_move(cluster, holder):
    wait_until(lambda: not holder.has_address(cluster.vip), "the VIP to leave")
    return cluster.wait_for_holder()


@pytest.mark.parametrize("vip, count, rule", [
    (VIP, 3, "tcp dport 6444 drop"),
    pytest.param(VIP6, 2, "tcp dport 6444 reject with tcp reset", marks=slow),
    pytest.param(VIP, 2, "tcp dport 6444 reject", marks=slow),
    pytest.param(VIP6, 3, "tcp dport 6444 drop", marks=slow)])
def test_a_blocked_holder_gives_the_vip_away_and_every_node_names_it(lab, vip, count, rule):
    cluster, holder = start(lab, make_spec(vip), count)
    with firewall(holder, rule=rule):
        blocked_at = time.time()
        heir = wait_for_move(cluster, holder)
        assert instance(cluster.daemons[heir])["since"] / 1000 - blocked_at < 5
        cluster.wait_for_service(lab.client)
        wait_for_verdicts(cluster, [holder])
        assert "TCP port 6444" in cluster.daemons[heir].warnings()
        said = instance(cluster.daemons[holder])
        assert not said["canServe"] and "from the other controllers" in said["cause"]
        metrics = http_get(holder, "127.0.0.1", 6446, "/metrics")[1].splitlines()
        assert [line[-2:] for line in metrics if line.startswith("cplb_vip_reachable")] == [" 0"]

    wait_for_verdicts(cluster)
    assert cluster.holders() == [heir]
    cluster.daemons[heir].cli("handover", "--to", said["address"])
    cluster.wait_for_service(lab.client)


def test_a_handover_passes_over_a_node_that_was_blocked_a_moment_ago(lab):
    cluster, holder = start(lab)
    blocked = next_in_line(cluster, holder)
    with firewall(blocked):
        with Traffic(lab.client) as traffic:
            cluster.daemons[holder].cli("handover")
            traffic.wait_for_progress()
        assert not traffic.failed and not traffic.broken
        heir = cluster.settle()
        assert heir not in (holder, blocked)

        wait_until(lambda: not instance(cluster.daemons[blocked])["canServe"])
        heir.power_cut()
        assert cluster.wait_for_holder(among=[holder, blocked]) is holder


@slow
def test_a_handover_is_refused_if_the_only_peer_is_blocked(lab):
    cluster, holder = start(lab, count=2)
    blocked, = cluster.others(holder)
    before = moves(cluster)
    with firewall(blocked):
        for cause in "does not answer connections", "unreachable":
            result = cluster.daemons[holder].cli("handover", check=False)
            assert result.returncode == 1 and blocked.address in result.stderr
            assert cause in result.stderr
            wait_until(lambda: not instance(cluster.daemons[blocked])["canServe"])
    assert moves(cluster) == before and ask_name(lab.client)


def test_a_firewall_that_admits_only_workers_moves_nothing_and_every_node_warns(lab):
    cluster, holder = start(lab)
    rule = f"ip saddr != {lab.client.address} tcp dport 6444 drop"
    with firewall(*cluster.hosts, rule=rule):
        assert_nothing_moves(cluster)
        wait_for_verdicts(cluster, cluster.hosts)
        assert "No node is known to be better" in cluster.daemons[holder].warnings()
        cluster.daemons[holder].cli("wait")
        cluster.daemons[holder].cli("handover")
        assert cluster.settle() is not holder and ask_name(lab.client)


def test_checks_are_no_clients_and_leave_nothing_behind(lab):
    cluster, holder = start(lab)
    for host in cluster.hosts:
        host.sysctl("net.ipv4.ip_forward", 1)

    def counts():
        return [(status["proxy"]["accepted"], [b["connectionsTotal"] for b in status["backends"]])
                for status in (daemon.status() for daemon in cluster.daemons.values())]

    def wait_for_checks():
        goal = instance(cluster.daemons[holder])["checks"]["passed"] + 2
        wait_until(lambda: instance(cluster.daemons[holder])["checks"]["passed"] >= goal)

    before = counts()
    with ExitStack() as stack:
        for host in cluster.hosts:
            stack.enter_context(firewall(host, rule="meta l4proto tcp counter", hook="forward"))
        wait_for_checks()
        assert counts() == before
        served = [ask_name(lab.client) for _ in range(3) if not wait_for_checks()]
        assert len(set(served)) == 3
        for host in cluster.hosts:
            assert "packets 0 " in host.run("nft list table inet wall").stdout
            wait_until(lambda: "SYN_" not in host.run(f"conntrack -L -d {VIP}").stdout)
            wait_until(lambda: not host.run("ss -Htn state syn-recv").stdout)


@slow
def test_a_node_whose_checks_are_lost_condemns_nobody(lab):
    cluster, holder = start(lab)
    with lab.switch.drop("tcp sport < 1024", source=holder):
        assert_nothing_moves(cluster)
        wait_for_verdicts(cluster)
    with lab.switch.drop("tcp sport < 1024", source=holder):
        cluster.daemons[holder].cli("handover")


@slow
@pytest.mark.parametrize("count", [2, 3])
def test_loss_neither_moves_the_vip_nor_warns(lab, count):
    cluster, _ = start(lab, count=count)
    with lab.switch.drop("meta l4proto { tcp, udp } th dport != 6443 numgen random mod 10 < 3"), \
            lab.switch.drop(f"ip daddr {VIP} numgen random mod 10 < 3"):
        before = moves(cluster)
        holds_for(lambda: moves(cluster) == before, 40)
    for daemon in cluster.daemons.values():
        assert "unreachable" not in daemon.log()
        checks = instance(daemon)["checks"]
        assert checks["passed"] < 0.7 * checks["sent"]


@slow
def test_a_blocked_node_does_not_preempt_until_it_is_mended(lab):
    cluster, holder = start(lab, lambda host: make_spec(
        vrrp={"preempt": True, "priority": 200 if host is lab.c1 else 100}))
    wait_until(lambda: cluster.holders() == [lab.c1])
    with firewall(lab.c1):
        heir = cluster.daemons[wait_for_move(cluster, lab.c1)]
        before = instance(heir)["transitions"]
        cluster.daemons[lab.c1].stop()
        cluster.daemons[lab.c1].start()
        holds_for(lambda: instance(heir)["transitions"] == before, DECISION_TIME)
        cluster.daemons[lab.c1].cli("upgrade", check=False)
        holds_for(lambda: instance(heir)["transitions"] == before, DECISION_TIME)
    wait_until(lambda: cluster.holders() == [lab.c1])


@slow
def test_a_node_that_starts_behind_a_firewall_is_never_ready(lab):
    cluster, holder = start(lab)
    blocked = cluster.daemons[cluster.others(holder)[0]]
    blocked.stop()
    with firewall(blocked.host):
        result = blocked.start().cli("wait", "--timeout", "6s", check=False)
        assert result.returncode == 1 and "does not answer connections" in result.stderr
    blocked.cli("wait")


@slow
def test_many_instances_are_checked_at_a_bounded_rate(lab):
    vips = many_vips(100)
    cluster = lab.cluster(make_spec(vips[0], quick=False, **instance_each(vips)),
                          lab.controllers[:2])
    holder = cluster.wait_for_holder()

    def checks(kind):
        return sum(each["checks"][kind] for each in cluster.daemons[holder].status()["instances"])
    began, before = time.monotonic(), checks("sent")
    wait_until(lambda: checks("passed") > before + 2000, "more checks than there are ports", 60)
    assert (checks("sent") - before) / (time.monotonic() - began) < 250
    assert not any("unreachable" in daemon.log() for daemon in cluster.daemons.values())
    with firewall(holder):
        wait_until(lambda: holder_of_all(cluster.hosts, vips) not in (None, holder), timeout=60)


@slow
def test_reloads_upgrades_and_stops_raise_no_alarm(lab):
    cluster, holder = start(lab)
    for number, daemon in enumerate(cluster.daemons.values()):
        daemon.reload(make_spec(port=8443 + number, extraPorts=[8132 + number],
                                keepalived={"userSpaceProxyBindPort": 7000 + number}))
        daemon.cli("upgrade")
    assert_nothing_moves(cluster)
    wait_for_verdicts(cluster)
    with Stream(lab.client, port=8443 + cluster.hosts.index(holder)):
        cluster.daemons[holder].stop()
    assert not any("unreachable" in daemon.log() for daemon in cluster.daemons.values())


@slow
def test_a_blocked_extra_port_counts_but_less_than_the_main_one(lab):
    cluster, holder = start(lab, make_spec(extraPorts=[8132]))
    extra = "tcp dport 6444 ct original proto-dst 8132 drop"
    with firewall(holder, rule=extra):
        holder = wait_for_move(cluster, holder)
        assert f"{VIP}:8132" in cluster.daemons[holder].warnings()
    wait_for_verdicts(cluster)
    with firewall(*cluster.hosts, rule=extra):
        assert_nothing_moves(cluster)
        holder.run("nft add rule inet wall wall tcp dport 6444 drop")
        wait_for_move(cluster, holder)


@slow
def test_an_external_balancer_is_checked_too(lab):
    servers = {host: lab.server(host) for host in lab.controllers}
    cluster = Cluster(start_external(lab, "haproxy", lab.controllers)[1], servers)
    holder = cluster.wait_for_holder()
    wait_for_verdicts(cluster)
    with firewall(holder, rule="ct status dnat drop"):
        wait_for_move(cluster, holder)
        cluster.wait_for_service(lab.client)


@slow
def test_without_a_balancer_the_vip_leaves_a_dead_api_server(lab):
    cluster = lab.cluster(make_spec(keepalived=DIRECT))
    holder = cluster.wait_for_holder()
    wait_for_verdicts(cluster)
    cluster.servers[holder].kill()
    heir = wait_for_move(cluster, holder)
    assert spread(lab.client, count=2) == {heir.name: 2}
    wait_for_verdicts(cluster, [holder])

    # A backup has no VIP to be checked at, so it is not known to do better there.
    cluster.servers[holder].start()
    wait_for_verdicts(cluster)
    with firewall(*cluster.hosts, rule=f"ip daddr {VIP} drop"):
        assert_nothing_moves(cluster)
        wait_for_verdicts(cluster, [heir])


@slow
def test_without_a_balancer_nothing_need_listen(lab):
    cluster = lab.cluster(make_spec(keepalived=DIRECT), servers=False)
    holder = cluster.wait_for_holder()
    wait_until(lambda: instance(cluster.daemons[holder])["checks"]["sent"] > 60)
    assert_nothing_moves(cluster)
    assert not any(daemon.warnings() for daemon in cluster.daemons.values())


@slow
def test_without_a_balancer_stopped_api_servers_are_a_warning(lab):
    cluster = lab.cluster(make_spec(keepalived=DIRECT))
    cluster.wait_for_holder()
    wait_for_verdicts(cluster)
    for server in cluster.servers.values():
        server.kill()
    wait_for_verdicts(cluster, cluster.hosts)
    wait_until(lambda: {d.status()["verdict"] for d in cluster.daemons.values()} == {"degraded"})


@slow
def test_without_a_balancer_a_firewall_may_admit_the_vip_alone(lab):
    cluster = lab.cluster(make_spec(keepalived=DIRECT))
    holder = cluster.wait_for_holder()
    wait_for_verdicts(cluster)
    with firewall(*cluster.hosts, rule=f"ip daddr != {VIP} tcp dport 6443 drop"):
        wait_for_verdicts(cluster, cluster.others(holder))
        assert_nothing_moves(cluster)
        cluster.daemons[holder].cli("handover")
        wait_for_verdicts(cluster, cluster.others(wait_for_move(cluster, holder)))


@slow
def test_a_holder_that_is_the_one_admitted_worker_keeps_the_vip(lab):
    cluster, holder = start(lab)
    admitted = f"{lab.client.address}, {holder.address}"
    with firewall(*cluster.hosts, rule=f"ip saddr != {{ {admitted} }} tcp dport 6444 drop"):
        wait_until(lambda: instance(cluster.daemons[holder])["reachable"] is None)
        assert_nothing_moves(cluster)
        cluster.daemons[holder].cli("wait")


@slow
def test_a_node_can_turn_the_checks_off_and_on(lab):
    cluster, holder = start(lab)
    host = cluster.others(holder)[0]
    daemon = cluster.daemons[host]
    daemon.reload(make_spec(failover={"checkVIP": False}))
    assert daemon.status()["specDigest"] == cluster.daemons[holder].status()["specDigest"]
    wait_until(lambda: verdicts(cluster.daemons[holder])[host.address] is None)
    sent = instance(daemon)["checks"]["sent"]
    with firewall(host, rule="tcp dport 6444 counter drop"):
        assert_nothing_moves(cluster)
        daemon.cli("wait")
        assert instance(daemon)["checks"]["sent"] == sent
        assert "packets 0 " in host.run("nft list table inet wall").stdout
        cluster.daemons[holder].cli("handover", "--to", host.address)
        daemon.reload(make_spec())
        wait_for_move(cluster, host)


@slow
def test_what_the_checks_found_outlasts_a_new_vrid(lab):
    cluster, holder = start(lab)
    blocked = cluster.daemons[cluster.others(holder)[0]]
    with firewall(blocked.host):
        wait_until(lambda: not instance(blocked)["canServe"])
        sent = instance(cluster.daemons[holder])["checks"]["sent"]
        for daemon in cluster.daemons.values():
            daemon.reload(make_spec(instance={"virtualRouterID": 77}))
        wait_until(lambda: all(instance(d)["vrid"] == 77 for d in cluster.daemons.values()))
        assert instance(cluster.daemons[holder])["checks"]["sent"] >= sent
        holds_for(lambda: not instance(blocked)["canServe"], DECISION_TIME)


@slow
def test_the_released_version_is_untested_and_comes_second(lab, old, new):  # noqa: F811
    cluster = start_cluster(lab, [new, new, old], lambda host: make_spec())
    holder = cluster.daemons[lab.c1]
    expected = {lab.c1.address: True, lab.c2.address: True, lab.c3.address: None}
    wait_until(lambda: verdicts(holder) == expected)
    assert instance(holder)["next"] == lab.c3.address
    with firewall(lab.c1):
        assert wait_for_move(cluster, lab.c1) is lab.c2
        with firewall(lab.c2):
            wait_until(lambda: instance(holder)["canServe"])
            holds_for(lambda: cluster.holders() == [lab.c2], DECISION_TIME)
    assert not cluster.daemons[lab.c3].warnings()


@slow
@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_host_is_checked(lab, shape, ipv6):
    for host in lab.controllers:
        host.sysctl("net.ipv4.ip_forward", 1)
    cluster = shape(lab, lab.controllers, ipv6=ipv6, unicast=shape.needs_unicast).start()
    holder = cluster.settle()
    wait_for_verdicts(cluster)
    assert not any("unreachable" in daemon.log() for daemon in cluster.daemons.values())
    with firewall(holder):
        wait_for_move(cluster, holder)
        cluster.wait_for_service(lab.client)


@slow
def test_checks_that_only_rp_filter_drops_raise_no_alarm(lab):
    for host in lab.controllers:
        host.sysctl("net.ipv4.conf.all.rp_filter", 1)
    cluster = shapes.BareNic(lab, lab.controllers, ipv6=False, unicast=True).start()
    holder = cluster.daemons[cluster.settle()]
    assert_nothing_moves(cluster)
    assert instance(holder)["checks"]["sent"] > 60 and not instance(holder)["checks"]["passed"]
    assert not holder.warnings() and ask_name(lab.client, cluster.vip)


@slow
def test_a_fault_that_follows_the_vip_does_not_keep_it_moving(lab):
    cluster, holder = start(lab, count=2)
    first = moves(cluster)[0]
    with firewall(*cluster.hosts, rule=f"ip daddr {VIP} fib daddr type local drop",
                  hook="prerouting", priority=-300):
        wait_until(lambda: moves(cluster)[0] == first + 4, timeout=60)
        wait_for_verdicts(cluster, [holder])
        assert_nothing_moves(cluster, 2 * DECISION_TIME)
