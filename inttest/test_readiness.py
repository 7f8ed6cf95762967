"""`cplb wait` and /readyz: the spec is in force, the node can serve, and a takeover would be quick.

tests/vrrp/readiness_test.c has the states of peers, in virtual time.
"""

import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from inttest.harness import Stream, cplb_binary, holds_for, http_get, make_spec, wait_until
from inttest.test_compatibility import HTTP_PORT, old  # noqa: F401
from inttest.test_external import Reloads
from inttest.test_stalls import Kernel, shim  # noqa: F401
from inttest.test_upgrade import install

QUICK_CHECKS = {"interval": "100ms"}


def cause(daemon):
    """Why it is not ready right now, or "" if it is."""
    result = daemon.cli("wait", "--timeout", "0", check=False)
    assert (result.returncode, result.stdout) == ((1, "") if result.stderr else (0, "ready\n"))
    return result.stderr


def assert_ready(daemon):
    assert daemon.cli("wait").stdout == "ready\n"
    assert http_get(daemon.host, "127.0.0.1", HTTP_PORT, "/readyz") == (200, "ok\n")
    assert "\ncplb_ready 1\n" in http_get(daemon.host, "127.0.0.1", HTTP_PORT, "/metrics")[1]
    status = daemon.status()
    assert status["ready"] is True and status["readyCause"] is None


def assert_not_ready(daemon, words):
    wait_until(lambda: words in cause(daemon), f"{daemon} to say: {words}")
    code, body = http_get(daemon.host, "127.0.0.1", HTTP_PORT, "/readyz")
    assert code == 503 and words in body
    assert "\ncplb_ready 0\n" in http_get(daemon.host, "127.0.0.1", HTTP_PORT, "/metrics")[1]
    status = daemon.status()
    assert status["ready"] is False and words in status["readyCause"]


def test_a_lone_node_is_ready_with_its_vip_its_spec_and_a_backend(lab):
    spec = make_spec(health=QUICK_CHECKS)
    server, daemon = lab.server(lab.c1), lab.daemon(lab.c1, spec, start=False)
    assert "no daemon is running" in cause(daemon)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(daemon.cli, "wait")
        daemon.start(wait=False)
        waiting.result()
    assert Stream(lab.client, timeout=1).works()
    assert_ready(daemon)

    server.set_readyz(500)
    assert_not_ready(daemon, "no backend is up")
    assert "not ready: no backend is up" in daemon.cli("upgrade").stderr
    server.set_readyz(200)
    assert_ready(daemon)

    daemon.reload("cplb: [", check=False)
    assert "not ready: the last reload failed" in daemon.cli("upgrade").stderr
    assert_not_ready(daemon, "the last reload failed")
    daemon.reload(spec)
    assert_ready(daemon)

    daemon.reload(make_spec(health=QUICK_CHECKS, instance={"interface": "eht0"}))
    assert_not_ready(daemon, "eht0")
    daemon.reload(spec)

    lab.c1.ip("link set eth0 down")
    assert_not_ready(daemon, "vrid 51 is in fault")


@pytest.mark.parametrize("mode", ["agent", "proxy"])
def test_a_backend_is_not_taken_to_answer_before_it_has(lab, mode):
    server = lab.server(lab.c1)
    server.freeze()
    if mode == "agent":
        daemon = lab.daemon(lab.worker, make_spec(backends=[server.endpoint],
                                                  health={"timeout": "30s"}), mode=mode)
    else:
        daemon = lab.daemon(lab.worker, mode=mode, args=[
            "--listen", ":7000", "--backend", server.endpoint, "--http", f"127.0.0.1:{HTTP_PORT}"])
    assert "no backend" in cause(daemon)
    server.thaw()
    assert_ready(daemon)


@pytest.mark.parametrize("change", [{"health": {"type": "none"}},
                                    {"keepalived": {"disableLoadBalancer": True}}])
def test_without_checks_no_backend_is_waited_for(lab, change):
    assert_ready(lab.daemon(lab.c1, make_spec(**change)))


def test_a_setting_that_waits_for_the_peers_counts_only_when_asked(lab):
    one, two = lab.cluster(hosts=[lab.c1, lab.c2]).daemons.values()
    one.cli("wait")
    changed = make_spec(instance={"authPass": "new-pass"})
    one.reload(changed)
    ready, mention = one.cli("wait").stdout.splitlines()
    assert ready == "ready" and "authPass" in mention
    result = one.cli("wait", "--peers", "--timeout", "0", check=False)
    assert result.returncode == 1 and "authPass" in result.stderr
    two.reload(changed)
    assert one.cli("wait", "--peers").stdout == "ready\n"


def test_wait_keeps_to_its_timeout(lab):
    daemon = lab.daemon(lab.c1, mode="proxy", args=["--listen", ":7000", "--backend", "192.0.2.11"])
    for wrong in "30", "soon", "-1s", "2d":
        assert daemon.cli("wait", "--timeout", wrong, check=False).returncode == 2
    daemon.signal(signal.SIGSTOP)
    began = time.monotonic()
    result = daemon.cli("wait", "--timeout", "1.2s", check=False)
    assert 1.2 <= time.monotonic() - began < 20
    assert result.returncode == 1 and "gave no answer" in result.stderr


