"""Where routes come from without Kubernetes: their precedence, DNS names and the state file."""

import json
import socket

import pytest

from inttest.harness import (CONTROLLERS, PROXY_PORT, VIP, Stream, ask_name, endpoint, make_spec,
                             wait_until)

A, B, C = map(endpoint, CONTROLLERS)


def routes(daemon):
    status = daemon.status()["routes"]
    return status["source"], sorted(status["addresses"])


def stored(daemon):
    return json.loads((daemon.state_dir / "routes.json").read_text())


def k0sctl(*addresses):
    config = make_spec(backends=None)
    hosts = [{"role": "controller", "ssh": {"address": address}} for address in addresses]
    return {"apiVersion": "k0sctl.k0sproject.io/v1beta1", "kind": "Cluster",
            "cplb": config.pop("cplb"), "spec": {"hosts": hosts, "k0s": {"config": config}}}


def use_hosts_file(host, text):
    """Gives the host an /etc/hosts of its own, to be rewritten in place."""
    path = host.write("hosts", text, 0o644)
    host.run("mount", "-n", "--bind", path, "/etc/hosts")
    host.run("mount", "-n", "--bind", host.write("nsswitch", "hosts: files\n", 0o644),
             "/etc/nsswitch.conf")
    return path


def test_each_source_gives_way_to_the_next_better_one(lab):
    daemon = lab.daemon(lab.c1, make_spec(backends=None))
    assert routes(daemon) == ("default", ["127.0.0.1:6443"])
    daemon.reload(k0sctl(CONTROLLERS[0]))
    assert routes(daemon) == ("k0sctl", [A])

    daemon.stop()
    daemon.write_spec(k0sctl(*CONTROLLERS[:2]))
    daemon.start()
    assert routes(daemon) == ("k0sctl", [A, B])

    daemon.reload(make_spec(backends=[B]))
    assert routes(daemon) == ("spec", [B])
    daemon.cli("routes", "set", C)
    daemon.reload(k0sctl(*CONTROLLERS))
    assert routes(daemon) == ("override", [C])
    daemon.cli("routes", "reset")
    assert routes(daemon) == ("stored", [B])
    wait_until(lambda: stored(daemon)["routes"] == [B])

    daemon.cli("routes", "set", A, C)
    daemon.stop()
    assert stored(daemon) == {"version": 1, "source": "override", "server": "", "routes": [A, C],
                              "peers": []}
    daemon.start()
    assert routes(daemon) == ("stored", [A, C])


def test_a_set_of_loops_is_refused_and_changes_nothing(lab):
    daemon = lab.daemon(lab.c1, make_spec(backends=[B]))
    result = daemon.cli("routes", "set", endpoint(VIP), f"127.0.0.1:{PROXY_PORT}", check=False)
    assert result.returncode == 1 and "loop" in result.stderr
    assert routes(daemon) == ("spec", [B])
    assert "loop" not in daemon.warnings()


@pytest.mark.parametrize("text, suffix", [
    ('{"version": 1, "routes": ["192.0.2', "damaged"),
    ('{"version": 2, "routes": {"a later": "shape"}}', "newer"),
])
def test_a_file_that_cannot_be_used_is_reported_and_kept(lab, text, suffix):
    daemon = lab.daemon(lab.c1, make_spec(backends=[B]), start=False)
    lab.c1.write(daemon.state_dir / "routes.json", text)
    daemon.start()
    assert f"routes.json.{suffix}" in daemon.warnings()
    assert (daemon.state_dir / f"routes.json.{suffix}").read_text() == text
    wait_until(lambda: stored(daemon)["routes"] == [B])


