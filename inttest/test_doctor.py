"""Each finding of `cplb doctor` is provoked, and a healthy cluster gives none."""

import base64
import json
import shutil
import socket

import pytest

from inttest.controlplane import ControlPlane
from inttest.harness import (VIP, VIP6, Stream, certificate, cplb_binary, holds_for, make_spec,
                             run_cplb, wait_until)
from inttest.harness.server import NAMES
from inttest.pki import Authority

# Without listening to the network, the doctor is done at once.
NO_INTERFACE = {"interface": "none0"}


def findings(host, spec=None, daemon=None, prefix=()):
    """Lines of "severity (check): cause => fix"."""
    text = json.dumps(spec or make_spec(backends=None))
    path = daemon.spec_path if daemon else host.write("doctor.yaml", text)
    run_dir = daemon.run_dir if daemon else host.directory / "no-daemon"
    result = host.run(*prefix, cplb_binary(), "doctor", "-c", path, "--run-dir", run_dir, "--json",
                      check=False)
    assert result.stderr == ""
    found = result.json()["findings"]
    assert result.returncode == any(finding["severity"] == "problem" for finding in found)
    return ["{severity} ({check}): {cause} => {fix}".format(**finding) for finding in found]


def of(check, lines):
    return [line for line in lines if f" ({check}): " in line]


def problem(lines, check, *words):
    """The one problem of this check that has all the words."""
    matching = [line for line in of(check, lines)
                if line.startswith("problem") and all(word in line for word in words)]
    assert len(matching) == 1, "\n".join(lines)
    return matching[0]


def kubeconfig(host, days=365, trusted=True):
    authority = Authority()
    config = authority.kubeconfig("127.0.0.1:6443", authority.issue("/CN=admin", days=days).user)
    if trusted:
        config["clusters"][0]["cluster"]["certificate-authority-data"] = base64.b64encode(
            certificate(NAMES)[1].encode()).decode()
    return {"kubeconfig": str(host.write("kubeconfig", json.dumps(config)))}


@pytest.mark.parametrize("vip, unicast", [(VIP, False), (VIP6, True)])
def test_a_healthy_cluster_gives_no_finding_and_is_not_changed(lab, vip, unicast):
    cluster = lab.cluster(make_spec(vip, unicast=unicast))
    holder = cluster.settle()
    backup, stopped = cluster.others(holder)
    before = holder.ruleset(), holder.addresses().keys()
    for host in holder, backup:
        wait_until(lambda: findings(host, daemon=cluster.daemons[host]) == [], "no findings")
    assert (holder.ruleset(), holder.addresses().keys()) == before

    daemon = cluster.daemons[stopped]
    daemon.stop()
    result = run_cplb("doctor", "-c", daemon.spec_path, "--run-dir", daemon.run_dir, host=stopped)
    assert result.stdout.startswith("All is well. No daemon runs")
    assert stopped.ruleset() == ""


def change_rules(host, command, rules=""):
    """iptables-legacy's lock is the whole machine's, unless it is given another."""
    host.run(command, stdin=rules, env={"XTABLES_LOCKFILE": str(host.directory / "xtables.lock")})


STRICT_NFT = """table inet wall {
    set controllers { type ipv4_addr; flags interval; elements = { 192.0.2.8/29 } }
    chain lan { tcp dport { 22, 6000-6443 } accept; ip saddr @controllers udp dport 53 accept; }
    chain input {
        type filter hook input priority 0; policy drop
        ct state vmap { established : accept, related : accept, invalid : drop }
        iifname "lo" accept
        meta l4proto { icmp, ipv6-icmp } limit rate 100/second accept
        iifname vmap { "eth0" : jump lan }
    }
}"""

STRICT_IPTABLES = """*filter
:INPUT ACCEPT [0:0]
:ports - [0:0]
-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A INPUT -i lo -j ACCEPT
-A INPUT -m comment --comment services -j ports
-A INPUT -j REJECT
-A ports -p tcp -m multiport --dports 22,6000:6443 -j ACCEPT
-A ports -p udp --dport 53 -j ACCEPT
COMMIT
"""


