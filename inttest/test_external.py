"""The real HAProxy and nginx in place of the built-in proxy."""

import os
import signal
import socket

import pytest

from inttest.controlplane import ControlPlane
from inttest.harness import (VIP, VIP6, Stream, Traffic, ask_name, holds_for, make_spec, run_cplb,
                             spread, wait_until)
from inttest.harness.balancer import Balancer

both = pytest.mark.parametrize("program", ["haproxy", "nginx"])


def names(lab, address=VIP, port=6443):
    return set(spread(lab.client, address, port, 12))


def serve(lab, program, **settings):
    """A rendered configuration alone, on the worker, before the three controllers."""
    servers = [lab.server(host) for host in lab.controllers]
    Balancer(lab.worker, program).render(make_spec(**settings)).start()
    return servers, lambda: names(lab, lab.worker.address, 6444)


def start_cluster(lab, program, hosts, *vips, **settings):
    balancers = {host: Balancer(host, program) for host in hosts}
    daemons = {host: lab.daemon(host, make_spec(*vips, external=balancer.settings(), **settings))
               for host, balancer in balancers.items()}
    for host, balancer in balancers.items():
        balancer.start()
        wait_until(lambda: daemons[host].status()["external"]["state"] == "applied", "a reload")
    return balancers, daemons


def sole_holder(hosts):
    def holder():
        holders = [host for host in hosts if host.has_address(VIP)]
        return len(holders) == 1 and holders[0]
    return wait_until(holder, "one holder")


@both
def test_the_program_accepts_every_setting(lab, program):
    balancer = Balancer(lab.c1, program)
    for settings in (
        {"algorithm": "leastConnections", "health": {"type": "http", "path": "/a'b\"#$c\\;{"}},
        {"algorithm": "failover", "affinity": {"type": "clientIP"}, "health": {"type": "none"}},
        {"affinity": {"type": "clientIP", "ttl": "31d"}, "health": {"type": "tcp"}},
        {"extraPorts": [8132], "health": {"path": "/a'b\"#$c\\;{"}},
        {"extraPorts": [8132, 9443], "workers": 1, "maxConnections": 200,
         "backends": ["192.0.2.11:1", "192.0.2.11:2", "localhost"]},
        {"backends": None},
    ):
        balancer.render(make_spec(VIP6, **settings))
        lab.c1.run(*balancer.command, "-c" if program == "haproxy" else "-t")


@both
def test_it_hides_a_dead_server_and_passes_a_half_close(lab, program):
    servers, answering = serve(lab, program)
    wait_until(lambda: answering() == {"c1", "c2", "c3"}, "balance")
    with Stream(lab.client, lab.worker.address, 6444) as stream:
        stream.socket.sendall(b"last words")
        stream.socket.shutdown(socket.SHUT_WR)
        assert stream.socket.makefile("rb").read() == b"last words"
    servers[0].kill()
    assert answering() == {"c2", "c3"}


@both
@pytest.mark.parametrize("settings", [{"algorithm": "failover"},
                                      {"affinity": {"type": "clientIP"}}], ids=str)
def test_a_client_stays_with_one_server(lab, program, settings):
    _, answering = serve(lab, program, **settings)
    wait_until(lambda: len(answering()) == 1, "one server")


def test_haproxy_follows_readiness_and_tries_all_when_none_is_ready(lab):
    servers, answering = serve(lab, "haproxy", health={"interval": "200ms"})
    servers[0].set_readyz(500)
    servers[1].set_readyz(401)
    wait_until(lambda: answering() == {"c2", "c3"}, "the unready server to leave")
    for server in servers:
        server.set_readyz(500)
    wait_until(lambda: answering() == {"c1", "c2", "c3"}, "all to be tried")


@both
def test_a_cluster_through_new_backends_a_dead_balancer_and_a_power_cut(lab, program):
    hosts = lab.controllers
    for host in hosts:
        lab.server(host)
    balancers, daemons = start_cluster(lab, program, hosts)
    holder = sole_holder(hosts)
    wait_until(lambda: names(lab) == {"c1", "c2", "c3"}, "balance")
    with pytest.raises(OSError):
        ask_name(lab.client, holder.address, 6444)

    joined = lab.server(lab.worker)
    with Traffic(lab.client) as traffic:
        for daemon in daemons.values():
            daemon.cli("routes", "set", joined.endpoint)
        wait_until(lambda: names(lab) == {"worker"}, "the new backend")
        traffic.wait_for_progress()
    assert not traffic.broken

    holder = sole_holder(hosts)
    balancers[holder].kill()
    wait_until(lambda: not holder.has_address(VIP), "the VIP to leave the dead balancer")
    assert f"{program} does not answer on port 6444" in daemons[holder].warnings()
    wait_until(lambda: names(lab) == {"worker"}, "service from a peer")

    balancers[holder].start()
    wait_until(lambda: "does not answer on port" not in daemons[holder].warnings(), "its return")
    sole_holder(hosts).power_cut()
    wait_until(lambda: names(lab) == {"worker"}, "service after the power cut")


