"""The command line, the control socket, reload, signals and privileges."""

import json
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from inttest.harness import (ROOT, VIP, Stream, Traffic, ask_name, cplb_binary, make_spec,
                             run_cplb, spread, wait_until)
from inttest.harness.daemon import leftovers

NET_ADMIN, NET_RAW, DAC_READ_SEARCH = 1 << 12, 1 << 13, 1 << 2


@pytest.fixture
def alone(lab):
    """A cluster of one controller, whose daemon holds the VIP."""
    cluster = lab.cluster(make_spec(backends=[lab.c1.address]), [lab.c1])
    cluster.settle()
    return cluster.daemons[lab.c1]


def connect(daemon):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(20)
    client.connect(str(daemon.run_dir / "control.sock"))
    return client


def of_each_thread(daemon, field):
    return {re.search(rf"^{field}:\s*(\w+)", (task / "status").read_text(), re.M)[1]
            for task in Path(f"/proc/{daemon.pid}/task").iterdir()}


@pytest.mark.parametrize("words, complaint", [
    ("", "Usage: cplb COMMAND"),
    ("stauts", 'did you mean "status"'),
    ("--run-dir x status", "flags follow the command"),
    ("status --jsno", "did you mean --json"),
    ("status -x", "unknown flag -x"),
    ("status extra", "one argument too many"),
    ("run", "needs --config"),
    ("run -c", "needs a value"),
    ("run -c x --log-level loud", "--log-level must be"),
    ("drain", "needs an argument"),
    ("routes set", "empty set"),
    ("routes set 192.0.2.11:99999", "from 1 to 65535"),
    ("routes swap", "list, set or reset"),
    ("handover --to nobody", "IP address"),
    ("proxy --listen 6444 --backend a:1", "--listen"),
    ("proxy --listen :1 --backend a:1 --workers 0", "--workers"),
    ("proxy --listen :1 --backend a:1 --health ping", "--health"),
])
def test_wrong_usage_exits_with_2_and_says_why(words, complaint):
    result = run_cplb(*words.split(), check=False)
    assert result.returncode == 2
    assert complaint in result.stderr


def test_a_command_without_a_daemon_says_so(tmp_path):
    result = run_cplb("reload", "--run-dir", tmp_path, check=False)
    assert result.returncode == 1
    assert f"no daemon is running in {tmp_path}" in result.stderr


def test_a_wrong_or_disabled_spec_changes_nothing(lab):
    for spec, complaint in ((make_spec(enabled=False), "disabled"),
                            (make_spec(instance={"virtualRouterID": 300}), "virtualRouterID")):
        daemon = lab.daemon(lab.c1, spec, start=False).start(wait=False)
        assert daemon.wait() == 1
        assert complaint in daemon.log()
        assert not leftovers(lab.c1) and not daemon.run_dir.exists()


def test_a_running_daemon_keeps_its_run_directory(lab, alone):
    for command in (["run", "--state-dir", alone.state_dir], ["cleanup"]):
        result = alone.cli(*command, "-c", alone.spec_path, check=False)
        assert result.returncode == 1
        assert "already running" in result.stderr
    assert alone.state() == "master"
    assert ask_name(lab.client) == "c1"


def test_a_run_directory_may_be_longer_than_a_socket_address(lab):
    daemon = lab.daemon(lab.c1, make_spec(), start=False)
    daemon.run_dir = lab.c1.directory / ("long" * 40) / "run"
    assert daemon.start().status()["pid"] == daemon.pid


def test_the_control_socket_is_private_and_survives_bad_clients(alone):
    assert (alone.run_dir / "control.sock").stat().st_mode & 0o077 == 0
    silent = [connect(alone) for _ in range(50)]
    for request, complaint in ((b"\xff\x00\n", "not JSON"),
                               (b'{"version":2,"command":"status"}\n', "version 1"),
                               (b'{"version":1,"command":7}\n', "no command"),
                               (b'{"version":1,"command":"fly"}\n', "does not know"),
                               (b'{"version":1,"command":"drain","parameters":3}\n', "HOST:PORT"),
                               (b'{"version":1,"command":"set-routes"}\n', "from 1 to"),
                               (b"x" * 65536, "larger than")):
        with connect(alone) as client:
            client.sendall(request)
            assert complaint in json.loads(client.makefile().readline())["error"]
    with connect(alone) as impatient:
        impatient.sendall(b'{"version":1,"command":"reload"}\n')
    assert alone.state() == "master"
    for client in silent:
        client.close()


def test_routes_override_the_spec_until_reset(lab, alone):
    servers = [lab.server(lab.c2), lab.server(lab.c3)]
    before = Stream(lab.client)
    alone.cli("routes", "set", lab.c2.address, servers[1].endpoint, servers[1].endpoint)
    assert alone.cli("routes", "list").stdout.split() == [server.endpoint for server in servers]
    alone.cli("reload")
    wait_until(lambda: spread(lab.client, count=10) == {"c2": 5, "c3": 5}, "the new routes")
    assert before.works()

    assert alone.cli("routes", "set", f"{VIP}:6443", check=False).returncode == 1
    assert alone.cli("routes", "list", "--json").json()["source"] == "override"
    alone.cli("routes", "reset")
    wait_until(lambda: spread(lab.client, count=4) == {"c1": 4}, "the spec's routes")


