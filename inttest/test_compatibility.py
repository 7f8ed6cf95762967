"""The last release beside this tree's binary: upgrades, mixed clusters and the interface.

What the release offers is asked of its binary, so no list here can fall behind.
"""

import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from inttest.fakeapi import TOKEN, FakeApi
from inttest.harness import (API_PORT, CONTROLLERS, ROOT, VIP, VIP6, Cluster, Server, Stream,
                             Traffic, ask_name, cplb_binary, endpoint, http_get, make_spec,
                             run_cplb, spread, wait_until)
from inttest.harness.balancer import Balancer
from inttest.harness.released import NoHistory, released_binary
from inttest.harness.standin import PATTERN
from inttest.pki import Authority
from inttest.test_handover import hand_over
from inttest.test_upgrade import install, moves, running_file
from inttest.test_waking import assert_woken, flows

HTTP_PORT = 6446
NONSENSE = "zzzzzzzzzzzz"


@pytest.fixture(scope="module")
def old():
    try:
        return released_binary()
    except NoHistory as absence:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(absence))


@pytest.fixture(scope="module")
def new():
    return cplb_binary()


def add_daemon(lab, host, binary, spec=None, **options):
    """It has a path of its own, at which another binary can be installed."""
    path = install(host.directory / "cplb", binary.read_bytes())
    return lab.daemon(host, spec, binary=path, **options)


def start_cluster(lab, binaries, spec_of, vip=VIP):
    """The first controller holds the VIP, and each has heard from all the others."""
    hosts = [getattr(lab, f"c{index + 1}") for index in range(len(binaries))]
    cluster = Cluster({host: add_daemon(lab, host, binary, spec_of(host), start=False)
                       for host, binary in zip(hosts, binaries)},
                      {host: Server(host) for host in hosts}, vip)
    cluster.start()
    holder = cluster.settle()
    wait_for_channel(cluster)
    if holder is not lab.c1:
        hand_over(cluster, holder, lab.c1)
    return cluster


def wait_for_channel(cluster):
    def is_up(daemon):
        peers = daemon.status()["instances"][0]["peers"]
        return sum(bool(peer["channel"] and peer["canServe"])
                   for peer in peers) == len(cluster.hosts) - 1
    wait_until(lambda: all(map(is_up, cluster.daemons.values())), "the channel between peers")


def steady_spec(vip=VIP, vrrp=None, **options):
    """k0s's timers, which outlast an exec on a busy machine."""
    return make_spec(vip, quick=False, vrrp=vrrp, **options)


def signed(host):
    key = {"id": 7, "file": str(host.write("key", "7" * 32))}
    return {"auth": {"mode": "enforce", "keys": [key]}}


def upgrade(daemon, binary):
    install(daemon.binary, binary.read_bytes())
    assert "upgraded" in daemon.cli("upgrade").stdout
    assert running_file(daemon) == daemon.binary.stat().st_ino


def install_script(daemon, binary, commands):
    """A binary that passes its preflight as a child, and runs `commands` after the exec."""
    script = f'#!/bin/sh\nif [ $$ = {daemon.pid} ]; then\n{commands}\nfi\nexec {binary} "$@"\n'
    install(daemon.binary, script.encode())


def bytes_in_pipes(daemon):
    """In the fullest of its pipes."""
    sizes = [0]
    for path in Path(f"/proc/{daemon.pid}/fd").iterdir():
        with suppress(OSError):  # closed meanwhile
            if path.is_fifo():
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
                    sizes += struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
    return max(sizes)


