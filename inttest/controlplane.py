"""A real control plane in a lab: one etcd, and a kube-apiserver on any host.

    plane = ControlPlane(lab).start(*lab.controllers)
    spec = make_spec(backends=None, discovery={"kubeconfig": str(plane.kubeconfig())})
    plane.kubectl(lab.client, "get", "namespaces")          # through the VIP
    plane.servers[lab.c1].restart()

Anonymous authentication is off, as k0s has it. etcd has a host of its own, so any controller may
lose power. No controller manager runs: a pod would need its service account made first.
"""

import http.client
import json
import signal
import ssl
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from inttest.harness import (API_PORT, VIP, VIP6, Host, Lab, NamespaceHost, Process, Result,
                             cache_directory, endpoint, plan, wait_until)
from inttest.pki import Authority

ETCD_NUMBER = 30
SERVER_NUMBERS = range(11, 20)  # the hosts that the serving certificate covers
LOCAL = endpoint("127.0.0.1")
THROUGH_VIP = endpoint(VIP)
START_TIMEOUT = 180

LEAN_FLAGS = (
    "--profiling=false",
    "--enable-admission-plugins=NodeRestriction",
    "--disable-admission-plugins=ValidatingAdmissionPolicy,MutatingAdmissionPolicy",
    # Open watches would otherwise hold up a stopping server for a minute.
    "--shutdown-watch-termination-grace-period=1s",
)
LEAN_ENVIRONMENT = {"GOGC": "200"}


def program(name: str) -> Path:
    path = cache_directory() / "kubernetes" / "bin" / name
    assert path.exists(), f"{path} is missing; `./dev test` installs it"
    return path


class ApiServer:
    """It can be started again after it has ended. `flags` count from the next start."""

    process: Process

    def __init__(self, plane: "ControlPlane", host: Host, flags: Sequence[str]) -> None:
        self.plane = plane
        self.host = host
        self.flags = list(flags)
        self.endpoint = endpoint(host.address)

    def start(self, wait: bool = True) -> "ApiServer":
        files = self.plane.directory
        self.process = self.host.spawn(
            program("kube-apiserver"), f"--etcd-servers={self.plane.etcd_url}",
            f"--advertise-address={self.host.address}", f"--secure-port={API_PORT}",
            f"--tls-cert-file={files}/serving.pem", f"--tls-private-key-file={files}/serving.key",
            f"--client-ca-file={files}/ca.pem", "--anonymous-auth=false",
            "--authorization-mode=Node,RBAC", "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={files}/serving.pem",
            f"--service-account-signing-key-file={files}/serving.key",
            f"--token-auth-file={files}/tokens.csv", *LEAN_FLAGS, *self.flags,
            env=LEAN_ENVIRONMENT)
        if wait:
            self.wait_until_ready()
        return self

    def is_ready(self) -> bool:
        assert self.process.poll() is None, f"kube-apiserver exited:\n{self.process.log()[-3000:]}"
        return self.plane.request(self.host, LOCAL, "/readyz")[0] == 200

    def wait_until_ready(self) -> None:
        wait_until(self.is_ready, f"kube-apiserver on {self.host}", START_TIMEOUT)

    def stop(self) -> None:
        """Gracefully: it leaves the endpoints, and honours --shutdown-delay-duration."""
        self.process.stop(timeout=120)

    def restart(self) -> None:
        self.stop()
        self.start()

    def kill(self) -> None:
        self.process.kill()

    def freeze(self) -> None:
        self.process.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.signal(signal.SIGCONT)