@pytest.mark.parametrize("loader, rules", [("nft -f -", STRICT_NFT),
                                           ("iptables-nft-restore", STRICT_IPTABLES),
                                           ("iptables-legacy-restore", STRICT_IPTABLES)],
                         ids=["nft", "iptables", "legacy"])
def test_a_strict_firewall_is_found_and_the_fixes_open_it(lab, loader, rules):
    change_rules(lab.c1, loader, rules)
    spec = make_spec(backends=[lab.c2.address])
    lines = findings(lab.c1, spec)
    for what in "protocol 112", "peer port (UDP 6445)", "proxy port (TCP 6444)":
        change_rules(lab.c1, problem(lines, "firewall", what).split(" => ")[1])
    assert of("firewall", findings(lab.c1, spec)) == []


def test_with_spread_and_no_balancer_the_extra_ports_and_backends_are_checked(lab):
    lab.c1.run("nft -f -", stdin="""table inet filter {
        chain input { type filter hook input priority 0; tcp dport 8132 drop; }
    }""")
    lines = findings(lab.c1, make_spec(spread=True, extraPorts=[8132],
                                       keepalived={"disableLoadBalancer": True}))
    problem(lines, "firewall", "TCP 8132")
    assert of("backend", lines)


@pytest.mark.parametrize("table, chain, fix", [
    ("firewalld", "filter_IN_my_zone", "--permanent --zone=my_zone --add-port=7445/udp"),
    ("firewalld", "filter_INPUT_POLICIES", "--permanent --add-port=7445/udp"),
    ("firewalld", "filter_IN_public_deny", "remove the rich rule or policy"),
    ("firewalld", "filter_IN_policy_lan", "remove the rich rule or policy"),
    ("firewalld", "filter_INPUT_dnat", "StrictForwardPorts=no"),
    ("firewalld_policy_drop", "filter_input", "--panic-off"),
])
def test_the_fix_for_firewalld_depends_on_the_chain_that_blocks(lab, table, chain, fix):
    lab.c1.run("nft -f -", stdin=f"""table inet {table} {{
        chain {chain} {{ udp dport 7445 reject; }}
        chain filter_INPUT {{ type filter hook input priority 10; jump {chain}; }}
    }}""")
    assert fix in problem(findings(lab.c1, make_spec(failover={"peerPort": 7445})), "firewall")


def test_a_host_whose_network_is_not_up_is_told_to_bring_it_up(lab):
    lab.c1.ip("address flush dev eth0")
    lab.c1.run("ip -6 route flush default")
    problem(findings(lab.c1), "interface", "default route", "bring up this host's address")


def test_single_rules_are_told_from_harmless_ones(lab):
    lab.c1.run("nft -f -", stdin="""
        table ip6 wall {
            chain early { type filter hook prerouting priority raw; tcp dport 6443 drop; }
            chain in {
                type filter hook input priority 0
                ip6 saddr 2001:db8::13 udp dport 6445 drop
            }
            chain out { type filter hook output priority 0; ip6 nexthdr 112 reject; }
        }
        table inet harmless {
            chain in {
                type filter hook input priority 0
                ip protocol 112 drop
                tcp dport 6443 drop
                ct status dnat accept
                tcp dport 6444 drop
                iifname "eth1" drop
                limit rate over 1000/second drop
            }
        }
        table inet asleep { flags dormant; chain in { type filter hook input priority 0; drop; }; }
    """)
    lines = of("firewall", findings(lab.c1, make_spec(VIP6, unicast=True, backends=None)))
    problem(lines, "firewall", "port 6443", "chain early", "early tcp dport 6443 accept")
    problem(lines, "firewall", "peer port", "from 2001:db8::13", "chain in in table ip6 wall")
    problem(lines, "firewall", "protocol 112", "to 2001:db8::12", "chain out")
    assert len(lines) == 3