class InFlight:
    """Connections whose clients have stopped reading, with bytes in each place a proxy has."""

    SIZE = 64 << 20
    PIECE = 256 << 10

    def __init__(self, client, daemon, address=VIP, port=API_PORT):
        self.client = client
        self.daemon = daemon
        self.left = {}
        # A reader that was fast leaves its bytes in a pipe.
        daemon.host.sysctl("net.ipv4.tcp_notsent_lowat", 32 << 10)
        fast = client.connect(address, port, 30)
        self.download(fast, self.SIZE)
        self.read(fast, self.SIZE // 4)
        while self.wait_until_stalled() and bytes_in_pipes(daemon) < 64 << 10:
            assert len(self.left[fast]) > 2 << 20, "the proxy never used a pipe"
            self.read(fast, 2 << 20)

        # A short write leaves them in the proxy's memory. This client has half-closed.
        usual = daemon.host.run("sysctl -n net.ipv4.tcp_wmem").stdout
        daemon.host.sysctl("net.ipv4.tcp_wmem", "4096 4096 4096")
        slow = client.socket(fast.family)
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        slow.settimeout(30)
        slow.connect((address, port))
        self.download(slow, self.PIECE)
        slow.shutdown(socket.SHUT_WR)

        # Here it is the server that has closed.
        self.download(client.connect(address, port), 10)
        self.wait_until_stalled()

        # Its answer to a window probe would let the send buffer grow and take those bytes.
        client.run("nft -f -", stdin=f"""table inet stall {{ chain out {{
            type filter hook output priority 0; tcp sport {slow.getsockname()[1]} drop
        }}; }}""")
        daemon.host.sysctl("net.ipv4.tcp_wmem", usual)

    def download(self, connection, size):
        connection.sendall(b"BULK %d\n" % size)
        self.left[connection] = range(size)

    def read(self, connection, size):
        while size > 0:
            data = connection.recv(min(size, self.PIECE - 8192))
            offset = self.left[connection].start % 251
            assert data and data == PATTERN[offset:offset + len(data)]
            self.left[connection] = self.left[connection][len(data):]
            size -= len(data)

    def wait_until_stalled(self):
        ports = tuple(f":{connection.getsockname()[1]}" for connection in self.left)
        return wait_until(lambda: len(ports) == sum(
            row["client"].endswith(ports) and row["idleMs"] > 200 and row["bytesToClient"] > 0
            for row in self.daemon.cli("connections", "--json").json()), "the buffers to fill")

    def finish(self):
        self.client.run("nft delete table inet stall")
        for connection, left in self.left.items():
            self.read(connection, len(left))
            assert connection.recv(1) == b""
            connection.close()


def shape(value, path=""):
    """Each key path of a JSON value, with and without the type of what it holds."""
    paths = {path} if value is None else {path, f"{path}: {json_type(value)}"}
    if isinstance(value, dict):
        paths.update(*(shape(item, f"{path}.{key}") for key, item in value.items()))
    elif isinstance(value, list):
        paths.update(*(shape(item, f"{path}[]") for item in value))
    return paths


def json_type(value):
    return "number" if type(value) in (int, float) else type(value).__name__


def assert_kept(released, current):
    assert released, "the release showed nothing to compare with"
    withdrawn = sorted(released - current)
    assert not withdrawn, "missing:\n" + "\n".join(withdrawn)


def interface(daemon, binary):
    """All that a running daemon shows to programs, through the commands of `binary`."""
    found = set()
    for command in (["status"], ["connections"], ["routes", "list"]):
        found |= shape(daemon.cli(*command, "--json", binary=binary).json(), command[0])

    def get(path):
        return http_get(daemon.host, "127.0.0.1", HTTP_PORT, path)
    found |= {f"GET {path}: {get(path)[0]}" for path in re.findall(r"/\w*", get(f"/{NONSENSE}")[1])}
    found |= shape(json.loads(get("/status")[1]), "GET /status")
    metrics = get("/metrics")[1]
    found |= set(re.findall(r"^# TYPE .*", metrics, re.M))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", metrics, re.M):
        found |= {f"{name}{{{label}}}" for label in re.findall(r'(\w+)="', labels)}
    return found


def upgrade_and_read_state(daemon, binary):
    """What the running binary saves, with the balancer's file in place of its descriptor."""
    copy = daemon.host.directory / "saved"
    install_script(daemon, binary, f"""
        cat /proc/self/fd/$CPLB_UPGRADE_FD >{copy}.1
        cat /proc/self/fd/$(sed 's/.*"balancer": *\\([0-9]*\\).*/\\1/' {copy}.1) >{copy}.2""")
    daemon.cli("upgrade")
    assert Path(f"/proc/{daemon.pid}/exe").samefile(binary)
    state, balancer = (json.loads(Path(f"{copy}.{part}").read_text()) for part in (1, 2))
    return state | {"balancer": balancer}


def assert_round_trip(daemon, old, new):
    """To the new binary and back. Returns the key paths of the release's upgrade state."""
    shown = interface(daemon, new)
    saved = shape(upgrade_and_read_state(daemon, new))
    # Some fields are null until the first probe or heartbeat after the exec.
    with suppress(AssertionError):
        wait_until(lambda: shown <= interface(daemon, old), timeout=10)
    assert_kept(shown, interface(daemon, old))
    assert_kept(saved, shape(upgrade_and_read_state(daemon, old)))
    return saved


@pytest.mark.parametrize("vip, sign", [(VIP, False), (VIP6, True)], ids=["IPv4", "IPv6-signed"])
def test_a_released_cluster_upgrades_under_traffic(lab, old, new, vip, sign):
    cluster = start_cluster(lab, [old] * 3,
                            lambda host: steady_spec(vip, signed(host) if sign else None), vip)
    former, holder, backup = cluster.daemons.values()
    drained = cluster.servers[lab.c3].endpoint6 if vip == VIP6 else cluster.servers[lab.c3].endpoint
    holder.cli("drain", drained)
    silent = [Stream(lab.client, vip) for _ in range(5)]
    hand_over(cluster, former.host, holder.host)
    silent += [Stream(lab.client, vip) for _ in range(10)]
    in_flight = InFlight(lab.client, holder, vip)
    before = moves(cluster)

    # The holder forwards the first five to the former holder all the while.
    order = [holder, former, backup] if sign else [backup, former, holder]
    with Traffic(lab.client, vip, size=100_000, pause=0.02) as traffic:
        for daemon in order:
            upgrade(daemon, new)
            traffic.wait_for_progress()
            assert all(stream.works() for stream in silent), f"after the upgrade of {daemon}"
    assert not traffic.failed and not traffic.broken
    in_flight.finish()
    assert moves(cluster) == before and cluster.holders() == [holder.host]
    assert flows(holder)["forwarded"] == 5
    assert holder.backends()[drained] == "drained" and "c3" not in traffic.served

    # The replicas came through as well.
    wait_until(lambda: flows(backup)["mirrored"] == len(silent))
    holder.host.power_cut()
    assert_woken(silent[5:])


def test_a_new_binary_that_fails_after_the_exec_goes_back(lab, old, new):
    shim = lab.directory / "fail_thread.so"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", shim,
                    ROOT / "inttest/harness/fail_thread.c"], check=True)
    cluster = start_cluster(lab, [old, old], lambda host: steady_spec(workers=2))
    former, holder = cluster.daemons.values()
    silent = [Stream(lab.client)]
    hand_over(cluster, former.host, holder.host)
    silent += [Stream(lab.client)]
    in_flight = InFlight(lab.client, holder)
    released, before = running_file(holder), moves(cluster)

    def goes_back(commands):
        install_script(holder, new, commands)
        result = holder.cli("upgrade", check=False)
        traffic.wait_for_progress()
        assert all(stream.works() for stream in silent), result.stderr
        assert (result.returncode, running_file(holder) == released) in ((1, True), (0, False))
        return result.returncode == 1

    with Traffic(lab.client, pause=0.02) as traffic:
        assert goes_back(f'exec {new} "$@" --log-level none')
        # It gets one thread further each time, until it has all that it needs.
        thread = 1
        while goes_back(f"export LD_PRELOAD={shim} FAIL_THREAD={thread} "
                        "ASAN_OPTIONS=verify_asan_link_order=0"):
            thread += 1
    assert thread > 4, "the log, nftables, the election and a worker each have a thread"
    assert not traffic.failed and not traffic.broken
    in_flight.finish()
    assert moves(cluster) == before