class ControlPlane:
    """For hosts that share this machine's files. It ends with the lab."""

    ADMIN_TOKEN = "lab-admin-token"

    def __init__(self, lab: Lab, flags: Sequence[str] = ()) -> None:
        self.flags = flags
        self.servers: dict[Host, ApiServer] = {}
        self.etcd_host = lab.host("etcd", ETCD_NUMBER)
        self.etcd_url = f"http://{self.etcd_host.address}:2379"
        self.directory = self.etcd_host.directory
        self._kubeconfigs: dict[str, Path] = {}
        self.etcd = self.etcd_host.spawn(
            program("etcd"), "--data-dir=/run/etcd", "--unsafe-no-fsync", "--log-level=warn",
            f"--listen-client-urls={self.etcd_url}", f"--advertise-client-urls={self.etcd_url}")

        self.authority = Authority()
        self.admin = self.authority.issue("/O=system:masters/CN=admin").user
        serving = self.authority.issue("/CN=kube-apiserver", [
            "kubernetes", "kubernetes.default.svc", "localhost", "127.0.0.1", "::1", VIP, VIP6,
            *map(plan.ipv4, SERVER_NUMBERS), *map(plan.ipv6, SERVER_NUMBERS)])
        for name, text in {
            "ca.pem": self.authority.certificate,
            "serving.pem": serving.certificate,
            "serving.key": serving.key,
            "tokens.csv": f"{self.ADMIN_TOKEN},admin,admin,system:masters\n",
        }.items():
            self.etcd_host.write(name, text)

    def start(self, *hosts: Host, flags: Sequence[str] = ()) -> "ControlPlane":
        """Adds a server on each host, and waits until they are ready."""
        for host in hosts:
            self.servers[host] = ApiServer(self, host, [*self.flags, *flags]).start(wait=False)
        for host in hosts:
            self.servers[host].wait_until_ready()
        return self

    def kubeconfig(self, server: str = LOCAL, user: dict[str, str] | None = None) -> Path:
        """A file for `server`, a host and port. The user is the admin unless given."""
        text = json.dumps(self.authority.kubeconfig(server, user or self.admin))
        if text not in self._kubeconfigs:
            name = f"kubeconfig-{len(self._kubeconfigs)}"
            self._kubeconfigs[text] = self.etcd_host.write(name, text, 0o644)
        return self._kubeconfigs[text]

    def kubectl_command(self, *words: str, server: str = THROUGH_VIP,
                        user: dict[str, str] | None = None) -> list[str]:
        """For Host.spawn."""
        return [str(program("kubectl")), f"--kubeconfig={self.kubeconfig(server, user)}",
                f"--cache-dir={self.directory}/cache", *words]

    def kubectl(self, host: Host, *words: str, server: str = THROUGH_VIP,
                user: dict[str, str] | None = None, stdin: str = "", check: bool = True) -> Result:
        return host.run(*self.kubectl_command(*words, server=server, user=user), stdin=stdin,
                        check=check)

    def administer(self, *words: str, stdin: str = "") -> Result:
        """kubectl as the admin, straight to a running server."""
        host = next(host for host, server in self.servers.items() if server.process.poll() is None)
        return self.kubectl(host, *words, server=LOCAL, stdin=stdin)

    def service_account(self, name: str, namespace: str = "default") -> dict[str, str]:
        """Makes one, with no rights, and returns it as a kubeconfig's user: {"token": ...}."""
        self.administer("create", "serviceaccount", name, "-n", namespace)
        return {"token": self.administer("create", "token", name, "-n", namespace).stdout.strip()}

    def request(self, host: Host, server: str, path: str,
                token: str = ADMIN_TOKEN) -> tuple[int, bytes]:
        """One GET on a connection of its own, far cheaper than kubectl: the status and body."""
        assert isinstance(host, NamespaceHost)
        address, _, port = server.rpartition(":")
        context = ssl.create_default_context(cadata=self.authority.certificate)
        connection = http.client.HTTPConnection(server)
        connection.sock = context.wrap_socket(host.connect(address.strip("[]"), int(port)),
                                              server_hostname="kubernetes")
        with closing(connection):
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            return response.status, response.read()


class KubectlLoop:
    """Calls kubectl again and again while the `with` block runs, and keeps what failed."""

    def __init__(self, plane: ControlPlane, host: Host, server: str = THROUGH_VIP,
                 pause: float = 0.2) -> None:
        self.calls = 0
        self.failures: list[str] = []
        self._host = host
        self._pause = pause
        self._command = plane.kubectl_command("get", "--raw=/api/v1/namespaces/default",
                                              server=server)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def _run(self) -> None:
        while not self._done.wait(self._pause):
            try:
                self._host.run(*self._command)
            except OSError as error:
                self.failures.append(str(error))
            self.calls += 1

    def wait_for_progress(self, calls: int = 3) -> None:
        goal = self.calls + calls
        wait_until(lambda: self.calls >= goal, "further kubectl calls", 120)

    def __enter__(self) -> "KubectlLoop":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
