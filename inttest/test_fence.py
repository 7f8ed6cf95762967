"""With spread, a holder whose daemon is killed does not reset the other nodes' connections."""

import pytest

from inttest.harness import VIP, VIP6, wait_until
from inttest.harness.spreading import open_streams, start_spreading, wait_for_spread


def has_fence(host):
    return "cplb_fence" in host.run("nft list tables").stdout


@pytest.mark.parametrize("vip, sequel", [(VIP, "nothing"), (VIP6, "restart"), (VIP, "cleanup")])
def test_a_killed_holder_resets_no_other_nodes_connection(lab, vip, sequel):
    cluster, holder = start_spreading(lab, "proxy", vip, failover={"detectAfter": "1s"})
    holder.sysctl("net.ipv4.ip_forward", 1)
    daemon = cluster.daemons[holder]
    others = [stream for stream in open_streams(cluster, lab.client, 12)
              if stream.server != holder.name]
    holder.run("nft flush ruleset")
    wait_until(lambda: has_fence(holder))

    daemon.kill()
    for stream in others:
        stream.socket.sendall(b"x")
    if sequel == "restart":
        daemon.start()
        wait_for_spread(cluster)
    elif sequel == "cleanup":
        assert "inet cplb_fence" in daemon.cli("cleanup").stdout
        assert not has_fence(holder)
    assert [stream.socket.recv(1) for stream in others] == [b"x"] * 8


@pytest.mark.parametrize("result, removed", [("signal", False), ("timeout", True)])
def test_the_service_keeps_the_kernels_rules_only_for_a_restart(lab, result, removed):
    cluster, holder = start_spreading(lab, "kernel")
    daemon = cluster.daemons[holder]
    daemon.kill()
    holder.run(daemon.binary, "cleanup", "-c", daemon.spec_path, "--run-dir", daemon.run_dir,
               env={"SERVICE_RESULT": result})
    assert ("cplb" not in holder.run("nft list tables").stdout) == removed