def test_reload_applies_a_spec_in_place(lab):
    cluster = lab.cluster()
    holder = cluster.settle()
    daemon = cluster.daemons[holder]
    moves = daemon.status()["instances"][0]["transitions"]
    changed = make_spec(VIP, "192.0.2.101", backends=[lab.c2.address], workers=3,
                        keepalived={"userSpaceProxyBindPort": 7444})
    with Traffic(lab.client) as traffic:
        daemon.reload(changed)
        wait_until(lambda: spread(lab.client, "192.0.2.101", count=4) == {"c2": 4}, "the new VIP")
        daemon.write_spec(make_spec())
        daemon.signal(signal.SIGHUP)
        wait_until(lambda: not holder.has_address("192.0.2.101"), "the VIP to go")
        traffic.wait_for_progress()
    assert not traffic.failed and not traffic.broken
    assert daemon.status()["instances"][0]["transitions"] == moves


def test_naming_the_same_interface_otherwise_moves_nothing(lab, alone):
    before = alone.status()["instances"][0]["transitions"]
    for interface in ("eth0", lab.c1.mac):
        alone.reload(make_spec(instance={"interface": interface}))
        assert alone.status()["instances"][0]["transitions"] == before
        assert alone.state() == "master" and lab.c1.has_address(VIP)
    alone.write_spec(make_spec(instance={"interface": "absent0"}))
    alone.cli("reload", "--force")
    wait_until(lambda: alone.state() == "fault" and not lab.c1.has_address(VIP), "a fault")
    alone.reload(make_spec())
    wait_until(lambda: lab.c1.has_address(VIP), "the VIP")


def test_a_reload_that_fails_keeps_the_old_spec(lab, alone):
    lab.server(lab.c1, 7444)
    good = alone.spec_path.read_text()
    stream = Stream(lab.client)
    for spec, complaints in (
            (make_spec(bakends=[], algorithm="luck"), ["bakends", "algorithm"]),
            (make_spec(**{f"key{n}x": 1 for n in range(15)}), [f"key{n}x" for n in range(15)]),
            (make_spec(enabled=False), ["disabled"]),
            (make_spec(lab.c1.address, keepalived={"disableLoadBalancer": True}), [lab.c1.address]),
            (make_spec("192.0.2.101", keepalived={"userSpaceProxyBindPort": 7444}), ["7444"]),
            (make_spec(lab.c1.address), [lab.c1.address]),
            ("", ["controlPlaneLoadBalancing"])):
        result = alone.reload(spec, check=False)
        assert result.returncode == 1
        assert all(complaint in result.stderr for complaint in complaints), result.stderr
        assert "the last reload failed" in alone.warnings()
        assert list(alone.backends()) == [f"{lab.c1.address}:6443"]
        assert ask_name(lab.client) == "c1" and stream.works()
    alone.spec_path.unlink()
    assert "No such file" in alone.cli("reload", check=False).stderr
    alone.reload(good)
    assert "reload" not in alone.warnings()


def test_a_spec_from_a_pipe_outlasts_reload_and_upgrade(lab):
    pipe = lab.c1.directory / "pipe"
    os.mkfifo(pipe)
    daemon = lab.daemon(lab.c1, {"cplb": {"workers": 1}}, args=["-c", pipe], start=False)
    daemon.start(wait=False)
    pipe.write_text(json.dumps(make_spec()))
    daemon.wait_until_ready()
    daemon.reload({"cplb": {"workers": 2}})
    daemon.cli("upgrade")
    assert daemon.status()["proxy"]["workers"] == 2
    wait_until(lambda: lab.c1.has_address(VIP), "the VIP")


def test_signals_and_commands_may_come_in_any_state(lab):
    cluster = lab.cluster()
    daemon = cluster.daemons[cluster.settle()]

    def repeat(command):
        while daemon.running:
            daemon.signal(signal.SIGHUP)
            assert daemon.cli(*command.split(), check=False).returncode in (0, 1)

    with Stream(lab.client) as stream, ThreadPoolExecutor(4) as pool:
        repeaters = [pool.submit(repeat, command)
                     for command in ("reload", "upgrade", "handover", "routes reset")]
        try:
            wait_until(lambda: daemon.log().count("reloaded the spec") > 10, "many reloads")
            assert stream.works()
        finally:
            daemon.stop()
        for repeater in repeaters:
            repeater.result()
    cluster.wait_for_service(lab.client)


def test_a_second_signal_stops_at_once(lab, alone):
    with Traffic(lab.client):
        alone.signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in alone.log(), "the stop to begin")
        alone.signal(signal.SIGINT)
        alone.wait_for_clean_exit()
    assert "stopping at once" in alone.log()
    assert not (alone.run_dir / "control.sock").exists()


