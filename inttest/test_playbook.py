"""The manual's rolling playbook, run by Ansible against three controllers under traffic."""

import json
import shlex

import pytest

from inttest.harness import ROOT, Cluster, Server, Stream, Traffic, cplb_binary, make_spec
from inttest.harness.namespace import run_locally
from inttest.test_compatibility import add_daemon, old  # noqa: F401
from inttest.test_manual import blocks
from inttest.test_upgrade import install, moves, running_file


class Ansible:
    """It reaches a host by running Python in that host's namespaces."""

    def __init__(self, lab, cluster):
        self.directory = lab.directory / "ansible"
        self.directory.mkdir()
        playbook, = (text for text in blocks(ROOT / "docs/operations.md", "yaml")
                     if text.startswith("- hosts:"))
        (self.directory / "site.yaml").write_text(playbook)
        hosts = {host.name: self._prepare(daemon) for host, daemon in cluster.daemons.items()}
        (self.directory / "hosts.json").write_text(json.dumps({"controllers": {"hosts": hosts}}))

    @staticmethod
    def _prepare(daemon):
        host = daemon.host
        host.run("ln", "-s", daemon.run_dir, "/run/cplb")
        python = shlex.join(host.namespace.command(["/usr/bin/python3"]))
        script = f'#!/bin/sh\nPATH={daemon.binary.parent}:$PATH exec {python} "$@"\n'
        return {"ansible_connection": "local", "ansible_become": False,
                "ansible_python_interpreter": str(host.write("python", script, 0o755)),
                "lab_binary": str(daemon.binary), "lab_spec": str(daemon.spec_path)}

    def run(self, spec, binary=None):
        """The exit code, the output, and how many tasks made a change on each host that it met."""
        (self.directory / "cplb.yaml").write_text(json.dumps(spec))
        install(self.directory / "cplb", binary or cplb_binary().read_bytes())
        paths = {"binary_path": "{{ lab_binary }}", "spec_path": "{{ lab_spec }}"}
        result = run_locally(
            ["ansible-playbook", "-i", str(self.directory / "hosts.json"), "-e", json.dumps(paths),
             str(self.directory / "site.yaml")], "",
            {"ANSIBLE_HOME": str(self.directory), "ANSIBLE_REMOTE_TMP": str(self.directory),
             "ANSIBLE_PIPELINING": "true", "LC_ALL": "C.UTF-8"}, 300)
        output = result.stdout + result.stderr
        print(output)
        recap = (line.split() for line in result.stdout.partition("PLAY RECAP")[2].splitlines())
        changes = {words[0]: int(words[3].removeprefix("changed=")) for words in recap
                   if len(words) > 3}
        return result.returncode, output, changes


def spec_with(**instance):
    return make_spec(quick=False, instance={"authPass": "new-pass", **instance})


def start(lab, binary):
    cluster = Cluster({host: add_daemon(lab, host, binary, spec_with(authPass="old-pass"),
                                        start=False) for host in lab.controllers},
                      {host: Server(host) for host in lab.controllers})
    cluster.start()
    return cluster, cluster.settle(), Ansible(lab, cluster)


def files(cluster):
    return [(daemon.spec_path.read_text(), daemon.binary.read_bytes())
            for daemon in cluster.daemons.values()]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_password_goes_through_and_a_slip_stops_at_the_first_node(lab):
    cluster, holder, ansible = start(lab, cplb_binary())
    before, silent = moves(cluster), Stream(lab.client)

    with Traffic(lab.client) as traffic:
        code, _, changes = ansible.run(spec_with())
        assert (code, changes) == (0, {"c1": 2, "c2": 2, "c3": 2})
        statuses = [daemon.status() for daemon in cluster.daemons.values()]
        assert all(status["ready"] and not status["waiting"] for status in statuses)
        assert all("new-pass" in spec for spec, _ in files(cluster))

        code, _, changes = ansible.run(spec_with())
        assert (code, changes) == (0, {"c1": 0, "c2": 0, "c3": 0})

        working = files(cluster)
        for spec, binary, cause in ((spec_with(interface="eht0"), None, "eht0"),
                                    (spec_with(interfase="eth0"), None, "--strict allows no"),
                                    (spec_with(), b"#!/bin/sh\nexit 7\n", '"rc": 7')):
            code, output, changes = ansible.run(spec, binary)
            assert code != 0 and cause in output and list(changes) == ["c1"]
            assert files(cluster) == working
            cluster.daemons[lab.c1].cli("wait", "--peers")
        traffic.wait_for_progress()
    assert not traffic.failed and not traffic.broken and silent.works()
    assert moves(cluster) == before and cluster.holders() == [holder]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_released_build_gets_a_new_binary_and_password_in_one_run(lab, old):  # noqa: F811
    cluster, holder, ansible = start(lab, old)
    before = moves(cluster)

    with Traffic(lab.client) as traffic:
        code, _, changes = ansible.run(spec_with())
        assert (code, changes) == (0, {"c1": 4, "c2": 4, "c3": 4})
        traffic.wait_for_progress()
    assert not traffic.failed and not traffic.broken
    assert moves(cluster) == before and cluster.holders() == [holder]
    assert all(running_file(daemon) == daemon.binary.stat().st_ino
               for daemon in cluster.daemons.values())