def test_a_peer_port_that_is_blocked_for_one_peer_shows_on_both_hosts(lab):
    spec = make_spec(backends=None)
    first, second = lab.daemon(lab.c1, spec), lab.daemon(lab.c2, spec)
    for daemon in first, second:
        wait_until(lambda: daemon.status()["instances"][0]["peers"], "the peer")
    lab.c2.run("nft -f -", stdin=f"""table inet wall {{
        chain input {{
            type filter hook input priority 0; ip saddr {lab.c1.address} udp dport 6445 drop
        }}
        chain output {{ type filter hook output priority 0; udp dport 6445 drop; }}
    }}""")
    problem(findings(lab.c2, daemon=second), "firewall", "peer port", f"from {lab.c1.address}")
    wait_until(lambda: any(f"{lab.c2.address} does not answer on the peer port" in line
                           for line in findings(lab.c1, daemon=first)), "the warning")


def test_single_rules_of_ip6tables_legacy(lab):
    change_rules(lab.c1, "ip6tables-legacy-restore", """*filter
:INPUT ACCEPT [0:0]
:check - [0:0]
-A INPUT -m limit --limit 1/second -j DROP
-A INPUT ! -i eth+ -j DROP
-A INPUT -p tcp --dport 6443 -j DROP
-A INPUT -g check
-A INPUT -j DROP
-A check
-A check -s 2001:db8::13 -p udp -j REJECT
-A OUTPUT -o eth0 -p 112 -j DROP
COMMIT
""")
    lines = of("firewall", findings(lab.c1, make_spec(VIP6, unicast=True, backends=None)))
    problem(lines, "firewall", "peer port", "from 2001:db8::13", "INPUT of ip6tables-legacy")
    problem(lines, "firewall", "protocol 112", "ip6tables-legacy -I OUTPUT -p 112 -j ACCEPT")
    assert len(lines) == 2


def test_a_vip_that_does_not_fit_the_interface(lab):
    # Added along with the node's address, it would count as configured rather than left over.
    holds_for(lambda: lab.c1.has_address(lab.c1.address), 2)
    lab.c1.ip("address add 192.0.2.102/24 dev eth0")
    lines = findings(lab.c1, make_spec("2001:db8:1::100/64", backends=None, instances=[
        {"virtualIPs": ["192.0.2.101/32", "192.0.2.102/24"], "authPass": "a"},
        {"virtualIPs": ["192.0.2.103/24"], "authPass": "a", **NO_INTERFACE},
        {"virtualIPs": ["192.0.2.104/24"], "authPass": "a", "unicastPeers": ["192.0.2.12"],
         "unicastSourceIP": "192.0.2.99"}]))
    lines += findings(lab.c1, make_spec(lab.c1.address, backends=None))
    assert any("2001:db8:1::100/64 is outside the subnet of eth0" in line
               for line in of("subnet", lines))
    problem(lines, "address", "192.0.2.102 is a permanent address")
    problem(lines, "address", f"{lab.c1.address} is this host's own address")
    problem(lines, "interface", "none0")
    problem(lines, "interface", "unicastSourceIP 192.0.2.99")
    assert any("write 192.0.2.101/24" in line for line in of("subnet", lines))


def test_a_vip_that_another_host_answers_for(lab):
    lab.worker.ip(f"address add {VIP}/24 dev eth0", f"address add {VIP6}/64 dev eth0 nodad")
    spec = make_spec(backends=None, instances=[{"virtualIPs": [f"{VIP6}/64"], "authPass": "a"}])
    lines = findings(lab.c1, spec)
    for vip in VIP, VIP6:
        problem(lines, "address", f"{vip} is answered by another host (02:00:00:00:00:15)")


def test_another_cluster_on_the_vrid_and_a_peer_that_disagrees(lab):
    lab.daemon(lab.worker, make_spec("192.0.2.200"))
    lab.daemon(lab.c2, make_spec(instance={"virtualRouterID": 52}))
    wait_until(lambda: lab.worker.has_address("192.0.2.200") and lab.c2.has_address(VIP), "holders")
    lines = findings(lab.c1)
    problem(lines, "vrid", "VRID 51", lab.worker.address, "192.0.2.200")
    problem(lines, "peer", lab.c2.address, "virtualRouterID differs")


def test_a_split_brain(lab):
    for source, to in (lab.c1, lab.c2), (lab.c2, lab.c1):
        lab.switch.drop(source=source, to=to)
        lab.daemon(source, make_spec())
    wait_until(lambda: lab.c1.has_address(VIP) and lab.c2.has_address(VIP), "two holders")
    problem(findings(lab.c3), "address", "split brain", lab.c1.address, lab.c2.address)


