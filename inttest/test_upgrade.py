"""`cplb upgrade`: a new binary takes over, and no client notices."""

import base64
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from inttest.harness import (VIP, VIP6, Stream, Traffic, cplb_binary, holds_for, http_get,
                             make_spec, wait_until)


def install(path, content=None, mode=0o755):
    """By rename, as a package manager does."""
    new = path.with_suffix(".new")
    new.write_bytes(cplb_binary().read_bytes() if content is None else content)
    new.chmod(mode)
    new.rename(path)
    return path


def fails_late(daemon):
    """A binary that passes the preflight as a child, and then refuses to start."""
    return (f'#!/bin/sh\n[ $$ = {daemon.pid} ] || exec {cplb_binary()} "$@"\n'
            f'exec {cplb_binary()} "$@" --log-level none\n').encode()


def running_file(daemon):
    return os.stat(f"/proc/{daemon.pid}/exe").st_ino


def children(daemon):
    found = []
    for task in Path(f"/proc/{daemon.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # a job's thread has ended
            found += (task / "children").read_text().split()
    return found


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.pid}/fd"))


def moves(cluster):
    return [daemon.status()["instances"][0]["transitions"] for daemon in cluster.daemons.values()]


@pytest.mark.parametrize("vip", [VIP, VIP6])
def test_every_node_upgrades_under_traffic(lab, vip):
    binary = install(lab.directory / "cplb")
    cluster = lab.cluster(make_spec(vip, quick=False), binary=binary)
    holder = cluster.settle()
    before = moves(cluster)
    silent = [Stream(lab.client, vip) for _ in range(30)]

    with Traffic(lab.client, vip, size=300_000, pause=0.01) as traffic:
        for daemon in [*cluster.daemons.values(), cluster.daemons[holder]]:
            install(binary)
            assert "upgraded" in daemon.cli("upgrade").stdout
            assert running_file(daemon) == binary.stat().st_ino
            assert not children(daemon)
            traffic.wait_for_progress()
    assert not traffic.failed and not traffic.broken
    assert all(stream.works() for stream in silent)
    assert moves(cluster) == before and cluster.holders() == [holder]

    # The peers know the connections that came through the upgrade.
    holder.power_cut()
    assert all(stream.ended(timeout=20) for stream in silent)


def test_bytes_in_flight_and_a_half_close_come_through(lab):
    cluster = lab.cluster(hosts=[lab.c1])
    daemon = cluster.daemons[cluster.settle()]
    sent = os.urandom(24 << 20)

    def send(connection):
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)

    with Stream(lab.client, timeout=60) as stream, ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send, stream.socket)
        reader = stream.socket.makefile("rb")
        received = b""
        while len(received) < len(sent):
            daemon.cli("upgrade")  # with every buffer on the way full, since nobody reads
            received += reader.read(4 << 20)
        sender.result()
        assert received == sent and reader.read() == b""


def test_an_upgrade_keeps_what_was_commanded_and_leaks_nothing(lab):
    servers = [lab.server(host) for host in (lab.c2, lab.c3)]
    daemon = lab.daemon(lab.c1, make_spec(health={"type": "none"}))
    wait_until(lambda: daemon.state() == "master", "the election")
    daemon.cli("routes", "set", *(server.endpoint for server in servers))
    daemon.cli("drain", servers[0].endpoint)
    before, count = daemon.status(), descriptors(daemon)

    daemon.write_spec("an upgrade: is not a reload")
    for _ in range(3):
        daemon.cli("upgrade")
    after = daemon.status()
    assert after["startedAt"] == before["startedAt"]
    assert after["transitions"][:len(before["transitions"])] == before["transitions"]
    assert after["routes"]["source"] == "override"
    assert daemon.backends()[servers[0].endpoint] == "drained"
    assert http_get(lab.c1, "127.0.0.1", 6446, "/healthz")[0] == 200
    wait_until(lambda: descriptors(daemon) <= count, "no more descriptors than before")


def test_the_old_daemon_goes_on_if_the_new_cannot_start(lab):
    binary = install(lab.directory / "cplb")
    cluster = lab.cluster(make_spec(quick=False), [lab.c1, lab.c2], binary=binary)
    daemon = cluster.daemons[cluster.settle()]
    old, before = running_file(daemon), moves(cluster)

    with Traffic(lab.client) as traffic:
        for content, mode, reason in (
                (b"#!/bin/sh\necho libfoo is missing >&2; exit 127\n", 0o755, "libfoo is missing"),
                (b"#!/bin/sh\nexit 0\n", 0o755, "not a cplb"),
                (b"#!/bin/sh\nkill -SEGV $$\n", 0o755, "signal 11"),
                (b"#!/bin/sh\nexec sleep 600\n", 0o755, "no answer"),
                (cplb_binary().read_bytes()[:4096], 0o755, "cannot upgrade"),
                (None, 0o644, "Permission denied"),
                (fails_late(daemon), 0o755, "flags")):
            install(binary, content, mode)
            result = daemon.cli("upgrade", check=False)
            assert result.returncode == 1 and reason in result.stderr, result.stderr
            assert running_file(daemon) == old and not children(daemon)
            traffic.wait_for_progress()
        binary.unlink()
        assert "No such file" in daemon.cli("upgrade", check=False).stderr

        install(binary)
        daemon.cli("upgrade")
        assert running_file(daemon) == binary.stat().st_ino
        traffic.wait_for_progress()
    assert not traffic.failed and not traffic.broken
    assert moves(cluster) == before


