"""Real API servers restart, join and leave under a loop of kubectl calls."""

from inttest.controlplane import ControlPlane, KubectlLoop
from inttest.harness import VIP, Daemon, Lab, make_spec, wait_until

from .output import heading, say

SHUTDOWN_DELAY = "--shutdown-delay-duration=5s"
# A server that lists itself does so within 10 s, and the entry of one that has gone lasts 25 s.
DISCOVERY_TIMEOUT = 90


class Narrator:
    """Tells what the holder has seen since it last spoke."""

    def __init__(self, plane: ControlPlane, daemon: Daemon) -> None:
        self._plane = plane
        self._daemon = daemon
        self._told = daemon.status()["time"]

    def wait_for_backends(self) -> None:
        running = {server.endpoint: "up" for server in self._plane.servers.values()
                   if server.process.poll() is None}
        wait_until(lambda: self._daemon.backends() == running, f"the backends to be {running}",
                   DISCOVERY_TIMEOUT)

    def tell(self, loop: KubectlLoop) -> None:
        self.wait_for_backends()
        loop.wait_for_progress()
        status = self._daemon.status()
        for entry in sorted(status["transitions"], key=lambda entry: int(entry["time"])):
            if entry["time"] > self._told:
                say("{subject}: {from} -> {to}: {cause}".format_map(entry))
        self._told = status["time"]
        say(f"kubectl: {loop.calls} calls so far, {len(loop.failures)} failed")


def show(lab: Lab) -> None:
    heading("Three real API servers start on one etcd, with anonymous authentication off")
    plane = ControlPlane(lab, [SHUTDOWN_DELAY]).start(*lab.controllers)

    heading("cplb starts on each controller. Its spec lists no backend")
    spec = make_spec(quick=False, backends=None, discovery={"kubeconfig": str(plane.kubeconfig())})
    cluster = lab.cluster(spec, servers=False)
    daemon = cluster.daemons[cluster.settle()]
    Narrator(plane, daemon).wait_for_backends()
    say(f"{daemon.host} holds {VIP}, and has discovered {', '.join(sorted(daemon.backends()))}")

    narrator = Narrator(plane, daemon)
    with KubectlLoop(plane, lab.client) as loop:
        for host in lab.controllers:
            heading(f"The API server on {host} restarts, while kubectl calls the VIP in a loop")
            plane.servers[host].restart()
            narrator.tell(loop)

        heading("A fourth server joins")
        plane.start(lab.host("c4", 14))
        narrator.tell(loop)

        heading("The server on c1 leaves")
        plane.servers[lab.c1].stop()
        narrator.tell(loop)

    heading(f"`cplb status` on {daemon.host}")
    say(daemon.cli("status").stdout)
    assert not loop.failures, f"kubectl failed: {loop.failures[0]}"