def test_a_full_disk_is_a_warning_and_the_write_is_retried(lab):
    daemon = lab.daemon(lab.c1, make_spec(backends=[B]), start=False)
    daemon.state_dir.mkdir(mode=0o700)
    lab.c1.run("mount", "-n", "-t", "tmpfs", "-o", "size=8k", "tmpfs", daemon.state_dir)
    daemon.start()
    path = daemon.state_dir / "routes.json"
    wait_until(lambda: B in lab.c1.read(path))
    lab.c1.run("cp", "/dev/zero", daemon.state_dir / "filler", check=False)

    daemon.cli("routes", "set", A)
    wait_until(lambda: "No space left" in daemon.warnings())
    daemon.cli("routes", "set", C)
    assert json.loads(lab.c1.read(path))["routes"] == [B]
    lab.c1.run("rm", daemon.state_dir / "filler")
    wait_until(lambda: C in lab.c1.read(path))
    wait_until(lambda: "No space left" not in daemon.warnings())


def test_names_are_resolved_again_and_outlast_their_dns(lab):
    hosts = use_hosts_file(lab.c1, f"{CONTROLLERS[1]} one.test\n")
    daemon = lab.daemon(lab.c1, make_spec(backends=["one.test", "late.test"]))
    wait_until(lambda: routes(daemon) == ("spec", [B]))
    assert "late.test does not resolve" in daemon.warnings()

    hosts.write_text(f"{CONTROLLERS[2]} one.test\n{CONTROLLERS[0]} late.test\n")
    wait_until(lambda: routes(daemon) == ("spec", [A, C]))
    assert "does not resolve" not in daemon.warnings()
    daemon.cli("drain", "one.test:6443")
    assert daemon.backends()[C] == "drained"

    hosts.write_text("")
    daemon.cli("upgrade")
    wait_until(lambda: "its last addresses stay in use" in daemon.warnings())
    assert routes(daemon) == ("spec", [A, C])
    daemon.stop()
    daemon.start()
    wait_until(lambda: routes(daemon) == ("stored", [A, C]))


def test_a_name_server_that_never_answers_delays_nothing_else(lab):
    mute = lab.c1.socket(kind=socket.SOCK_DGRAM)
    mute.bind(("127.0.0.1", 53))
    settings = lab.c1.write("resolv", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    lab.c1.run("mount", "-n", "--bind", settings, "/etc/resolv.conf")
    lab.server(lab.c2)
    daemon = lab.daemon(lab.c1, make_spec(backends=["hung.test", B]))
    assert ask_name(lab.c1, "127.0.0.1", PROXY_PORT, timeout=20) == "c2"
    assert "hung.test does not resolve: no answer yet" in daemon.warnings()
    daemon.stop()


def test_a_reload_swaps_the_kind_of_balancer_and_keeps_override_and_drains(lab):
    lab.server(lab.c2)
    rendered = lab.c1.directory / "haproxy.cfg"
    external = make_spec(external={"type": "haproxy", "path": str(rendered), "port": 7443})
    daemon = lab.daemon(lab.c1, make_spec())
    daemon.cli("routes", "set", B, C)
    daemon.cli("drain", C)

    daemon.reload(external)
    wait_until(lambda: B in rendered.read_text())
    assert A not in rendered.read_text() and C not in rendered.read_text()
    wait_until(lambda: daemon.backends() == {B: "up", C: "drained"})

    daemon.write_spec(make_spec(keepalived={"disableLoadBalancer": True}))
    daemon.cli("reload", "--force")  # this host has no API server
    assert daemon.backends() == {}
    assert "disableLoadBalancer" in daemon.cli("drain", B, check=False).stderr

    squatter = lab.c1.socket()
    squatter.bind(("0.0.0.0", PROXY_PORT))
    squatter.listen()
    assert str(PROXY_PORT) in daemon.reload(make_spec(), check=False).stderr
    assert daemon.backends() == {}
    squatter.close()

    daemon.reload(make_spec())
    assert daemon.backends()[C] == "drained"
    with Stream(lab.c1, "127.0.0.1", PROXY_PORT) as stream:
        daemon.reload(make_spec(algorithm="leastConnections"))
        daemon.cli("upgrade")
        assert stream.server == "c2" and stream.works()
    assert routes(daemon) == ("override", [B, C]) and daemon.backends()[C] == "drained"
