"""A cluster's life under kubeadm: three controllers and a worker, which know only the VIP."""

import time

import pytest

from inttest.harness import API_PORT, VIP, endpoint, holds_for
from inttest.harness.daemon import leftovers
from inttest.kubeadm import disk
from inttest.kubeadm.clients import Requests, Session
from inttest.kubeadm.cluster import API_SERVICE, DILATION, KubeadmCluster, eventually, in_parallel
from inttest.kubeadm.installation import Package, StaticPod, manual

pytestmark = [pytest.mark.vm, pytest.mark.kubeadm, pytest.mark.timeout(2 * 3600)]

LABELS = {"app": "shell"}
SHELLS = {
    "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "shell"},
    "spec": {"selector": {"matchLabels": LABELS}, "template": {
        "metadata": {"labels": LABELS},
        "spec": {"tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0,
                 "containers": [{"name": "shell", "image": disk.BUSYBOX}]}}}}


def status(machine):
    return machine.run("cplb status --json").json()


def count_woken(machine):
    return status(machine)["channel"]["flows"]["woken"]


class Scenario:
    """Its steps run in the order of STEPS, each on what the last has left."""

    STEPS = ("init", "join", "run_pods", "upgrade_cplb", "renew_and_restart", "replace_the_holder",
             "cut_the_holders_power")

    def __init__(self, lab, installation, proxy_mode):
        self.cluster = KubeadmCluster(lab)
        self.cplb = installation(self.cluster)
        self.proxy_mode = proxy_mode
        self.ready_since = {}

    def wait_for_nodes(self):
        """Notes since when each has been Ready, which must never change."""
        def all_ready():
            nodes = self.cluster.readiness()
            return all(nodes.get(node.name, "?")[0] == "True"
                       for node in self.cluster.nodes) and nodes
        self.ready_since = eventually(all_ready, "every node to be Ready") | self.ready_since

    def assert_none_was_not_ready(self):
        nodes = self.cluster.readiness()
        for node in self.cluster.nodes:
            assert nodes[node.name] == self.ready_since[node.name], node

    def wait_for_cplb(self):
        """Each has learnt of every API server from Kubernetes, and has nothing to complain of."""
        expected = {endpoint(machine.address): "up" for machine in self.cluster.controllers}

        def fault(machine):
            seen = status(machine)
            backends = {each["address"]: each["state"] for each in seen["backends"]}
            if (backends, seen["routes"]["source"], seen["verdict"], seen["ready"],
                    seen["spread"]["active"]) != (expected, "discovery", "healthy", True, True):
                raise OSError(f"{machine.run('cplb status').stdout}")

        for machine in self.cluster.controllers:
            eventually(lambda: not fault(machine), f"cplb on {machine}")

    def assert_nobody_took_the_vip(self, *dead):
        for node in self.cluster.get("nodes")["items"]:
            machine, = [each for each in (*self.cluster.nodes, *dead)
                        if each.name == node["metadata"]["name"]]
            assert [each["address"] for each in node["status"]["addresses"]
                    if each["type"] == "InternalIP"] == [machine.address]
        assert {(*member["peerURLs"], *member["clientURLs"])
                for member in self.cluster.etcd_members()} == {
            (f"https://{machine.address}:2380", f"https://{machine.address}:2379")
            for machine in (*self.cluster.controllers, *dead)}

    def pod_on(self, machine):
        def running():
            return self.cluster.get("pods", "-l", "app=shell", "--field-selector",
                                    f"spec.nodeName={machine.name},status.phase=Running")["items"]
        return eventually(running, f"a pod on {machine}")[0]["metadata"]["name"]

    def assert_pods_reach_the_api(self):
        """Busybox speaks no TLS, but an API server's complaint about that will do."""
        for machine in self.cluster.nodes:
            for address, port in (VIP, API_PORT), (API_SERVICE, 443):
                script = rf"echo -ne 'GET / HTTP/1.0\r\n\r\n' | busybox nc -w 30 {address} {port}"
                answer = self.cluster.kubectl("exec", self.pod_on(machine), "--", "busybox", "sh",
                                              "-c", script).stdout
                assert "HTTP request to an HTTPS server" in answer, f"{machine} to {address}"

    def session_through(self, machine, pod):
        """Spread sends it to that controller while the other API servers are drained."""
        others = [endpoint(each.address) for each in self.cluster.controllers
                  if each is not machine]
        for backend in others:
            machine.run(f"cplb drain --cluster {backend}")
        session = Session(self.cluster, pod)
        session.assert_alive()
        for backend in others:
            machine.run(f"cplb undrain --cluster {backend}")
        self.wait_for_cplb()
        served = machine.run("cplb connections --json").json()
        assert sum(each["client"].startswith(f"{self.cluster.lab.client.address}:")
                   for each in served) >= len(session.processes)
        return session

    def upgrade(self, machine):
        self.cplb.upgrade(machine)
        self.wait_for_cplb()

    def init(self):
        first, *others = self.cluster.controllers
        self.cplb.install(first)
        if isinstance(self.cplb, Package):
            # The worst case: the installer looks for its address on the holder.
            assert self.cluster.holder() is first
        in_parallel(self.cplb.install, others)
        self.cluster.init(first, manual("sudo kubeadm init"))
        self.cluster.set_proxy_mode(self.proxy_mode)

    def join(self):
        with Requests(self.cluster) as requests:
            for machine in self.cluster.nodes[1:]:
                self.cluster.join(machine)
            self.wait_for_nodes()
            self.wait_for_cplb()
        assert not requests.failed
        self.assert_nobody_took_the_vip()
        for machine in self.cluster.controllers:
            assert machine.run("cplb doctor --json").json()["findings"] == []

    def run_pods(self):
        self.cluster.apply(SHELLS)
        for machine in self.cluster.nodes:
            eventually(lambda: self.cluster.proxy_has_rules(machine, self.proxy_mode), "kube-proxy")
        self.assert_pods_reach_the_api()

    def upgrade_cplb(self):
        holder = self.cluster.holder()
        backups = [machine for machine in self.cluster.controllers if machine is not holder]
        with Requests(self.cluster) as requests, \
                self.session_through(holder, self.pod_on(self.cluster.worker)) as session:
            for machine in backups:
                self.upgrade(machine)
            if self.cplb.keeps_connections:
                self.upgrade(holder)
                assert self.cluster.holder() is holder
            holder.run("cplb handover")
            assert self.cluster.holder() is not holder
            session.assert_alive()
            if not self.cplb.keeps_connections:
                self.upgrade(holder)
                session.wait_for_end()
        assert not requests.failed
        self.assert_nobody_took_the_vip()

    def renew_and_restart(self):
        with Requests(self.cluster) as requests:
            for machine in self.cluster.controllers:
                before = self.cluster.served_certificate(machine)
                loaded = self.cplb.log(machine).count("using the credentials in")
                self.cplb.follow(machine, "sudo kubeadm certs renew")
                self.cluster.restart_api_server(machine)
                self.wait_for_cplb()
                assert self.cluster.served_certificate(machine) != before
                assert self.cplb.log(machine).count("using the credentials in") > loaded
        assert not requests.failed
        self.cluster.fetch_kubeconfig(self.cluster.controllers[0])

    def replace_the_holder(self):
        old = self.cluster.holder()
        with Requests(self.cluster) as requests:
            self.cplb.remove_controller(old)
            assert not leftovers(old)
            self.cluster.save_logs(old)
            old.power_cut()

            new, = self.cluster.boot("c4")
            self.cplb.install(new)
            self.cluster.join(new)
            self.cluster.controllers.append(new)
            self.wait_for_nodes()
            self.wait_for_cplb()
        assert not requests.failed
        self.assert_nobody_took_the_vip()

    def cut_the_holders_power(self):
        dead = self.cluster.holder()
        pod = self.pod_on(self.cluster.worker)
        silent = self.session_through(dead, pod)
        spared = self.session_through(
            next(each for each in self.cluster.controllers if each is not dead), pod)
        self.cluster.save_logs(dead)
        self.cluster.controllers.remove(dead)
        woken = {machine: count_woken(machine) for machine in self.cluster.controllers}
        with Requests(self.cluster) as requests, silent, spared:
            dead.power_cut()
            requests.wait_for_progress()
            silent.wait_for_end()
            spared.assert_alive()
        heir = self.cluster.holder()
        assert count_woken(heir) >= woken[heir] + len(silent.processes)
        assert len(requests.failed) <= 1, "only the one that was under way may fail"
        eventually(lambda: self.cluster.readiness()[dead.name][0] != "True",
                   f"Kubernetes to miss {dead}")
        # A kubelet that lost its connection may have renewed its lease 10 s after the dead one.
        holds_for(lambda: self.assert_none_was_not_ready() is None, 15 * DILATION)
        with Session(self.cluster, pod):
            self.assert_pods_reach_the_api()
        self.assert_nobody_took_the_vip(dead)


@pytest.mark.parametrize("installation, proxy_mode",
                         [(Package, "iptables"), (StaticPod, "nftables")],
                         ids=["package", "static_pod"])
def test_a_clusters_life(lab, installation, proxy_mode):
    scenario = Scenario(lab, installation, proxy_mode)
    try:
        for step in Scenario.STEPS:
            start = time.monotonic()
            getattr(scenario, step)()
            if scenario.ready_since:
                scenario.assert_none_was_not_ready()
            print(f"{step}: passed in {time.monotonic() - start:.0f} s", flush=True)
    finally:
        in_parallel(scenario.cluster.save_logs, scenario.cluster.nodes)