def test_the_release_takes_over_from_the_new_binary(lab, old, new):
    cluster = start_cluster(lab, [new, new], lambda host: steady_spec(vrrp=signed(host)))
    former, holder = cluster.daemons.values()
    holder.cli("drain", endpoint(former.host.address))
    silent = [Stream(lab.client)]
    hand_over(cluster, former.host, holder.host)
    silent += [Stream(lab.client)]
    in_flight = InFlight(lab.client, holder)
    before = moves(cluster)

    with Traffic(lab.client, size=100_000, pause=0.02) as traffic:
        for daemon in (holder, former):
            upgrade(daemon, old)
            traffic.wait_for_progress()
            assert all(stream.works() for stream in silent)
    assert not traffic.failed and not traffic.broken
    in_flight.finish()
    assert moves(cluster) == before and set(traffic.served) == {"c2"}


@pytest.mark.parametrize("vip, unicast", [(VIP, False), (VIP6, True)])
def test_a_mixed_cluster_hands_over_and_fails_over_both_ways(lab, old, new, vip, unicast):
    cluster = start_cluster(lab, [old, new], lambda host: make_spec(
        vip, unicast=unicast, vrrp=signed(host) if unicast else None), vip)
    both_ways = [(lab.c1, lab.c2), (lab.c2, lab.c1)]
    assert len({daemon.status()["specDigest"] for daemon in cluster.daemons.values()}) == 1

    def drops():
        return [re.findall(r"cplb_\w+_dropped_total\S* [1-9].*|.rejected.: [1-9]", text)
                for host in cluster.hosts for path in ("/metrics", "/status")
                for text in http_get(host, "127.0.0.1", HTTP_PORT, path)[1:]]

    # A message that comes before a starting daemon has its interface is for no instance.
    at_the_start = drops()
    assert all('reason="vrid"' in line for lines in at_the_start for line in lines)
    silent = []
    with Traffic(lab.client, vip, size=100_000, pause=0.02) as traffic:
        for holder, successor in both_ways:
            silent += [Stream(lab.client, vip) for _ in range(5)]
            said = hand_over(cluster, holder, successor)
            assert ("cannot confirm" in said) == (holder is lab.c2)
            traffic.wait_for_progress()
            assert all(stream.works() for stream in silent)
    assert not traffic.failed and not traffic.broken
    assert drops() == at_the_start

    for holder, successor in both_ways:
        for stream in silent:
            stream.close()
        wait_until(lambda: flows(cluster.daemons[successor])["mirrored"] == 0)
        silent = [Stream(lab.client, vip) for _ in range(10)]
        wait_until(lambda: flows(cluster.daemons[successor])["mirrored"] == len(silent))
        holder.power_cut()
        assert_woken(silent)
        assert cluster.wait_for_holder() is successor
        assert wait_until(lambda: ask_name(lab.client, vip)) == successor.name
        if holder is lab.c1:
            cluster.start(holder)
            wait_for_channel(cluster)