def test_the_vip_leaves_a_frozen_balancer_and_one_that_reaches_no_backend(lab):
    hosts, server = [lab.c1, lab.c2], lab.server(lab.c3)
    balancers, daemons = start_cluster(lab, "haproxy", hosts, backends=[server.endpoint],
                                       health={"interval": "200ms", "timeout": "1s"})
    first = sole_holder(hosts)
    second, = set(hosts) - {first}

    def state(host):
        return daemons[host].status()["backends"][0]["state"]
    wait_until(lambda: state(first) == "up", "a check")

    os.killpg(balancers[first].process.pid, signal.SIGSTOP)
    with lab.client.connect(VIP, 6443):
        wait_until(lambda: second.has_address(VIP), "the VIP to leave the frozen balancer")
    assert "accepts none of the clients" in daemons[first].warnings()
    os.killpg(balancers[first].process.pid, signal.SIGCONT)

    lab.switch.drop(source=second, to=lab.c3)
    wait_until(lambda: not second.has_address(VIP), "the VIP to leave the node that is cut off")
    wait_until(lambda: state(second) == "down", "the backend's state")
    wait_until(lambda: names(lab) == {"c3"}, "service")
    daemons[first].cli("drain", "--force", server.endpoint)
    assert state(first) == "drained"


@pytest.mark.kubernetes
def test_the_file_follows_discovery(lab):
    plane = ControlPlane(lab).start(lab.c1)
    discovery = {"kubeconfig": str(plane.kubeconfig())}
    balancers, daemons = start_cluster(lab, "haproxy", [lab.c1], discovery=discovery,
                                       backends=[lab.c3.address])
    path = balancers[lab.c1].path
    wait_until(lambda: f"{lab.c1.address}:6443" in path.read_text(), "the discovered server")
    assert lab.c3.address not in path.read_text()
    wait_until(lambda: [backend["cause"] for backend in daemons[lab.c1].status()["backends"]] ==
               ["/readyz answered 200"], "a check with credentials")


@both
def test_extra_ports_on_ipv6(lab, program):
    for host in lab.c1, lab.c2:
        lab.server(host)
        lab.server(host, 8132, name=f"{host.name}-tunnel")
    start_cluster(lab, program, [lab.c1], VIP6, extraPorts=[8132],
                  backends=[lab.c1.address6, lab.c2.address6])
    wait_until(lambda: names(lab, VIP6) == {"c1", "c2"}, "the API port")
    wait_until(lambda: names(lab, VIP6, 8132) == {"c1-tunnel", "c2-tunnel"}, "the extra port")


@pytest.mark.parametrize("health", ["https", "tcp"])
def test_haproxy_checks_an_extra_port_and_its_api_server(lab, health):
    tunnels = [lab.server(host, 9345) for host in lab.controllers]
    servers = [lab.server(host) for host in lab.controllers]
    haproxy = Balancer(lab.worker, "haproxy").render(make_spec(
        extraPorts=[9345], algorithm="failover", health={"type": health, "interval": "200ms"}))
    haproxy.start()
    wait_until(lambda: names(lab, lab.worker.address, 6544) == {"c1", "c2", "c3"}, "rotation")
    if health == "tcp":
        servers[0].kill()
    else:
        servers[0].set_readyz(500)
    wait_until(lambda: names(lab, lab.worker.address, 6544) == {"c2", "c3"}, "c1 to leave")
    tunnels[1].kill()
    down = f"port_9345_servers/{lab.c2.address}:9345 is DOWN"
    wait_until(lambda: down in haproxy.process.log(), "the closed port")


def test_nginx_is_told_which_extra_ports_are_ready(lab):
    servers = [lab.server(host) for host in lab.controllers]
    for host in lab.controllers:
        lab.server(host, 9345)
    servers[1].set_readyz(500)
    start_cluster(lab, "nginx", [lab.c1], extraPorts=[9345], affinity={"type": "clientIP"})
    wait_until(lambda: names(lab, port=9345) == {"c1", "c3"}, "the ready nodes")
    servers[1].set_readyz(200)
    wait_until(lambda: names(lab, port=9345) == {"c1", "c2", "c3"}, "all nodes")
    assert len(names(lab)) == 1