def test_a_vip_that_moves_meanwhile_is_no_split_brain(lab):
    cluster = lab.cluster(make_spec())
    holder = cluster.settle()
    doctors = [host.spawn(cplb_binary(), "doctor", "-c", daemon.spec_path, "--run-dir",
                          daemon.run_dir, name="doctor")
               for host, daemon in cluster.daemons.items()]
    holds_for(lambda: holder.has_address(VIP), 0.8)
    cluster.daemons[holder].cli("handover")
    for doctor in doctors:
        doctor.wait()
        assert "split brain" not in doctor.log()


def test_missing_capabilities_and_descriptors(lab):
    prefix = ["setpriv", "--bounding-set=-net_raw", "prlimit", "--nofile=128"]
    lines = findings(lab.c1, prefix=prefix)
    problem(lines, "capabilities", "lacks CAP_NET_RAW,")
    problem(lines, "descriptors", "128", "LimitNOFILE")
    assert of("network", lines)[0].startswith("skipped")


def test_a_daemon_short_of_descriptors_backends_and_a_reload(lab):
    server = lab.server(lab.c1)
    spec = make_spec(backends=[server.endpoint], maxConnections=2, instance=NO_INTERFACE)
    daemon = lab.daemon(lab.c1, spec)
    lab.c1.run("prlimit", f"--pid={daemon.pid}", "--nofile=66:")
    with Stream(lab.c1, "127.0.0.1", 6444), Stream(lab.c1, "127.0.0.1", 6444):
        lines = findings(lab.c1, daemon=daemon)
    problem(lines, "descriptors", "the daemon may open 66")
    problem(lines, "descriptors", "2 of at most 2")
    problem(lines, "interface", "none0")
    assert of("daemon", lines) == []

    server.kill()
    daemon.write_spec(make_spec(instance=NO_INTERFACE))
    lines = findings(lab.c1, daemon=daemon)
    problem(lines, "backend", "no API server serves")
    assert any(line.endswith("=> cplb reload") for line in of("daemon", lines))


def test_a_port_that_is_taken(lab):
    lab.server(lab.c1, 6444)
    lab.server(lab.c1, 6446)
    squatter = lab.c1.socket(socket.AF_INET, socket.SOCK_DGRAM)
    squatter.bind(("", 6445))
    lines = findings(lab.c1, make_spec(instance=NO_INTERFACE, backends=None))
    problem(lines, "port", "TCP port 6444", "userSpaceProxyBindPort")
    problem(lines, "port", "UDP port 6445", "cplb.failover.peerPort")
    problem(lines, "port", "TCP port 6446", "cplb.http.listen")
    problem(findings(lab.c1, {"cplb": {"http": "off"}}), "port", "6444", "cplb.agent.listen")


def test_a_conntrack_table_that_is_nearly_full(lab):
    """The limit is the whole machine's, so the doctor is shown other numbers."""
    lab.c1.write("netfilter/nf_conntrack_count", "950\n")
    shown = lab.c1.write("netfilter/nf_conntrack_max", "1000\n").parent
    prefix = ["unshare", "--mount", "sh", "-c",
              'mount -n --bind "$0" /proc/sys/net/netfilter && exec "$@"', shown]
    lines = findings(lab.c1, make_spec(instance=NO_INTERFACE, backends=None), prefix=prefix)
    problem(lines, "conntrack", "950 of 1000", "nf_conntrack_max=4000")


@pytest.mark.parametrize("name, cause", [("keepalived.conf", "keepalived runs here"),
                                         ("k0s/keepalived.conf", "k0s's own balancer")])