def test_the_state_directory_opens_both_ways(lab, old, new):
    daemon = add_daemon(lab, lab.c1, old, make_spec(backends=None))
    for binary, routes in ((new, CONTROLLERS[:2]), (old, CONTROLLERS[1:])):
        routes = [endpoint(address) for address in routes]
        daemon.cli("routes", "set", *routes)
        daemon.stop()
        files = {*daemon.state_dir.iterdir(), daemon.state_dir / "transitions.json"}
        install(daemon.binary, binary.read_bytes())
        found = daemon.start().status()["routes"]
        assert (found["source"], sorted(found["addresses"])) == ("stored", routes)
        assert set(daemon.state_dir.iterdir()) <= files


def test_a_controller_keeps_its_interface_and_its_upgrade_state(lab, old, new):
    second = {"virtualIPs": [f"{VIP6}/64"], "authPass": "other"}
    cluster = start_cluster(lab, [old, old], lambda host: steady_spec(
        instances=[second], affinity={"type": "clientIP"}, extraPorts=[8132],
        backends=[*CONTROLLERS[:2], "localhost"], failover={"detectAfter": "2s"}))
    backup, holder = cluster.daemons.values()
    streams = [Stream(lab.client)]
    hand_over(cluster, backup.host, holder.host)
    holder.cli("routes", "set", *CONTROLLERS[:2], "localhost")
    holder.cli("drain", endpoint(CONTROLLERS[0]))
    in_flight = InFlight(lab.client, holder)

    saved = assert_round_trip(holder, old, new) | assert_round_trip(backup, old, new)

    # Keys that are saved only at times must have been part of the comparison.
    assert_kept({"parcel", "pipe", "ended", "finished", "hungUp", "mirrors[]", "affinity[]",
                 "labels[]", "names[]", "drained[]", "override[]"},
                {path.rpartition(".")[2] for path in saved})
    in_flight.finish()
    assert all(stream.works() for stream in streams)