@both
def test_the_vips_port_may_differ_from_the_servers(lab, program):
    for host in lab.controllers:
        lab.server(host)
    start_cluster(lab, program, [lab.c1], port=8443)
    wait_until(lambda: names(lab, port=8443) == {"c1", "c2", "c3"}, "balance")


def test_a_failing_reload_is_retried_with_the_newest_routes(lab):
    path, refuse = lab.c1.directory / "haproxy.cfg", lab.c1.directory / "refuse"
    settings = {"type": "haproxy", "path": str(path), "reload": ["test", "!", "-e", str(refuse)]}
    daemon = lab.daemon(lab.c1, make_spec(external=settings))
    wait_until(lambda: daemon.status()["external"]["state"] == "applied", "the first file")
    good = path.read_text()
    assert good == run_cplb("render", "haproxy", "-c", daemon.spec_path).stdout

    refuse.touch()
    daemon.cli("routes", "set", "192.0.2.31:6443")
    wait_until(lambda: "the reload failed: test exited with 1" in daemon.warnings(), "the warning")
    wait_until(lambda: path.read_text() == good, "the last good file")
    daemon.cli("routes", "set", "192.0.2.32:6443")
    refuse.unlink()
    wait_until(lambda: "reload failed" not in daemon.warnings(), "the retry")
    wait_until(lambda: "192.0.2.32" in path.read_text(), "the newest routes")


class Reloads:
    """A daemon whose reload command counts its runs, and then waits or fails when told to."""

    SCRIPT = 'cd "$0"; printf x >> runs; while test -e hold; do sleep 0.05; done; test ! -e refuse'

    def __init__(self, lab, *flags):
        self.directory = lab.c1.directory
        for name in "runs", *flags:
            (self.directory / name).touch()
        self.daemon = lab.daemon(lab.c1, self.spec("haproxy.cfg"))

    def spec(self, name):
        return make_spec(external={"type": "haproxy", "path": str(self.directory / name),
                                   "reload": ["sh", "-c", self.SCRIPT, str(self.directory)]})

    def count(self):
        return len((self.directory / "runs").read_text())

    def wait_for(self, state):
        wait_until(lambda: self.daemon.status()["external"]["state"] == state, f"the file {state}")


@pytest.mark.parametrize("how", ["upgrade", "restart"])
def test_a_failed_first_reload_is_still_retried_after(lab, how):
    reloads = Reloads(lab, "refuse")
    reloads.wait_for("failed")
    if how == "upgrade":
        reloads.daemon.cli("upgrade")
    else:
        reloads.daemon.stop()
        reloads.daemon.start()
    wait_until(lambda: reloads.daemon.status()["external"]["state"] != "pending", "an update")
    assert reloads.daemon.status()["external"]["state"] == "failed"
    (reloads.directory / "refuse").unlink()
    reloads.wait_for("applied")
    assert reloads.daemon.status()["external"]["reloads"] == 1


def test_an_upgrade_repeats_a_reload_that_it_overtook_and_no_other(lab):
    reloads = Reloads(lab, "hold")
    wait_until(lambda: reloads.count() == 1, "the reload to begin")
    reloads.daemon.cli("upgrade")
    (reloads.directory / "hold").unlink()
    reloads.wait_for("applied")
    assert reloads.count() == 2

    reloads.daemon.cli("upgrade")
    reloads.wait_for("applied")
    assert reloads.count() == 2


def test_a_right_file_at_a_new_path_is_reloaded(lab):
    reloads = Reloads(lab)
    reloads.wait_for("applied")
    (reloads.directory / "copy.cfg").write_text((reloads.directory / "haproxy.cfg").read_text())
    reloads.daemon.reload(reloads.spec("copy.cfg"))
    wait_until(lambda: reloads.count() == 2, "a reload")


def test_a_lone_node_keeps_the_vip_and_a_right_file_is_left_alone(lab):
    path = lab.c1.directory / "nginx.conf"
    daemon = lab.daemon(lab.c1, make_spec(external={"type": "nginx", "path": str(path)}))
    wait_until(lambda: "nginx does not answer" in daemon.warnings(), "the dead port")
    sole_holder([lab.c1])
    wait_until(path.exists, "the file")
    written = path.stat().st_mtime_ns
    daemon.cli("upgrade")
    daemon.cli("reload")
    holds_for(lambda: path.stat().st_mtime_ns == written and lab.c1.has_address(VIP), 1.5)