def test_wait_cannot_tell_of_the_released_daemon_and_sits_out_an_upgrade(lab, old):  # noqa: F811
    binary, gate = install(lab.directory / "cplb", old.read_bytes()), lab.directory / "gate"
    daemon = lab.daemon(lab.c1, mode="proxy", binary=binary,
                        args=["--listen", ":7000", "--backend", lab.server(lab.c2).endpoint])
    result = daemon.cli("wait", "--timeout", "10m", check=False)
    assert result.returncode == 1 and "cannot tell" in result.stderr
    install(binary)
    daemon.cli("upgrade")

    os.mkfifo(gate)
    install(binary, (f'#!/bin/sh\n[ $$ = {daemon.pid} ] || read word < {gate}\n'
                     f'exec {cplb_binary()} "$@"\n').encode())
    with ThreadPoolExecutor(2) as pool:
        upgrade = pool.submit(daemon.cli, "upgrade")
        with gate.open("w"):
            waiting = pool.submit(daemon.cli, "wait")
            assert "an upgrade is under way" in cause(daemon)
        assert waiting.result().stdout == "ready\n" and "not ready" not in upgrade.result().stderr


def upgrade_and_cut(daemon, victim):
    """The cut follows the answer more closely than it could follow the command's exit."""
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(str(daemon.run_dir / "control.sock"))
        control.sendall(b'{"version": 1, "command": "upgrade"}\n')
        answer = json.loads(control.makefile().readline())
    victim.power_cut()
    return answer["result"]


@pytest.mark.parametrize("role, start", [
    ("master", "old"),
    pytest.param("backup", "new", marks=pytest.mark.slow),
    pytest.param("master", "new", marks=pytest.mark.slow),
    pytest.param("backup", "old", marks=pytest.mark.slow)])
def test_a_power_cut_just_after_an_upgrade_is_detected(lab, old, role, start):  # noqa: F811
    """The peer is the released build, which answers only with its next heartbeat, 250 ms apart."""
    spec = make_spec(failover={"detectAfter": "1.5s"}, vrrp={"advertInterval": "700ms"})
    lab.server(lab.c1), lab.server(lab.c2)
    binary = install(lab.directory / "cplb", old.read_bytes() if start == "old" else None)
    holder, backup = (lab.daemon(host, spec, binary=binary if own == role else old)
                      for host, own in ((lab.c2, "master"), (lab.c1, "backup")))
    wait_until(lambda: backup.status()["instances"][0]["holder"] == lab.c2.address, "the election")
    silent = Stream(lab.client)

    install(binary)
    assert upgrade_and_cut(holder if role == "master" else backup, lab.c2)["warnings"] == []
    assert silent.ended(timeout=20)
    assert "answered no probe" in backup.status()["instances"][0]["cause"]


@pytest.mark.slow
def test_a_blocked_channel_holds_a_node_up_and_a_dead_or_stopped_peer_does_not(lab):
    cluster = lab.cluster()
    one, two, three = cluster.daemons.values()
    for daemon in one, two, three:
        assert_ready(daemon)

    with lab.switch.drop("udp dport 6445", at=lab.c3):
        assert_not_ready(one, f"{lab.c3.address} runs cplb but is not on the peer channel")
        result = one.cli("upgrade")
        assert "upgraded" in result.stdout and "UDP port 6445" in result.stderr
        holds_for(lambda: cause(one) and cause(three), 4)
        lab.c3.power_cut()
        assert_ready(one)
    two.stop()
    assert_ready(one)
    holds_for(lambda: not cause(one), 5)


@pytest.mark.slow
def test_nodes_that_start_with_different_passwords_are_not_ready(lab):
    cluster = lab.cluster(lambda host: make_spec(instance={"authPass": host.name}),
                          [lab.c1, lab.c2])
    for daemon in cluster.daemons.values():
        assert_not_ready(daemon, "has another authPass")


@pytest.mark.slow
def test_rules_and_an_external_balancer_must_be_current(lab, shim):  # noqa: F811
    lab.server(lab.c2)
    kernel = Kernel(lab.directory, shim)
    daemon = lab.daemon(lab.c2, make_spec("192.0.2.101", instance={"virtualRouterID": 7}),
                        env=kernel.env)
    assert_ready(daemon)
    with kernel.stalled("nftables"):
        daemon.reload(make_spec("192.0.2.101", "192.0.2.102", instance={"virtualRouterID": 7}))
        assert_not_ready(daemon, "wait for nftables")
    assert_ready(daemon)

    reloads = Reloads(lab, "refuse")
    with lab.c1.socket() as balancer:
        balancer.bind(("0.0.0.0", reloads.daemon.status()["external"]["port"]))
        balancer.listen()
        assert_not_ready(reloads.daemon, "runs on its old configuration")
        (reloads.directory / "refuse").unlink()
        assert_ready(reloads.daemon)
    assert_not_ready(reloads.daemon, "cannot serve")
