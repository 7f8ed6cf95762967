"""Who reaches the proxy through the VIP, and what other programs' firewalls do to that."""

import pytest

from inttest.harness import (PROXY_PORT, VIP, VIP6, Stream, ask_name, make_spec, spread, wait_until)

both_families = pytest.mark.parametrize("vip", [VIP, VIP6])


def add_pod(lab, node, number):
    """A host behind a veth that has no address on the node's side, as Calico sets it up."""
    pod = lab.host(f"pod{number}", number)
    pod.ip("link delete eth0")
    pod.sysctl("net.ipv6.conf.default.accept_dad", 0)
    node.ip(f"link add cali0 address ee:ee:ee:ee:ee:ee type veth"
            f" peer name eth0 address {pod.mac} netns {pod.namespace.pid}",
            "link set cali0 addrgenmode none", "link set cali0 up")
    node.sysctl("net.ipv4.ip_forward", 1)
    node.sysctl("net.ipv6.conf.all.forwarding", 1)
    pod.ip("link set eth0 up")
    for address, gateway in ((pod.address, "169.254.1.1"), (pod.address6, "fe80::1")):
        pod.ip(f"address add {address} dev eth0",
               f"neighbour add {gateway} lladdr ee:ee:ee:ee:ee:ee dev eth0",
               f"route add default via {gateway} dev eth0 onlink")
        node.ip(f"route add {address} dev cali0",
                f"neighbour add {address} lladdr {pod.mac} dev cali0")
        for other in lab.controllers:
            if other is not node:
                via = node.address6 if ":" in address else node.address
                other.ip(f"route add {address} via {via}")
    return pod


def refuses(host, address, port):
    try:
        host.connect(address, port).close()
    except ConnectionRefusedError:
        return True
    return False


def lone_holder(lab, spec, **options):
    """Its API server is elsewhere, so nothing but the redirect can answer on the VIP."""
    lab.server(lab.c2)
    daemon = lab.daemon(lab.c1, spec, **options)
    wait_until(lambda: ask_name(lab.client, timeout=1))
    return daemon


@both_families
def test_every_kind_of_client_is_balanced_also_after_a_handover(lab, vip):
    for host in lab.controllers:
        host.sysctl("net.ipv4.conf.all.rp_filter", 1)
    cluster = lab.cluster(make_spec(vip))
    holder = cluster.settle()
    backup = cluster.others(holder)[0]
    clients = [lab.client, holder, backup, add_pod(lab, holder, 61), add_pod(lab, backup, 62)]

    def all_go_through(node):
        for client in clients:
            cluster.wait_for_service(client)
        before = cluster.daemons[node].status()["proxy"]["accepted"]
        for client in clients:
            assert len(spread(client, vip, count=3)) == 3
        assert cluster.daemons[node].status()["proxy"]["accepted"] == before + 3 * len(clients)

    all_go_through(holder)
    streams = [Stream(client, vip) for client in (lab.client, holder, clients[3])]
    cluster.daemons[holder].cli("handover", "--to", backup.address6 if vip == VIP6
                                else backup.address)
    all_go_through(backup)
    for stream in streams:
        stream.exchange()


@both_families
def test_connection_that_a_handover_left_behind_learns_of_a_narrow_path(lab, vip):
    far = add_pod(lab, lab.worker, 61)
    address = far.address6 if vip == VIP6 else far.address
    lab.worker.ip(f"route replace {address} dev cali0 mtu lock 1280")
    cluster = lab.cluster(make_spec(vip), hosts=[lab.c1, lab.c2])
    holder = cluster.settle()
    with wait_until(lambda: Stream(far, vip)) as stream:
        cluster.daemons[holder].cli("handover")
        stream.exchange(8192)


def test_holders_own_connection_from_a_single_address_is_reset_by_a_handover(lab):
    cluster = lab.cluster(make_spec(f"{VIP}/32"), hosts=[lab.c1, lab.c2])
    holder = cluster.settle()
    with Stream(holder) as stream:
        assert stream.socket.getsockname()[0] == VIP
        cluster.daemons[holder].cli("handover")
        assert stream.ended(30)


def test_proxy_port_is_closed_to_other_hosts_unless_exposed(lab):
    daemon = lone_holder(lab, make_spec())
    for address in (lab.c1.address, lab.c1.address6, VIP):
        assert refuses(lab.client, address, PROXY_PORT)
    assert ask_name(lab.c1, "127.0.0.1", PROXY_PORT) == "c2"

    with Stream(lab.client) as stream:
        daemon.reload(make_spec(exposeProxyPort=True))
        assert ask_name(lab.client, lab.c1.address, PROXY_PORT) == "c2"
        stream.exchange()


def test_ruleset_that_was_saved_beside_cplb_loads_at_boot_and_is_replaced(lab):
    daemon = lone_holder(lab, make_spec(exposeProxyPort=True), env={"CPLB_SHARED_TABLES": "1"})
    saved = lab.c1.ruleset()
    daemon.stop()
    lab.c1.run("nft -f -", stdin=saved)

    daemon = lab.daemon(lab.c1, make_spec())
    wait_until(lambda: ask_name(lab.client, timeout=1))
    assert refuses(lab.client, lab.c1.address, PROXY_PORT)
    daemon.stop()


def test_redirect_that_cannot_be_written_means_fault_until_it_can(lab):
    daemon = lone_holder(lab, make_spec(), env={"CPLB_SHARED_TABLES": "1"})
    seize = "delete table inet cplb; add table inet cplb { flags owner; }"
    owner = lab.c1.spawn("bash", "-c", f"exec nft -i < <(echo '{seize}'; exec sleep 60)")
    wait_until(lambda: daemon.state() == "fault" and not lab.c1.has_address(VIP))
    assert "nftables table cplb" in daemon.status()["instances"][0]["cause"]

    owner.kill()
    wait_until(lambda: ask_name(lab.client, timeout=1))


def test_without_a_balancer_the_server_sees_the_client_and_stays_open(lab):
    lab.server(lab.c1)
    lab.daemon(lab.c1, make_spec(keepalived={"disableLoadBalancer": True}))
    assert wait_until(lambda: ask_name(lab.client, timeout=1)) == "c1"
    for address in VIP, lab.c1.address:
        with lab.client.connect(address) as connection:
            connection.sendall(b"PEER\n")
            assert connection.recv(99).decode().strip() == lab.client.address


@pytest.mark.parametrize("env", [{}, {"CPLB_SHARED_TABLES": "1"}], ids=["owned", "shared"])
def test_firewall_reload_does_not_stop_balancing_and_other_tables_stay(lab, env):
    daemon = lone_holder(lab, make_spec(), env=env)
    firewall = """
        table inet firewall {
            chain input {
                type filter hook input priority 0; policy drop;
                ct state established accept
                iif lo accept
                tcp dport 6444 accept
            }
        }"""
    stream = Stream(lab.client)
    lab.c1.run("nft -f -", stdin="flush ruleset\n" + firewall)
    listing = lab.c1.run("nft list table inet firewall").stdout
    wait_until(lambda: ask_name(lab.client, timeout=1))

    deleted = lab.c1.run("nft delete table inet cplb", check=False).returncode == 0
    assert deleted == bool(env)
    wait_until(lambda: ask_name(lab.client, timeout=1))
    assert env or stream.works()

    stream.close()
    daemon.stop()
    assert lab.c1.ruleset() == listing
