"""What the nodes must agree on is changed node by node, with one holder throughout."""

import signal
from contextlib import contextmanager

import pytest

from inttest.harness import VIP, Stream, Traffic, holds_for, make_spec, wait_until
from inttest.harness.plan import cidr
from inttest.test_compatibility import new, old, start_cluster  # noqa: F401
from inttest.test_election import (OTHER_VIP, claims, instance, start_in_order, wait_for_channel,
                                   wait_for_warning)
from inttest.test_keepalived import Keepalived
from inttest.test_keepalived import spec as beside_keepalived

SLOW = pytest.mark.slow
NEW_PASSWORD = {"instance": {"authPass": "new-pass"}}


def keys(host, active, mode="enforce", second=b"2" * 32):
    files = [host.write("key1", b"1" * 32), host.write("key2", second)]
    return {"vrrp": {"auth": {"mode": mode, "activeKey": active, "keys": [
        {"id": index + 1, "file": str(file)} for index, file in enumerate(files)]}}}


# The setting that waits, and the settings before and after.
CHANGES = {
    "password": ("authPass", lambda _: {"quick": False},
                 lambda _: {"quick": False, **NEW_PASSWORD}),
    "no-password": ("authPass", lambda _: {"quick": False},
                    lambda _: {"quick": False, "vrrp": {"authPass": "off"}}),
    "vrid": ("virtualRouterID", lambda _: {}, lambda _: {"instance": {"virtualRouterID": 77}}),
    "version": ("version", lambda _: {"quick": False},
                lambda _: {"quick": False, "vrrp": {"version": 3}}),
    "interval": ("advertInterval", lambda _: {"quick": False},
                 lambda _: {"quick": False, "vrrp": {"advertInterval": "2s"}}),
    "key": ("auth.activeKey", lambda host: keys(host, 1), lambda host: keys(host, 2)),
    "signing": ("auth.mode", lambda host: keys(host, 1, "off"), lambda host: keys(host, 1)),
    "port": ("failover.peerPort", lambda _: {}, lambda _: {"failover": {"peerPort": 7445}}),
}


def waiting(daemon):
    return {item["setting"]: item for item in daemon.status()["waiting"]}


def reload(daemon, spec, *flags):
    daemon.write_spec(spec)
    return daemon.cli("reload", "--json", *flags).json()


def start(lab, spec):
    cluster = lab.cluster(spec)
    holder = cluster.settle()
    wait_for_channel(*cluster.daemons.values())
    return cluster, holder


@contextmanager
def undisturbed(lab, cluster, vip=VIP):
    """No node claims a VIP, and no connection fails."""
    before = {daemon: claims(daemon) for daemon in cluster.daemons.values()}
    runs = {daemon: daemon.process for daemon in before}
    holder = cluster.wait_for_holder(vip)
    silent = [Stream(lab.client, vip) for _ in range(6)]
    with Traffic(lab.client, vip) as traffic:
        yield holder
        traffic.wait_for_progress()
    assert not traffic.failed and not traffic.broken
    assert all(stream.works() for stream in silent)
    assert cluster.holders(vip) == [holder]
    for daemon, count in before.items():
        assert claims(daemon) == (count if daemon.process is runs[daemon] else 0)


def wait_until_switched(daemons):
    for daemon in daemons:
        wait_until(lambda: not daemon.status().get("waiting"), f"{daemon} to switch")
    wait_for_channel(*daemons)
    backups = [daemon for daemon in daemons if daemon.state() == "backup"]
    heard = [instance(daemon)["advertsReceived"] for daemon in backups]
    for daemon, count in zip(backups, heard):
        wait_until(lambda: instance(daemon)["advertsReceived"] > count + 1, "adverts to be taken")


@pytest.mark.parametrize("change, unicast", [
    pytest.param(change, unicast, marks=() if (change, unicast) in (
        ("password", False), ("vrid", True), ("key", False), ("port", False)) else SLOW)
    for change in CHANGES for unicast in (False, True)])
