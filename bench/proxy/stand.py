"""The test stand: a client, a proxy and a backend, each in a namespace, on two cores."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TypeVar

from inttest.harness import Lab, NamespaceHost, Process, endpoint, http_get, wait_until

from . import usage
from .contenders import Contender, Dnat, Task, nginx_command

T = TypeVar("T")

CORES = sorted(os.sched_getaffinity(0))
WEB_PORT, STATUS_PORT = 8080, 8081
ANSWER_SIZE = 1024
LARGE_ANSWER_SIZE = 128 << 10
DOWNLOAD_SIZE = 1 << 30


@dataclass
class WebStatus:
    connections: int
    requests: int  # but for those that asked for this


@dataclass
class Running:
    """A contender that listens."""

    name: str
    address: str
    port: int
    process: Process | None

    @cached_property
    def pids(self) -> list[int]:
        return usage.family(self.process.pid) if self.process else []

    def cpu_seconds(self) -> float:
        return usage.cpu_seconds(self.pids)

    def url(self, path: str = "/") -> str:
        return f"http://{self.address}:{self.port}{path}"


def rotated(items: list[T], steps: int) -> list[T]:
    first = steps % len(items)
    return items[first:] + items[:first]


def listens(host: NamespaceHost, port: int) -> bool:
    return bool(host.run("ss", "-Hltn", f"sport = {port}").stdout)


class Stand:
    """Whatever it starts runs on the load's core, except for the proxies."""

    def __init__(self, lab: Lab, contenders: Sequence[Contender], most_rounds: int) -> None:
        if len(CORES) < 2:
            raise SystemExit("the benchmark needs two cores")
        self.lab = lab
        self.contenders = contenders
        self.most_rounds = most_rounds
        self.load_core, self.proxy_core = CORES[0], CORES[-1]
        self.second_proxy_core = CORES[-2]  # with just two, it is the load's
        os.sched_setaffinity(0, {self.load_core})
        self._ports = count(7000)
        self._status_requests = 0

        self.client = lab.client
        self.proxy = lab.host("proxy", 41)
        self.backend = lab.host("backend", 15)
        # The others must not pay for conntrack, which NAT turns on for its whole namespace.
        self.router = lab.host("router", 42)
        self.router.sysctl("net.ipv4.ip_forward", 1)
        for host in (self.client, self.proxy, self.backend):
            # Thousands of connections a second from one address would use up its ports.
            host.sysctl("net.ipv4.ip_local_port_range", "10000 65000")
            host.sysctl("net.ipv4.tcp_max_tw_buckets", 0)
        self.web = self._start_web_server()

    def _start_web_server(self) -> str:
        download = self.backend.write("download", b"", 0o644)
        self.backend.write("large", bytes(LARGE_ANSWER_SIZE), 0o644)
        os.truncate(download, DOWNLOAD_SIZE)
        temporary = "".join(f"{kind}_temp_path {self.backend.directory};"
                            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        self.backend.spawn(*nginx_command(self.backend, "web", 1, f"""
http {{
    {temporary}
    access_log off;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
    client_header_timeout 1h;
    server {{
        listen {WEB_PORT} backlog=65535;
        location / {{ return 200 "{"x" * ANSWER_SIZE}"; }}
        location /large {{ root {self.backend.directory}; output_buffers 1 16k; }}
        location /download {{ root {self.backend.directory}; sendfile on; }}
    }}
    server {{
        listen {STATUS_PORT};
        stub_status;
    }}
}}"""))
        wait_until(lambda: listens(self.backend, WEB_PORT), "the web server")
        return endpoint(self.backend.address, WEB_PORT)

    def web_status(self) -> WebStatus:
        _, page = http_get(self.backend, self.backend.address, STATUS_PORT)
        connections, _, _, requests, *_ = map(int, re.findall(r"\d+", page))
        self._status_requests += 1
        return WebStatus(connections, requests - self._status_requests)

    def wait_until_quiet(self) -> None:
        """Until the connections of the last load have gone."""
        wait_until(lambda: self.web_status().connections < 10, "the backend to be idle")

    @contextmanager
    def run(self, contender: Contender, backend: str = "", workers: int = 1) -> Iterator[Running]:
        port = next(self._ports)
        if isinstance(contender, Dnat):
            self.router.run(*contender.command(Task(self.router, port, backend or self.web)))
            yield Running(contender.name, self.router.address, port, None)
            self.router.run("nft flush ruleset")
            return

        cores = [self.proxy_core, self.second_proxy_core][:workers]
        command = contender.command(Task(self.proxy, port, backend or self.web, workers))
        process = self.proxy.spawn("taskset", "-c", ",".join(map(str, cores)), *command)

        def is_up() -> bool:
            assert process.poll() is None, f"{contender.name} has exited:\n{process.log()}"
            return listens(self.proxy, port)
        wait_until(is_up, f"{contender.name} to listen")
        try:
            yield Running(contender.name, self.proxy.address, port, process)
        finally:
            if len(usage.family(process.pid)) > 1:
                process.stop()  # a master has to take its workers along
            else:
                process.kill()

    @property
    def proxies(self) -> list[Contender]:
        """Those that are processes."""
        return [contender for contender in self.contenders if not isinstance(contender, Dnat)]

    def rounds(self, wanted: int) -> range:
        return range(min(wanted, self.most_rounds))

    def turns(self, rounds: int, backend: str = "", *, workers: int = 1,
              contenders: Sequence[Contender] = ()) -> Iterator[Running]:
        """Each contender once a round, in an order that rotates, so that drift hits all alike."""
        with ExitStack() as stack:
            contenders = contenders or self.proxies
            running = [stack.enter_context(self.run(contender, backend, workers))
                       for contender in contenders]
            for number in self.rounds(rounds):
                yield from rotated(running, number)