def test_external_mode_upgrades_and_keeps_its_interface(lab, old, new):
    servers = [lab.server(host) for host in lab.controllers]
    haproxy = Balancer(lab.c1, "haproxy")
    daemon = add_daemon(lab, lab.c1, old, make_spec(external=haproxy.settings()))
    haproxy.start()
    daemon.cli("drain", servers[0].endpoint)
    wait_until(lambda: daemon.status()["external"]["state"] == "applied", "a reload")
    wait_until(lambda: set(spread(lab.client, count=6)) == {"c2", "c3"})
    silent = Stream(lab.client)

    with Traffic(lab.client) as traffic:
        assert_round_trip(daemon, old, new)
        upgrade(daemon, new)
        traffic.wait_for_progress()
    assert not traffic.failed and not traffic.broken and silent.works()
    assert "c1" not in traffic.served

    daemon.cli("undrain", servers[0].endpoint)
    wait_until(lambda: "c1" in spread(lab.client, count=6))


def test_an_agent_with_discovery_keeps_its_interface_and_its_upgrade_state(lab, old, new):
    authority = Authority()
    api = FakeApi(lab.c1, authority, CONTROLLERS[:1])
    kubeconfig = lab.worker.write("kubeconfig", json.dumps(
        authority.kubeconfig(endpoint(lab.c1.address), {"token": TOKEN})))
    try:
        daemon = add_daemon(lab, lab.worker, old, {"cplb": {
            "health": {"type": "tcp"}, "discovery": {"kubeconfig": str(kubeconfig)}}}, mode="agent")
        wait_until(lambda: daemon.backends() == {endpoint(lab.c1.address): "up"})
        assert ".balancer.routing.discovered[]" in assert_round_trip(daemon, old, new)
    finally:
        api.close()


def test_the_proxy_alone_keeps_its_interface_and_its_upgrade_state(lab, old, new):
    daemon = add_daemon(lab, lab.c1, old, mode="proxy", args=[
        "--listen", ":7000", "--backend", lab.server(lab.c2).endpoint, "--http", f":{HTTP_PORT}"])
    in_flight = InFlight(lab.client, daemon, lab.c1.address, 7000)
    assert_round_trip(daemon, old, new)
    in_flight.finish()


