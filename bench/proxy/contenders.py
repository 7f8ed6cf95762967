"""The proxies that are compared, and the settings from which each peer's best is chosen."""

import resource
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inttest.harness import Host
from inttest.harness.host import Word

DESCRIPTORS = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
# Each takes two descriptors, and a port from the range of a single client.
MOST_CONNECTIONS = min(DESCRIPTORS * 19 // 40, 20000)


@dataclass(frozen=True)
class Task:
    """What a contender is started to do."""

    host: Host
    address: str
    port: int
    backends: Sequence[str]
    workers: int


class Contender(ABC):
    name: str
    workers: int = 0  # if not as many as the measure gives everyone

    @abstractmethod
    def command(self, task: Task) -> list[Word]:
        """Writes its configuration, and returns what runs it in the foreground."""


class Cplb(Contender):
    def __init__(self, name: str, binary: Path, prefix: Sequence[str] = ()) -> None:
        self.name = name
        self.binary = binary
        self.prefix = prefix

    def command(self, task: Task) -> list[Word]:
        directory = task.host.directory / f"cplb-{task.port}"
        # Without capabilities, the limits on pipes hold for it as for any user.
        return [*self.prefix,
                "setpriv", "--bounding-set=-all", "--inh-caps=-all", self.binary, "proxy",
                "--listen", f"{task.address}:{task.port}",
                *(f"--backend={backend}" for backend in task.backends),
                "--workers", task.workers, "--health", "none", "--run-dir", directory,
                "--state-dir", directory]


class Peer(Contender):
    """A proxy that has settings to choose from."""

    @abstractmethod
    def setting(self) -> str: ...


@dataclass
class HAProxy(Peer):
    option: str = ""
    buffer_kib: int = 16
    workers: int = 0
    name: str = "HAProxy"

    def setting(self) -> str:
        return ", ".join([*[f"`nbthread {self.workers}`"] * bool(self.workers),
                          f"`{self.option}`" if self.option else "no splicing",
                          f"{self.buffer_kib} KiB"])

    def command(self, task: Task) -> list[Word]:
        check = " check" * (len(task.backends) > 1)
        servers = "".join(f"    server s{number} {backend}{check}\n"
                          for number, backend in enumerate(task.backends))
        return ["haproxy", "-db", "-f", task.host.write(f"haproxy-{task.port}.cfg", f"""
global
    nbthread {task.workers}
    maxconn {MOST_CONNECTIONS + 100}
    maxpipes 64
    tune.bufsize {self.buffer_kib << 10}
    tune.maxaccept -1
    tune.pipesize 1048576
defaults
    mode tcp
    {self.option and "option " + self.option}
    option tcp-smart-accept
    option tcp-smart-connect
    timeout connect 10s
    timeout client 1h
    timeout server 1h
listen api
    bind {task.address}:{task.port}
    balance roundrobin
{servers}""")]


def nginx_command(host: Host, name: str, workers: int, body: str, modules: str = "") -> list[Word]:
    return ["nginx", "-e", "stderr", "-c", host.write(f"{name}.conf", f"""
{modules}
daemon off;
master_process {"on" if workers > 1 else "off"};
user root;
pid {host.directory}/{name}.pid;
worker_processes {workers};
events {{
    multi_accept on;
    worker_connections {2 * MOST_CONNECTIONS + 200};
}}
{body}
""")]


@dataclass
class Nginx(Peer):
    buffer_kib: int = 16
    workers: int = 0
    name: str = "nginx"

    def setting(self) -> str:
        return ", ".join([*[f"`worker_processes {self.workers}`"] * bool(self.workers),
                          f"{self.buffer_kib} KiB"])

    def command(self, task: Task) -> list[Word]:
        servers = "".join(f"server {backend};" for backend in task.backends)
        return nginx_command(task.host, f"nginx-{task.port}", task.workers, f"""
stream {{
    upstream api {{ {servers} }}
    server {{
        listen {task.address}:{task.port} backlog=65535 reuseport;
        proxy_pass api;
        proxy_buffer_size {self.buffer_kib}k;
        proxy_timeout 1h;
    }}
}}""", "load_module /usr/lib/nginx/modules/ngx_stream_module.so;")


def candidates(workers: Sequence[int]) -> list[list[Peer]]:
    """Each peer in every setting that is tried."""
    return [[HAProxy(option, kib, count) for count in workers for kib in (16, 256)
             for option in ("", "splice-auto", "splice-response")],
            [Nginx(kib, count) for count in workers for kib in (16, 64, 256, 1024)]]


class Dnat(Contender):
    """No process relays, so it has no CPU time of its own. It is the ceiling for rates."""

    name = "DNAT"

    def command(self, task: Task) -> list[Word]:
        table = f"table ip dnat{task.port}"
        rules = task.host.write(f"dnat-{task.port}.nft", f"""
{table} {{
    chain arriving {{
        type nat hook prerouting priority dstnat
        tcp dport {task.port} dnat to {task.backends[0]}
    }}
    chain leaving {{
        type nat hook postrouting priority srcnat
        ct status dnat masquerade
    }}
}}""")
        return ["nft", "-f", rules]