def test_a_change_waits_for_every_peer_and_then_all_switch(lab, change, unicast):
    setting, before, after = CHANGES[change]
    cluster, holder = start(lab, lambda host: make_spec(unicast=unicast, **before(host)))
    order = [holder, *cluster.others(holder)] if unicast else [*cluster.others(holder), holder]
    *early, last = (cluster.daemons[host] for host in order)

    with undisturbed(lab, cluster):
        for daemon in early:
            report = reload(daemon, make_spec(unicast=unicast, **after(daemon.host)), "--strict")
            assert report["changed"] and not report["applied"]
            assert report["waiting"][0]["setting"] == setting
            assert {item["for"] for item in report["waiting"]} == {"peers"}
        wait_for_warning(early[0], setting, last.host.address, "has not been reloaded")
        holds_for(lambda: all(setting in waiting(daemon) for daemon in early), 0.5)

        report = reload(last, make_spec(unicast=unicast, **after(last.host)))
        assert report["applied"][0]["setting"] == setting and not report["waiting"]
        wait_until_switched([*early, last])

    # A node that starts afresh knows only the new settings.
    backup = cluster.daemons[cluster.others(holder)[0]]
    wait_until(lambda: not (backup.state_dir / "kept-settings.json").exists())
    backup.stop()
    wait_until_switched([backup.start(), *(d for d in (*early, last) if d is not backup)])
    assert claims(backup) == 0 and instance(backup)["dropped"] == {}
    for daemon in cluster.daemons.values():
        assert "new-pass" not in daemon.log() + str(daemon.status())


def two_instances(*order):
    first, *rest = order
    return make_spec(first, instances=[{"virtualIPs": [cidr(vip)], "authPass": "lab-pass"}
                                       for vip in rest])


def vrids(daemon):
    return {item["virtualIPs"][0].split("/")[0]: item["vrid"]
            for item in daemon.status()["instances"]}


@pytest.mark.parametrize("before, after", [
    ((OTHER_VIP, VIP), (VIP,)),
    pytest.param((VIP,), (OTHER_VIP, VIP), marks=SLOW),
    pytest.param((OTHER_VIP, VIP), (VIP, OTHER_VIP), marks=SLOW)],
    ids=["removed", "inserted", "swapped"])
def test_a_default_vrid_shifts_without_disturbing_its_instance(lab, before, after):
    cluster, _ = start(lab, two_instances(*before))
    daemons = list(cluster.daemons.values())
    cluster.wait_for_holder(VIP)
    wait_until(lambda: all(sum(peer["channel"] for peer in item["peers"]) == 2
                           for daemon in daemons for item in daemon.status()["instances"]))

    def moves():
        return [item["transitions"] for daemon in daemons for item in daemon.status()["instances"]
                if item["virtualIPs"] == [cidr(VIP)]]

    unmoved, streams = moves(), [Stream(lab.client) for _ in range(6)]
    for daemon in daemons:
        assert vrids(daemons[0])[VIP] == 51 + before.index(VIP)
        reload(daemon, two_instances(*after), "--strict")
        holds_for(lambda: len(cluster.holders(VIP)) == 1, 1.2)
    for daemon in daemons:
        wait_until(lambda: vrids(daemon) == {vip: 51 + index for index, vip in enumerate(after)})
    for vip in after:
        cluster.wait_for_holder(vip)
    assert moves() == unmoved and all(stream.works() for stream in streams)

    # The flows were replicated all along, so a handover still breaks nothing.
    cluster.daemons[cluster.wait_for_holder(VIP)].cli("handover")
    assert all(stream.works() for stream in streams)


