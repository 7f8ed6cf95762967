"""A VIP that a reload removes leaves no client hanging."""

import re

import pytest

from inttest.harness import API_PORT, ROOT, VIP, Stream, Traffic, make_spec, wait_until
from inttest.harness.server import NAMES, Server

SECOND = "192.0.2.101"
# Well short of any keepalive.
PROMPTLY = 10


def with_second(how):
    instance = {"virtualIPs": [f"{SECOND}/24"], "authPass": "lab-pass", "virtualRouterID": 60}
    return make_spec(VIP, SECOND) if how == "vip" else make_spec(instances=[instance])


def all_end(streams):
    return all(stream.ended(PROMPTLY) for stream in streams)


@pytest.mark.parametrize("how", ["vip", "instance"])
def test_silent_clients_are_reset_node_by_node(lab, how):
    cluster = lab.cluster(with_second(how))
    cluster.settle()
    former = cluster.wait_for_holder(SECOND)
    left_behind = [Stream(lab.client, SECOND) for _ in range(3)]
    others = [Stream(lab.client) for _ in range(3)]
    wait_until(lambda: cluster.daemons[former].cli("handover", check=False).returncode == 0)
    holder = cluster.wait_for_holder(SECOND)
    direct = [Stream(lab.client, SECOND) for _ in range(3)]
    assert all(stream.works() for stream in left_behind)

    cluster.daemons[former].reload(make_spec())
    assert all_end(left_behind)
    assert all(stream.works() for stream in direct)
    cluster.daemons[holder].reload(make_spec())
    assert all_end(direct)
    if how == "instance":
        last = cluster.wait_for_holder(SECOND)
        stream = wait_until(lambda: Stream(lab.client, SECOND))
        cluster.daemons[last].reload(make_spec())
        assert stream.ended(PROMPTLY)
    assert all(stream.works() for stream in others)


@pytest.mark.parametrize("kept, removed", [(VIP, f"{SECOND}/24"), (VIP, f"{SECOND}/32"),
                                           ("2001:db8::100", "2001:db8::101/64")])
def test_clients_on_the_holder_are_reset_too(lab, kept, removed):
    address = removed.split("/")[0]
    lab.server(lab.c1)
    daemon = lab.daemon(lab.c1, make_spec(kept, removed))
    streams = [wait_until(lambda: Stream(host, address)) for host in (lab.client, lab.c1)]
    daemon.reload(make_spec(kept))
    assert [stream.ended(PROMPTLY) for stream in streams] == [True, True]


def test_a_former_holder_resets_its_clients_as_soon_as_the_holder_drops_their_vip(lab):
    cluster = lab.cluster(make_spec(VIP, SECOND))
    former = cluster.settle()
    left_behind, other = Stream(lab.client, SECOND), Stream(lab.client)
    wait_until(lambda: cluster.daemons[former].cli("handover", check=False).returncode == 0)
    assert left_behind.works()
    cluster.daemons[cluster.settle()].reload(make_spec())
    assert left_behind.ended(PROMPTLY)
    assert other.works()


def test_the_manuals_recipe_changes_the_vip(lab):
    recipe = (ROOT / "docs/operations.md").read_text().split("## Change the VIP")[1]
    both, new = (make_spec(*vips.split(", "))
                 for vips in re.findall(r"virtualIPs: \[(.*)\]", recipe)[:2])
    cluster = lab.cluster(make_spec())
    daemon = cluster.daemons[cluster.settle()]
    daemon.reload(both)  # too early
    wait_until(lambda: f"does not name the VIP {SECOND}" in daemon.warnings())
    daemon.reload(make_spec())

    for host, server in cluster.servers.items():
        server.kill()
        Server(host, names=(*NAMES, SECOND))  # which writes the certificate
        server.start()
    cluster.settle()
    straggler = Stream(lab.client)
    for each in cluster.daemons.values():
        each.reload(both)
    wait_until(lambda: "does not name" not in daemon.warnings())
    assert straggler.works()
    assert f"{VIP}:{API_PORT}" in daemon.cli("connections").stdout

    with Traffic(lab.client, SECOND) as traffic:
        for each in cluster.daemons.values():
            each.reload(new)
            traffic.wait_for_progress()
    assert straggler.ended(PROMPTLY)
    assert not traffic.failed and not traffic.broken
    assert not cluster.holders(VIP) and len(cluster.holders(SECOND)) == 1
