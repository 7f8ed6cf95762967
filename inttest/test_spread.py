"""Spread: a controller's death costs only its own API server's connections."""

import signal
from collections import Counter

import pytest

from inttest.harness import (VIP, VIP6, Stream, Traffic, holds_for, make_spec, spread, wait_until)
from inttest.spreading import (each_mode, open_streams, peer_address, start_spreading,
                               wait_for_spread)

NAMES = {"c1", "c2", "c3"}


def assert_only_lost(streams, host):
    """Its clients are woken though they send nothing, and the others notice nothing."""
    lost = [stream for stream in streams if stream.server == host.name]
    kept = [stream for stream in streams if stream.server != host.name]
    assert lost and kept
    wait_until(lambda: all(stream.ended() for stream in lost), f"{host}'s clients to be woken")
    assert [stream.server for stream in kept if not stream.works()] == []
    return kept


@each_mode
@pytest.mark.parametrize("vip", [VIP, VIP6])
def test_a_power_cut_costs_only_that_servers_connections(lab, mode, vip):
    cluster, holder = start_spreading(lab, mode, vip)
    assert spread(lab.client, vip) == {name: 10 for name in NAMES}
    streams = open_streams(cluster, lab.client, 30)

    holder.power_cut()
    streams = assert_only_lost(streams, holder)

    cluster.start(holder)
    successor = wait_for_spread(cluster)
    assert all(stream.works() for stream in streams)
    streams += open_streams(cluster, lab.client, 9)

    backup = next(host for host in cluster.others(holder) if host is not successor)
    backup.power_cut()
    assert_only_lost(streams, backup)


@each_mode
def test_a_holder_that_stops_ends_only_its_own_connections(lab, mode):
    cluster, holder = start_spreading(lab, mode)
    streams = open_streams(cluster, lab.client, 30)
    with Traffic(lab.client, streams=0, pause=0.002) as traffic:
        cluster.daemons[holder].stop()
        traffic.wait_for_progress(20)
    assert_only_lost(streams, holder)
    assert not traffic.failed


@each_mode
def test_planned_work_breaks_nothing(lab, mode):
    cluster, holder = start_spreading(lab, mode)
    streams = open_streams(cluster, lab.client, 30)
    with Traffic(lab.client, streams=6, pause=0.002) as traffic:
        for host in cluster.hosts:
            cluster.daemons[host].cli("upgrade")
            traffic.wait_for_progress(10)
        for _ in range(3):
            cluster.daemons[wait_for_spread(cluster)].cli("handover")
            traffic.wait_for_progress(10)
    assert not traffic.failed and not traffic.broken
    assert all(stream.works() for stream in streams)


@pytest.mark.parametrize("vip", [VIP, VIP6])
def test_without_a_balancer_the_server_sees_the_client(lab, vip):
    start_spreading(lab, "kernel", vip)
    client = lab.client.address if vip == VIP else lab.client.address6
    assert {peer_address(lab.client, vip) for _ in range(6)} == {client}


@pytest.mark.parametrize("victim", ["holder", "backup"])
@pytest.mark.parametrize("wait_for_move", [False, True])
def test_without_a_balancer_a_restart_within_the_lease_breaks_nothing(lab, victim, wait_for_move):
    cluster, holder = start_spreading(lab, "kernel", vrrp={"advertInterval": "3s", "version": 3},
                                      instance={"advertIntervalSeconds": 1})
    host = holder if victim == "holder" else cluster.others(holder)[0]
    witness = cluster.daemons[cluster.others(host)[0]]
    streams = open_streams(cluster, lab.client, 30)
    with Traffic(lab.client, streams=6, pause=0.002) as traffic:
        cluster.daemons[host].kill()
        if wait_for_move:
            wait_until(lambda: witness.status()["channel"]["flows"]["mirrored"] < 17)
            traffic.wait_for_progress(10)
        cluster.daemons[host].start()
        wait_for_spread(cluster)
        holds_for(lambda: not any(stream.ended() for stream in streams), 3)
    assert not traffic.broken and not traffic.failed
    assert all(stream.works() for stream in streams)


def test_without_a_balancer_a_daemon_that_stays_dead_has_its_clients_woken(lab):
    cluster, holder = start_spreading(lab, "kernel")
    streams = open_streams(cluster, lab.client, 30)
    cluster.daemons[holder].kill()
    assert_only_lost(streams, holder)
    assert "nftables table" in cluster.daemons[holder].cli("cleanup").stdout