def test_a_key_with_other_bytes_is_named_and_the_switch_waits(lab):
    def spec(host, active, wrong):
        return make_spec(**keys(host, active, second=(b"x" if host is wrong else b"2") * 32))

    cluster, _ = start(lab, lambda host: spec(host, 1, lab.c3))
    first, _, third = daemons = list(cluster.daemons.values())
    wait_for_warning(first, "key 2", lab.c3.address)
    assert first.status()["signing"] == {"mode": "enforce", "activeKey": 1, "keys": [1, 2]}
    assert {peer["address"]: peer["signing"]["keysAgree"] for peer in instance(first)["peers"]} == {
        lab.c2.address: True, lab.c3.address: False}

    with undisturbed(lab, cluster):
        for daemon in daemons:
            reload(daemon, spec(daemon.host, 2, lab.c3))
        wait_for_warning(first, "auth.activeKey", f"key 2 has other bytes on {lab.c3.address}")
        holds_for(lambda: {daemon.status()["signing"]["activeKey"] for daemon in daemons} == {1}, 1)
        reload(third, spec(lab.c3, 2, None))
        wait_until_switched(daemons)
    assert all(daemon.status()["signing"]["activeKey"] == 2 for daemon in daemons)


@pytest.mark.parametrize("how", ["restart", "upgrade", pytest.param("power cut", marks=SLOW)])
def test_the_wait_outlasts_the_daemon(lab, how):
    def changed(host):
        return make_spec(**NEW_PASSWORD, **keys(host, 2))

    cluster, holder = start(lab, lambda host: make_spec(**keys(host, 1)))
    backup, other = (cluster.daemons[host] for host in cluster.others(holder))
    record = backup.state_dir / "kept-settings.json"
    reload(backup, changed(backup.host))
    wait_until(record.exists)
    assert record.stat().st_mode & 0o777 == 0o600

    if how == "upgrade":
        backup.cli("upgrade")
    elif how == "restart":
        backup.stop()
        backup.start()
    else:
        backup.host.power_cut()
        cluster.start(backup.host)
        cluster.settle()
    with undisturbed(lab, cluster):
        wait_for_channel(*cluster.daemons.values())
        wait_until(lambda: set(waiting(backup)) == {"authPass", "auth.activeKey"})
        for daemon in (other, cluster.daemons[holder]):
            reload(daemon, changed(daemon.host))
        wait_until_switched(list(cluster.daemons.values()))
    wait_until(lambda: not record.exists())


def test_a_node_that_missed_the_switch_returns_as_a_backup_and_is_named(lab):
    cluster, holder = start(lab, make_spec())
    present, absent = (cluster.daemons[host] for host in cluster.others(holder))
    absent.stop()
    for daemon in (present, cluster.daemons[holder]):
        reload(daemon, make_spec(**NEW_PASSWORD))
    wait_until_switched([present, cluster.daemons[holder]])

    absent.start()
    with undisturbed(lab, cluster):
        wait_for_warning(present, absent.host.address, "still has the password")
        # Neither an upgrade nor a further change may drop the form that it needs.
        cluster.daemons[holder].cli("upgrade")
        report = reload(cluster.daemons[holder], make_spec(instance={"authPass": "third"}))
        assert report["waiting"][0]["for"] == "node"
        assert absent.host.address in report["waiting"][0]["cause"]
        holds_for(lambda: claims(absent) == 0, 1.5)
        reload(cluster.daemons[holder], make_spec(**NEW_PASSWORD))
        assert not reload(absent, make_spec(**NEW_PASSWORD))["waiting"]
        wait_until_switched(list(cluster.daemons.values()))
    assert claims(absent) == 0


@SLOW
def test_a_node_that_cannot_hear_its_peer_goes_on_waiting(lab):
    holder, backup = start_in_order(lab, make_spec(), [lab.c1, lab.c2])
    reload(backup, make_spec(**NEW_PASSWORD))
    lab.c2.ip("link set eth0 down")
    wait_for_warning(backup, "authPass", "in fault")
    lab.c2.ip("link set eth0 up")
    wait_for_warning(backup, "authPass", "has not been reloaded")

    reload(backup, make_spec())
    with lab.switch.drop("udp dport 6445"):
        wait_until(lambda: not instance(holder)["peers"][0]["channel"])
        report = reload(holder, make_spec(**NEW_PASSWORD))
        assert "not on the peer channel" in report["waiting"][0]["cause"]


