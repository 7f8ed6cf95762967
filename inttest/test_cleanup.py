"""What `cplb cleanup` takes for cplb's."""

import pytest

from inttest.harness import VIP, VIP6, make_spec, run_cplb, wait_until
from inttest.harness.daemon import leftovers
from inttest.test_address import SHARED_TABLES, lone_holder

OFF_SUBNET = "198.51.100.100"


def test_it_finds_what_is_cplbs_and_names_it(lab):
    lab.c1.ip("addrlabel add prefix 2001:db8::77/128 label 7",
              "address add 192.0.2.77/24 broadcast + dev eth0 valid_lft 29 preferred_lft 29",
              "address add 192.0.2.78/24 dev eth0 valid_lft 600 preferred_lft 600",
              "address add 2001:db8::79/64 dev eth0 valid_lft 29 preferred_lft 29 nodad")
    lab.c1.run("nft add table inet other")
    others = leftovers(lab.c1)
    spec = make_spec(VIP, f"{OFF_SUBNET}/24", instances=[
        {"virtualIPs": [f"{VIP6}/64"], "authPass": "a", "addressLabel": 12}])
    daemon = lone_holder(lab, spec, VIP6, env=SHARED_TABLES)
    wait_until(lambda: lab.c1.has_address(VIP) and "proto 144" in lab.c1.run("ip rule").stdout)
    # The longest lease, so that it does not run out meanwhile.
    spec["cplb"]["vrrp"]["advertInterval"] = "10s"
    daemon.reload(spec)
    wait_until(lambda: all(lab.c1.addresses()[vip]["valid_life_time"] > 20
                           for vip in (VIP, OFF_SUBNET, VIP6)))
    daemon.kill()
    daemon.spec_path.unlink()
    assert "without -c" in daemon.cli("cleanup", "-c", daemon.spec_path, check=False).stderr

    said = daemon.cli("cleanup").stdout
    for thing in (f"address {VIP}/24 on eth0", f"address {OFF_SUBNET}/24", f"address {VIP6}/64",
                  f"address label 12 of {VIP6}", "nftables table inet cplb", "routing rule 32765",
                  "route to 198.51.100.0/24"):
        assert f"removed the {thing}" in said
    assert leftovers(lab.c1) == others
    assert lab.c1.run("nft list tables").stdout == "table inet other\n"
    lab.c1.ip("addrlabel delete prefix 2001:db8::77/128 label 7")
    assert daemon.cli("cleanup").stdout == "nothing was left behind\n"


@pytest.mark.parametrize("label", [10000, 12])
def test_a_label_without_a_lease_is_only_named(lab, label):
    """Nothing tells a dead daemon's from that of a k0s that runs as a backup."""
    lab.c1.ip(f"addrlabel add prefix {VIP6}/128 label {label}")
    before = leftovers(lab.c1)
    result = run_cplb("cleanup", "--run-dir", lab.c1.directory / "run", host=lab.c1)
    assert result.stdout == "nothing was removed\n"
    assert leftovers(lab.c1) == before
    (warning,) = result.stderr.splitlines()
    lab.c1.run(warning.split("`")[-2])
    assert leftovers(lab.c1) == []


def test_another_programs_vip_keeps_its_label(lab):
    daemon = lab.daemon(lab.c1, make_spec(VIP6), start=False)
    lab.c1.ip(f"addrlabel add prefix {VIP6}/128 label 10000",
              f"address add {VIP6}/64 dev eth0 nodad")
    before = leftovers(lab.c1)
    assert daemon.cli("cleanup", "-c", daemon.spec_path).stdout == "nothing was removed\n"
    assert leftovers(lab.c1) == before
    lab.c1.ip(f"address delete {VIP6}/64 dev eth0")
    assert "removed the address label" in daemon.cli("cleanup", "-c", daemon.spec_path).stdout


@pytest.mark.parametrize("peer_port", [6445, 7445])
def test_it_leaves_a_daemon_with_another_run_directory_alone(lab, peer_port):
    daemon = lone_holder(lab, make_spec(keepalived={"disableLoadBalancer": True},
                                        failover={"peerPort": peer_port}))
    result = run_cplb("cleanup", "--run-dir", lab.c1.directory / "other", host=lab.c1, check=False)
    assert result.returncode == 1 and "another --run-dir" in result.stderr
    assert "was gone" not in daemon.log()