def test_keepalived_for_this_vip(lab, name, cause):
    path = lab.c1.write(name, f"""
        vrrp_instance old {{
            interface eth0
            virtual_router_id 51
            virtual_ipaddress {{
                {VIP}/24
                # 192.0.2.10/24
            }}
        }}""")
    process = lab.c1.spawn("keepalived", "--dont-fork", "--vrrp", "--log-console", "-f", path)
    wait_until(lambda: "BACKUP" in process.log(), "keepalived")
    spec = make_spec(instance=NO_INTERFACE, backends=None)
    problem(findings(lab.c1, spec), "rival", cause, VIP)
    assert of("rival", findings(lab.c2, spec)) == []
    other = make_spec("192.0.2.10", instance=NO_INTERFACE, backends=None)
    assert of("rival", findings(lab.c1, other)) == []


def impersonate(host, name, *arguments, env=None):
    """A process with that name and those arguments. Debian has neither k0s nor kube-vip."""
    program = shutil.copy("/bin/sh", host.directory / name)
    process = host.spawn(program, "-c", "echo ready; sleep 600; :", *arguments, env=env)
    wait_until(lambda: "ready" in process.log(), name)


def test_kube_vip_for_this_vip(lab):
    impersonate(lab.c1, "kube-vip", "manager", env={"address": VIP})
    lines = findings(lab.c1, make_spec(instance=NO_INTERFACE, backends=None))
    problem(lines, "rival", f"kube-vip runs here for the VIP {VIP}")


def test_k0s_addresses_that_defeat_balancing(lab):
    spec = make_spec(api={"address": VIP, "externalAddress": VIP}, instance=NO_INTERFACE,
                     backends=None, enabled=False)
    spec["spec"]["storage"] = {"etcd": {"peerAddress": VIP}}
    lines = findings(lab.c1, spec)
    for words in "spec.api.address", "peerAddress", "=endpoint-reconciler", "disabled":
        problem(lines, "spec", words)
    assert len(of("spec", lines)) == 4

    impersonate(lab.c1, "k0s", "controller", "--disable-components=endpoint-reconciler")
    lines = findings(lab.c1, spec)
    assert not any("externalAddress" in line for line in lines)
    assert "would start its own balancer" in of("rival", lines)[0]


def test_kubeconfigs(lab):
    server = lab.server(lab.c1)

    def lines(discovery):
        return findings(lab.c1, make_spec(instance=NO_INTERFACE, backends=[server.endpoint],
                                          discovery=discovery))
    assert of("kubeconfig", lines(kubeconfig(lab.c1))) == []
    problem(lines({"kubeconfig": "/no/such"}), "kubeconfig", "/no/such")
    problem(lines(kubeconfig(lab.c1, days=3)), "kubeconfig", "expires in 2d23h")
    problem(lines(kubeconfig(lab.c1, days=-1)), "kubeconfig", "expired 1d")
    problem(lines(kubeconfig(lab.c1, trusted=False)), "kubeconfig", "does not work with")
    server.set_readyz(401)
    problem(lines(kubeconfig(lab.c1)), "kubeconfig", "401")


def test_a_serving_certificate_without_the_vip(lab):
    servers = lab.server(lab.c1), lab.server(lab.c2, names=(lab.c2.address,))
    spec = make_spec(instance=NO_INTERFACE, backends=[server.endpoint for server in servers])
    assert servers[1].endpoint in problem(findings(lab.c1, spec), "certificate", VIP, "api.sans")


def test_an_external_balancer_that_is_dead_and_stale(lab):
    external = {"type": "haproxy", "path": "/no/such/haproxy.cfg"}
    daemon = lab.daemon(lab.c1, make_spec(external=external, instance=NO_INTERFACE, backends=None))
    wait_until(lambda: daemon.warnings().count("haproxy ") >= 2, "both warnings")
    lines = findings(lab.c1, daemon=daemon)
    problem(lines, "external", "does not answer on port 6444")
    problem(lines, "external", "cannot write /no/such/haproxy.cfg")


@pytest.mark.kubernetes
def test_a_real_api_server_gives_no_finding(lab):
    plane = ControlPlane(lab).start(lab.c1)
    spec = make_spec(backends=None, discovery={"kubeconfig": str(plane.kubeconfig())})
    daemon = lab.daemon(lab.c1, spec)
    wait_until(lambda: daemon.status()["routes"]["source"] == "discovery", "discovery")
    wait_until(lambda: findings(lab.c1, daemon=daemon) == [], "no findings")