@pytest.mark.parametrize("change", ["staged", "removed", "staged and going back"])
def test_an_upgrade_keeps_the_keys_in_force(lab, change):
    binary = install(lab.directory / "cplb")
    key, secret = lab.directory / "key", b"\0\xff the key that is in force, of 36\n"
    key.write_bytes(secret)
    auth = {"mode": "enforce", "keys": [{"id": 7, "file": str(key)}]}
    cluster = lab.cluster(make_spec(vrrp={"auth": auth}), [lab.c1, lab.c2], binary=binary)
    holder = cluster.settle()
    backup = cluster.daemons[cluster.others(holder)[0]]

    key.write_text("n" * 32)
    if change == "removed":
        key.unlink()
    if change == "staged and going back":
        install(binary, fails_late(backup))
        assert "flags" in backup.cli("upgrade", check=False).stderr
    else:
        backup.cli("upgrade")
    holds_for(lambda: cluster.holders() == [holder], 1.5)

    files = [Path(f"/proc/{backup.pid}/{name}") for name in ("cmdline", "environ")]
    files += [path for directory in (backup.run_dir, backup.state_dir)
              for path in directory.iterdir() if path.is_file()]
    for text in (backup.log().encode(), *(path.read_bytes() for path in files)):
        assert secret[2:-1] not in text and base64.b64encode(secret) not in text

    key.write_text("n" * 32)
    waiting = backup.cli("reload", "--json").json()["waiting"]
    assert [item["setting"] for item in waiting] == ["auth.keys.7"]


def test_nothing_in_the_binary_forks():
    """A fork stalls every thread while the page tables are copied, and adverts with them."""
    listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", cplb_binary()])
    imported = {line.split()[-1].split("@")[0] for line in listing.decode().splitlines()}
    assert "execve" in imported
    assert not imported & {"uv_spawn", "fork", "_Fork", "forkpty", "daemon"}


@pytest.mark.parametrize("ending", ["passes", "fails", "is stopped"])
def test_a_signal_during_the_preflight_waits_or_ends_it(lab, ending):
    binary, gate = install(lab.directory / "cplb"), lab.directory / "gate"
    daemon = lab.daemon(lab.c1, make_spec(workers=1), binary=binary)
    os.mkfifo(gate)
    install(binary, (f'#!/bin/sh\n[ $$ = {daemon.pid} ] || read word < {gate} || exit\n'
                     f'exec {cplb_binary()} "$@"\n').encode())
    daemon.write_spec(make_spec(workers=2))

    with ThreadPoolExecutor(1) as pool:
        upgrade = pool.submit(daemon.cli, "upgrade", check=False)
        with gate.open("w") as opened:
            preflight = Path(f"/proc/{children(daemon)[0]}/exe")
            daemon.signal(signal.SIGHUP)
            assert "upgrade is under way" in daemon.cli("reload", check=False).stderr
            assert daemon.status()["proxy"]["workers"] == 1
            if ending == "is stopped":
                daemon.stop()
                assert "the daemon is stopping" in upgrade.result().stderr
                wait_until(lambda: not preflight.exists(), "the preflight to be killed")
                return
            opened.write("go\n" if ending == "passes" else "")
        assert upgrade.result().returncode == (ending == "fails")
    wait_until(lambda: daemon.status()["proxy"]["workers"] == 2, "the SIGHUP's reload")


def test_the_proxy_alone_follows_a_symbolic_link(lab):
    server = lab.server(lab.c2)
    link = lab.directory / "current"
    link.symlink_to(install(lab.directory / "one"))
    daemon = lab.daemon(lab.c1, mode="proxy", binary=link,
                        args=["--listen", ":7000", "--backend", server.endpoint])
    with Stream(lab.client, lab.c1.address, 7000) as stream:
        link.unlink()
        link.symlink_to(install(lab.directory / "two"))
        daemon.cli("upgrade")
        assert stream.works()
    assert running_file(daemon) == link.stat().st_ino
