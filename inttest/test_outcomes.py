"""reload, upgrade, drain, undrain and cleanup report no success that they did not have."""

import re
import socket
import sys

import pytest

from inttest.harness import (VIP, Stream, ask_name, cplb_binary, http_get, make_spec, run_cplb,
                             wait_until)
from inttest.test_external import Reloads
from inttest.test_stalls import Kernel, shim  # noqa: F401
from inttest.test_upgrade import install

PARTLY = "but not all of it is in effect"


def lone_holder(lab, spec=None, **options):
    lab.server(lab.c1)
    daemon = lab.daemon(lab.c1, spec or make_spec(), **options)
    wait_until(lambda: ask_name(lab.client), "service")
    return daemon


def test_a_reload_to_a_port_that_cannot_be_had_is_refused(lab):
    daemon = lone_holder(lab)
    squatters = [lab.c1.socket(), lab.c1.socket(kind=socket.SOCK_DGRAM)]
    for squatter in squatters:
        squatter.bind(("0.0.0.0", 7000))
    squatters[0].listen()

    for change, cause in (({"http": {"listen": "127.0.0.1:7000"}}, "cplb.http.listen"),
                          ({"failover": {"peerPort": 7000}}, "cplb.failover.peerPort"),
                          ({"http": {"listen": "127.0.0.1:80"}}, "restart")):
        result = daemon.reload(make_spec(**change), check=False)
        assert result.returncode == 1 and cause in result.stderr
        assert http_get(lab.c1, "127.0.0.1", 6446, "/healthz")[0] == 200
        assert ":6445 " in lab.c1.run("ss -Hlun").stdout

    assert daemon.reload(make_spec(http={"listen": "0.0.0.0:6446"})).stdout == (
        "reloaded\nchanged: http.listen: 127.0.0.1:6446 -> 0.0.0.0:6446\n")
    assert http_get(lab.client, lab.c1.address, 6446, "/healthz")[0] == 200


def test_a_reload_names_what_is_not_in_effect(lab):
    daemon = lone_holder(lab)
    daemon.cli("routes", "set", lab.c1.address)
    assert "routes reset" in daemon.reload(make_spec(backends=[lab.c2.address])).stderr

    daemon.write_spec(make_spec(instance={"interface": "eht0"}))
    result = daemon.cli("reload", "--force")
    assert PARTLY in result.stdout and re.search("vrid 51 is in fault.*eht0", result.stderr)


def test_reload_and_upgrade_name_rules_that_wait(lab, shim):  # noqa: F811
    kernel = Kernel(lab.directory, shim)
    daemon = lone_holder(lab, env=kernel.env)
    for command in (lambda: daemon.reload(make_spec(VIP, "192.0.2.101")),
                    lambda: daemon.cli("upgrade")):
        with kernel.stalled("nftables"):
            result = command()
        assert PARTLY in result.stdout and "wait for nftables" in result.stderr
        assert daemon.cli("reload").stdout == "reloaded\nnothing changed\n"


def test_an_external_balancer_that_was_not_reloaded_is_no_success(lab):
    reloads = Reloads(lab)
    reloads.wait_for("applied")
    daemon, refuse = reloads.daemon, reloads.directory / "refuse"

    daemon.cli("drain", lab.c2.address)
    assert reloads.count() == 2
    assert lab.c2.address not in (reloads.directory / "haproxy.cfg").read_text()

    refuse.touch()
    for command in ("drain", lab.c3.address), ("undrain", lab.c2.address):
        result = daemon.cli(*command, check=False)
        assert result.returncode == 1 and "runs on its old configuration" in result.stderr
    result = daemon.cli("reload")
    assert PARTLY in result.stdout and "runs on its old configuration" in result.stderr


def test_a_drain_says_where_connections_still_go(lab):
    one, two = (host.address for host in (lab.c1, lab.c2))
    cluster = lab.cluster(make_spec(backends=[one, two]), hosts=[lab.c1, lab.c2])
    holder = cluster.daemons[cluster.settle()]
    backup = cluster.daemons[cluster.others(holder.host)[0]]
    assert f"go through {holder.host.address}" in backup.cli("drain", one).stderr
    assert holder.cli("drain", one).stderr == ""

    last = holder.cli("drain", two, check=False)
    assert last.returncode == 1 and "every connection" in last.stderr
    assert sorted(holder.backends().values()) == ["drained", "up"]
    assert "is not drained" in holder.cli("undrain", two).stdout
    assert "may still go to this one" in holder.cli("drain", "--force", two).stderr
    assert set(holder.backends().values()) == {"drained"} and ask_name(lab.client)
    holder.cli("undrain", two)
    assert "is back in service" in holder.cli("undrain", one).stdout

    cluster.servers[lab.c2].kill()
    wait_until(lambda: "down" in holder.backends().values())
    holder.cli("drain", two)
    assert "fails its health checks" in holder.cli("undrain", two).stdout
    assert "no other backend is healthy" in holder.cli("drain", one).stderr


def test_an_upgrade_says_if_the_binary_is_the_same_or_connections_were_lost(lab):
    daemon = lone_holder(lab, binary=install(lab.c1.directory / "cplb"))
    assert "the very file that was running" in daemon.cli("upgrade").stderr
    install(daemon.binary)
    assert daemon.cli("upgrade").stderr == ""

    lost, kept = Stream(lab.client), Stream(lab.client)
    spoil = lab.c1.write("spoil.py", f"""import json, os
state = json.load(open("/dev/fd/" + os.environ["CPLB_UPGRADE_FD"]))
path = "/dev/fd/%d" % state["balancer"]
balancer = json.load(open(path))
for connection in balancer["outlet"]["proxy"]["connections"]:
    if connection["client"].endswith(":{lost.socket.getsockname()[1]}"):
        del connection["backend"]
with open(path, "w") as file:
    json.dump(balancer, file)
""")
    install(daemon.binary, f'#!/bin/sh\n[ $$ = {daemon.pid} ] && {sys.executable} {spoil}\n'
            f'exec {cplb_binary()} "$@"\n'.encode())
    result = daemon.cli("upgrade", check=False)
    assert result.returncode == 1 and "1 of the open connections" in result.stderr
    assert kept.works() and not lost.works()


def test_cleanup_leaves_a_daemon_with_another_run_directory_alone(lab):
    daemon = lone_holder(lab, make_spec(keepalived={"disableLoadBalancer": True}))
    result = run_cplb("cleanup", "-c", daemon.spec_path, "--run-dir", lab.c1.directory / "other",
                      host=lab.c1, check=False)
    assert result.returncode == 1 and "another --run-dir" in result.stderr
    assert "was gone" not in daemon.log()


@pytest.mark.parametrize("present", [False, True])
def test_cleanup_names_a_vip_that_it_leaves(lab, present):
    daemon = lab.daemon(lab.c1, make_spec(), start=False)
    if present:
        lab.c1.ip(f"address add {VIP}/24 broadcast + dev eth0")
    result = daemon.cli("cleanup", "-c", daemon.spec_path)
    assert (f"{VIP} is still on this host" in result.stderr) == present
    assert ("nothing was left behind" in result.stdout) != present