def test_no_command_or_flag_is_withdrawn(old, new):
    def words(binary):
        listing = run_cplb("--help", binary=binary).stdout.partition("Commands:\n")[2]
        commands = re.findall(r"^  (\w+)", listing.partition("\n\n")[0], re.M)
        found = set(commands)
        for command in commands:
            text = run_cplb(command, "--help", binary=binary).stdout
            # The usage line names subcommands, such as `routes set` and `render nginx`.
            found |= {f"{command} {word}" for word in
                      re.findall(r"(?<![\w-])[a-z]+", text.partition("\n")[0])
                      + re.findall(r"(?<![\w-])--?[a-z][\w-]*", text.partition("Flags:")[2])}
        return found
    assert "handover --to" in words(old)
    assert_kept(words(old), words(new))


def nested(path, value):
    """A spec with `value` at a path of keys, in which 0 stands for a list's first item."""
    for key in reversed(path):
        value = [value] if key == 0 else {key: value}
    return value


def spec_names(binary, path):
    """The keys or the values that `check` lists when it meets an unknown one at this path."""
    def complaint(value):
        documents = [make_spec(), nested(path, value)]
        result = run_cplb("check", "-c", "/dev/stdin", binary=binary, check=False,
                          stdin="\n---\n".join(map(json.dumps, documents)))
        return result.stdout + result.stderr
    if keys := re.search(r"the keys at this level are (.*)", complaint({NONSENSE: 1})):
        return keys[1].split(", ")
    said = complaint(NONSENSE)
    if values := re.search(r"is not known; use (.*)", said):
        return [f"={value}" for value in re.split(", | or ", values[1])]
    return [0] if "must be a list" in said else []


def test_no_spec_key_or_value_is_withdrawn(old, new):
    released, current = set(), set()
    paths = [("cplb",), ("spec", "network", "controlPlaneLoadBalancing")]
    while paths:
        path = paths.pop()
        if names := spec_names(old, path):
            paths += [(*path, name) for name in names if not str(name).startswith("=")]
            for found, listed in ((released, names), (current, spec_names(new, path))):
                found |= {".".join(map(str, (*path, name))) for name in listed}
    assert {"cplb.vrrp.auth.keys.0.file", "cplb.algorithm.=failover"} <= released
    assert_kept(released, current)


def test_a_spec_means_what_it_meant(old, new, tmp_path):
    def leaves(value, path=""):
        if isinstance(value, (dict, list)):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return set().union(*(leaves(item, f"{path}.{key}") for key, item in items))
        return set() if path.startswith(".warnings") else {f"{path} = {value}"}

    (tmp_path / "key").write_text("7" * 32)
    elaborate = make_spec(
        VIP6, unicast=True, keepalived={"virtualServers": [{"ipAddress": VIP6, "lbAlgo": "lc"}]},
        vrrp={"auth": {"mode": "enforce", "keys": [{"id": 7, "file": str(tmp_path / "key")}]}},
        extraPorts=[8132], external={"type": "nginx", "path": "/nginx.conf", "reload": ["true"]})
    for text in (run_cplb("init", "--vip", f"{VIP}/24", binary=old).stdout, json.dumps(elaborate),
                 "cplb: {agent: {server: 'https://192.0.2.100:6443'}}"):
        assert_kept(*(leaves(run_cplb("check", "--json", "-c", "/dev/stdin", stdin=text,
                                      binary=binary).json()) for binary in (old, new)))


def test_without_a_balancer_connections_outlast_the_upgrade(lab, old, new):
    cluster = start_cluster(lab, [old, old],
                            lambda host: steady_spec(keepalived={"disableLoadBalancer": True}))
    holder, successor = cluster.daemons.values()
    with Stream(lab.client) as bound:
        upgrade(holder, new)
        assert bound.works()
        assert "ends on the VIP itself" in holder.cli("handover", check=False).stderr

    with Stream(lab.client) as stream:
        wait_until(lambda: "forwards nothing" in holder.cli("handover", check=False).stderr)
        upgrade(successor, new)
        wait_for_channel(cluster)
        holder.cli("handover")
        assert successor.host.has_address(VIP) and stream.works()