@SLOW
def test_multicast_becomes_unicast_with_each_node_ready_in_turn(lab):
    cluster, holder = start(lab, make_spec())
    with undisturbed(lab, cluster):
        for host in (*cluster.others(holder), holder):
            daemon = cluster.daemons[host]
            reload(daemon, make_spec(unicast=True), "--strict")
            holds_for(lambda: cluster.holders() == [holder], 3)
            daemon.cli("wait")


def test_the_old_password_is_refused_once_all_have_switched(lab):
    daemons = start_in_order(lab, make_spec(), [lab.c1, lab.c2])
    for daemon in daemons:
        reload(daemon, make_spec(**NEW_PASSWORD))
    holds_for(lambda: claims(daemons[1]) == 0, 4)
    lab.daemon(lab.c3, make_spec())
    wait_for_warning(daemons[0], lab.c3.address, "authPass differs")


def test_a_change_can_be_taken_back_or_forced(lab):
    first, second = start_in_order(lab, make_spec(), [lab.c1, lab.c2])
    assert reload(first, make_spec(**NEW_PASSWORD))["waiting"]
    assert reload(first, make_spec(**NEW_PASSWORD))["changed"] is False
    report = reload(first, make_spec())
    assert (report["changed"], report["applied"], report["waiting"]) == (True, [], [])
    assert "authPass" not in first.warnings()

    assert reload(second, make_spec(**NEW_PASSWORD))["waiting"]
    report = reload(second, make_spec(instance={"virtualRouterID": 9}), "--force")
    assert [item["setting"] for item in report["applied"]] == ["virtualRouterID"]
    assert instance(second)["vrid"] == 9 and not waiting(second)
    holds_for(lambda: claims(second) == 0, 2)


@pytest.mark.parametrize("change", ["password", pytest.param("version", marks=SLOW),
                                    pytest.param("key", marks=SLOW)])
def test_the_last_release_is_waited_for_and_goes_last(lab, old, new, change):  # noqa: F811
    setting, before, after = CHANGES[change]
    cluster = start_cluster(lab, [new, new, old], lambda host: make_spec(**before(host)))
    *ours, released = cluster.daemons.values()
    assert [peer["signing"] for peer in instance(ours[0])["peers"]].count(None) == 1

    with undisturbed(lab, cluster):
        for daemon in ours:
            reload(daemon, make_spec(**after(daemon.host)))
        wait_for_warning(ours[0], setting, lab.c3.address, "reload it last")
        released.write_spec(make_spec(**after(lab.c3)))
        refused = released.cli("reload", "--dry-run", check=False)
        assert refused.returncode == 1 and "reloaded the spec" not in released.log()
        released.cli("reload")
        wait_until_switched([*ours, released])


def test_keepalived_as_the_holder_is_waited_for(lab):
    keepalived = Keepalived(lab.c2, [VIP], 2, None, 250)
    wait_until(lambda: lab.c2.has_address(VIP))
    daemon = lab.daemon(lab.c1, beside_keepalived([VIP], 2, False))
    wait_until(lambda: instance(daemon)["holder"] == lab.c2.address)
    reload(daemon, beside_keepalived([VIP], 2, False, password="new-pass"))
    wait_for_warning(daemon, "authPass", lab.c2.address, "change it last")

    daemon.cli("upgrade")
    holds_for(lambda: "authPass" in waiting(daemon), 3)

    config = lab.c2.directory / "keepalived.conf"
    config.write_text(config.read_text().replace("lab-pass", "new-pass"))
    keepalived.process.signal(signal.SIGHUP)
    wait_until_switched([daemon])
    assert claims(daemon) == 0 and lab.c2.has_address(VIP)
