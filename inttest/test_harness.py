"""The harness's own promises, on which every other test's verdict rests."""

import socket
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from inttest.harness import (ROOT, VIP, Lab, Stream, Traffic, ask_name, http_get, make_spec,
                             wait_until)


def reaches(host, server):
    try:
        return ask_name(host, server.address, timeout=0.3) == server.name
    except OSError:
        return False


def test_stand_in_speaks_each_protocol(lab):
    server = lab.server(lab.c1)
    assert ask_name(lab.client, lab.c1.address6) == "c1"
    assert http_get(lab.client, lab.c1.address, 6443, "/readyz", tls=True) == (200, "c1\n")
    server.set_readyz(500)
    assert http_get(lab.client, lab.c1.address, 6443, "/readyz")[0] == 500
    Stream(lab.client, lab.c1.address, alpn="h2").exchange(200_000)

    sink = lab.client.connect(lab.c1.address)
    sink.sendall(b"SINK\nabc")
    sink.shutdown(socket.SHUT_WR)
    assert sink.recv(100) == b"3 %d\n" % zlib.crc32(b"abc")

    bulk = lab.client.connect(lab.c1.address)
    bulk.sendall(b"BULK 300000\n")
    assert bulk.makefile("rb").read() == bytes(n % 251 for n in range(300_000))


def test_network_faults_come_and_go(lab):
    lab.server(lab.c1)
    for fault in (lambda: lab.switch.partition([lab.c1], [lab.client]),
                  lambda: lab.switch.drop("tcp dport 6443", to=lab.c1),
                  lambda: lab.switch.lose(99.99, at=lab.client)):
        wait_until(lambda: reaches(lab.client, lab.c1))
        with fault():
            assert not reaches(lab.client, lab.c1)


def test_power_cut_is_silent_and_a_boot_is_fresh(lab):
    server = lab.server(lab.c1)
    lab.c1.ip(f"address add {VIP}/24 dev eth0")
    stream = Stream(lab.client, lab.c1.address)
    lab.c1.power_cut()
    assert not stream.ended(timeout=0.3)

    lab.c1.power_on()
    server.start()
    assert not lab.c1.has_address(VIP)
    assert not stream.works()
    with Traffic(lab.client, lab.c1.address) as traffic:
        server.kill()
        wait_until(lambda: traffic.failed and traffic.broken)


@pytest.mark.parametrize("script, complaint", [
    ("trap 'exit 3' TERM", "exited with 3"),
    ("echo 'a.c:1:1: runtime error: overflow'", "runtime error"),
    ("trap 'exit 0' TERM; nft add table inet cplb", "left .*table inet cplb"),
    (f"trap 'exit 0' TERM; ip a add {VIP} dev eth0 valid_lft 99 preferred_lft 0", "left .*100"),
])
def test_a_bad_exit_fails_and_leaves_evidence(tmp_path, script, complaint):
    with pytest.raises(AssertionError, match=complaint), Lab(tmp_path / "kept") as lab:
        fake = lab.c1.write("fake", f"#!/bin/sh\n{script}\necho up\nsleep 99 & wait\n", 0o700)
        daemon = lab.daemon(lab.c1, make_spec(), binary=fake, start=False).start(wait=False)
        wait_until(lambda: "up" in daemon.log())
        assert not reaches(lab.client, lab.c1)
    assert "up" in (tmp_path / "kept/c1/00-cplb.log").read_text()
    packets = subprocess.check_output(["unshare", "--map-user=1", "tcpdump", "-nr", "-"],
                                      input=(tmp_path / "kept/lan.pcap").read_bytes())
    assert b"192.0.2.11.6443: Flags [S]" in packets


def test_nothing_outlives_a_killed_test(tmp_path):
    script = ("from inttest.harness import *; import os; lab = Lab();"
              "print(lab.server(lab.c1).process.pid, flush=True); os.kill(os.getpid(), 9)")
    pid = int(subprocess.run(["env", f"TMPDIR={tmp_path}", sys.executable, "-c", script],
                             cwd=ROOT, stdout=subprocess.PIPE).stdout)
    wait_until(lambda: not Path(f"/proc/{pid}/ns/net").exists())