def test_a_log_that_nobody_reads_holds_nothing_up(lab):
    pipe = lab.c1.directory / "log"
    os.mkfifo(pipe)
    end = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    try:
        while os.write(end, bytes(4096)):
            pass
    except BlockingIOError:
        pass
    lab.server(lab.c1)
    daemon = lab.daemon(lab.c1, make_spec(), prefix=["sh", "-c", f'exec "$@" 2>{pipe}', "sh"])
    assert wait_until(lambda: ask_name(lab.client), "service") == "c1"
    daemon.stop()
    os.close(end)


@pytest.mark.parametrize("spec, flags, code, complaints", [
    (make_spec(workers="many", algorithm='"\033'), [], 1, ["workers", "algorithm"]),
    (make_spec(), ["-c", "/absent"], 1, ["/absent"]),
    (make_spec(), ["--colour"], 2, ["--colour"]),
    (make_spec(), ["--log-level", "loud"], 2, ["--log-level"]),
    (make_spec(keepalived={"userSpaceProxyBindPort": 7000}), [], 1, ["7000"]),
], ids=["spec", "file", "flag", "value", "port"])
def test_errors_at_the_start_are_json_when_the_log_is(lab, spec, flags, code, complaints):
    squatter = lab.c1.socket()
    squatter.bind(("0.0.0.0", 7000))
    squatter.listen()
    daemon = lab.daemon(lab.c1, spec, args=[*flags, "--log-format=json"], start=False)
    assert daemon.start(wait=False).wait() == code
    lines = [json.loads(line) for line in daemon.log().splitlines()]
    errors = [line["message"] for line in lines if line["level"] == "error"]
    assert len(errors) == len(complaints)
    assert all(any(complaint in error for error in errors) for complaint in complaints)


def test_only_the_needed_capabilities_remain(alone):
    for _ in ("at the start", "after an upgrade"):
        for field in ("CapPrm", "CapEff", "CapBnd"):
            assert of_each_thread(alone, field) == {f"{NET_ADMIN | NET_RAW | DAC_READ_SEARCH:016x}"}
        assert of_each_thread(alone, "CapAmb") == {16 * "0"}
        assert of_each_thread(alone, "NoNewPrivs") == {"1"}
        alone.cli("upgrade")


def test_two_capabilities_are_enough(lab):
    """With the securebits set, root is as any other user; the package's test runs a real one."""
    plain = ["setpriv", "--securebits", "+noroot"]
    powerless = lab.daemon(lab.c1, make_spec(), prefix=plain, start=False).start(wait=False)
    assert powerless.wait() == 1
    assert "needs CAP_NET_ADMIN and CAP_NET_RAW" in powerless.log()

    lab.server(lab.c1)
    binary = lab.c1.write("cplb", cplb_binary().read_bytes(), 0o755)
    granted = "+net_admin,+net_raw"
    daemon = lab.daemon(lab.c1, make_spec(), binary=binary,
                        prefix=[*plain, "--inh-caps", granted, "--ambient-caps", granted])
    stream = wait_until(lambda: Stream(lab.client), "service")
    daemon.cli("upgrade")
    assert stream.works()
    assert of_each_thread(daemon, "CapEff") == {f"{NET_ADMIN | NET_RAW:016x}"}


@pytest.mark.parametrize("shipped, mode, settings", [
    ("systemd/cplb.service.in", "run", {"keepalived": {"userSpaceProxyBindPort": 444}}),
    ("systemd/cplb.service.in", "run", {"failover": {"peerPort": 444}}),
    ("systemd/cplb-agent.service.in", "agent", {"agent": {"listen": "127.0.0.1:444"}}),
    ("static-pod.yaml", "run", {"http": {"listen": "127.0.0.1:444"}}),
], ids=["proxy", "peer", "agent", "http"])
def test_a_low_port_works_with_the_capabilities_that_are_shipped(lab, shipped, mode, settings):
    lines = re.findall(r"^(?:AmbientCapabilities=|CapabilityBoundingSet=| *add: )(.*)",
                       (ROOT / "packaging" / shipped).read_text(), re.M)
    assert len(set(lines)) == 1
    granted = ",".join(f"+{name.removeprefix('CAP_').lower()}"
                       for name in re.findall(r"\w+", lines[0]))
    daemon = lab.daemon(
        lab.c1, make_spec(**settings), mode=mode,
        binary=lab.c1.write("cplb", cplb_binary().read_bytes(), 0o755),
        prefix=["setpriv", "--securebits", "+noroot", "--inh-caps", granted,
                "--ambient-caps", granted])
    assert ":444 " in lab.c1.run("ss -Hltun").stdout
    daemon.cli("upgrade")
    assert ":444 " in lab.c1.run("ss -Hltun").stdout


def test_root_can_store_in_a_directory_that_is_not_open_to_it(lab):
    daemon = lab.daemon(lab.c1, make_spec(), start=False)
    daemon.state_dir.mkdir(mode=0o500)  # as shut as another user's, and a user namespace has none
    daemon.start()
    wait_until((daemon.state_dir / "routes.json").exists, "the routes to be stored")
