"""The two ways to run cplb under kubeadm, each by the commands of docs/setup.md."""

import re
from abc import ABC, abstractmethod
from pathlib import Path

from inttest.harness import ROOT, Machine, packages

from .cluster import KubeadmCluster, eventually

SPEC = "/etc/cplb/cplb.yaml"
MANIFEST = "/etc/kubernetes/manifests/cplb.yaml"
UPGRADED = "upgraded to the binary at /usr/bin/cplb"
EXAMPLE_ADDRESS = "192.0.2.13"


def manual(start: str) -> str:
    """The one command of the set-up page that starts so."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/setup.md").read_text(), re.M | re.S)
    command, = {line.split(" # ")[0].strip() for line in "".join(blocks).splitlines()
                if line.startswith(start)}
    return str(command)


class Installation(ABC):
    keeps_connections: bool  # through an upgrade

    def __init__(self, cluster: KubeadmCluster, files: list[Path]) -> None:
        self.cluster = cluster
        self._files = files
        self._spec = ""

    def follow(self, machine: Machine, *starts: str) -> str:
        return self.cluster.shell(machine, "\n".join(map(manual, starts)))

    def copy_files(self, machine: Machine) -> None:
        machine.run("cp", *map(machine.visible, self._files), "/root")

    def configure(self, machine: Machine) -> None:
        """The first controller writes the spec, and the others get a copy."""
        if self._spec:
            machine.write(SPEC, self._spec)
        else:
            self.follow(machine, "cplb init")
            self._spec = machine.read(SPEC)

    @abstractmethod
    def install(self, machine: Machine) -> None: ...

    @abstractmethod
    def upgrade(self, machine: Machine) -> None: ...

    @abstractmethod
    def log(self, machine: Machine) -> str: ...

    @abstractmethod
    def stop(self, machine: Machine) -> None: ...

    def remove_controller(self, machine: Machine) -> None:
        self.follow(machine, "sudo cplb maintenance on")
        self.stop(machine)
        self.cluster.controllers.remove(machine)
        self.follow(machine, "sudo kubeadm reset")
        undrain = manual("sudo cplb undrain").replace(EXAMPLE_ADDRESS, machine.address)
        self.cluster.shell(self.cluster.controllers[0], undrain)
        self.cluster.kubectl("delete", "node", machine.name)


class Package(Installation):
    keeps_connections = True

    def __init__(self, cluster: KubeadmCluster) -> None:
        super().__init__(cluster, [packages.deb()])

    def install(self, machine: Machine) -> None:
        self.copy_files(machine)
        self.follow(machine, "sudo apt install")
        self.configure(machine)
        self.follow(machine, "sudo systemctl enable")

    def upgrade(self, machine: Machine) -> None:
        before = self.log(machine).count(UPGRADED)
        self.cluster.shell(machine, f"{manual('sudo apt install')} --reinstall")
        eventually(lambda: self.log(machine).count(UPGRADED) > before, "the new binary to run")

    def log(self, machine: Machine) -> str:
        return machine.run("journalctl -u cplb").stdout

    def stop(self, machine: Machine) -> None:
        self.follow(machine, "sudo systemctl disable")


class StaticPod(Installation):
    keeps_connections = False

    def __init__(self, cluster: KubeadmCluster) -> None:
        build = packages.static()
        super().__init__(cluster, [build.image(), build.binary(),
                                   ROOT / "packaging/static-pod.yaml"])

    def install(self, machine: Machine) -> None:
        self.copy_files(machine)
        self.follow(machine, "sudo install cplb-", "sudo mkdir")
        self.configure(machine)
        self.follow(machine, "sudo ctr", "sudo install -D")

    def upgrade(self, machine: Machine) -> None:
        def started() -> int:
            return int(machine.run("cplb status --json").json()["startedAt"])

        before = started()
        manifest = machine.read(MANIFEST)
        image, = re.findall(r"image: (\S+)", manifest)
        machine.run("ctr", "-n", "k8s.io", "images", "tag", image, f"{image}-next")
        # Not machine.write(): kubelet would take its draft for a second pod.
        machine.run("tee", "/root/static-pod.yaml", stdin=manifest.replace(image, f"{image}-next"))
        self.follow(machine, "sudo install -D")
        eventually(lambda: started() != before, "the new pod")

    def log(self, machine: Machine) -> str:
        return self.cluster.shell(machine, "cat /var/log/pods/kube-system_cplb-*/cplb/*.log")

    def stop(self, machine: Machine) -> None:
        self.follow(machine, "sudo rm")
        eventually(lambda: machine.run("cplb status", check=False).returncode, "the pod to end")
