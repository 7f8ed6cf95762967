"""The test stand: a client, a proxy and a backend, each in a namespace, on two cores."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import TypeVar

from inttest.harness import Lab, NamespaceHost, Process, wait_until

from . import usage
from .contenders import Contender, Cplb, Dnat, Peer, Task
from .web import WebServer, listens

T = TypeVar("T")

CORES = sorted(os.sched_getaffinity(0))


@dataclass
class Plan:
    """What all measures of a run share."""

    builds: list[Cplb]  # ours first
    with_peers: bool
    most_rounds: int
    best_peers: dict[str, list[Peer]] = field(default_factory=dict)  # by load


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


def allow_churn(host: NamespaceHost) -> None:
    """Thousands of connections a second from one address would use up its ports."""
    host.sysctl("net.ipv4.ip_local_port_range", "10000 65000")
    host.sysctl("net.ipv4.tcp_max_tw_buckets", 0)


@contextmanager
def spawned(host: NamespaceHost, contender: Contender, task: Task,
            cores: Sequence[int]) -> Iterator[Running]:
    process = host.spawn("taskset", "-c", ",".join(map(str, cores)), *contender.command(task))

    def is_up() -> bool:
        assert process.poll() is None, f"{contender.name} has exited:\n{process.log()}"
        return listens(host, task.port)
    wait_until(is_up, f"{contender.name} to listen")
    try:
        yield Running(contender.name, task.address, task.port, process)
    finally:
        if len(usage.family(process.pid)) > 1:
            process.stop()  # a master has to take its workers along
        else:
            process.kill()


class Stand:
    """Whatever it starts runs on the load's core, except for the proxies."""

    def __init__(self, lab: Lab, plan: Plan) -> None:
        if len(CORES) < 2:
            raise SystemExit("the benchmark needs two cores")
        self.lab = lab
        self.plan = plan
        self.load_core, self.proxy_core = CORES[0], CORES[-1]
        self.second_proxy_core = CORES[-2]  # with just two, it is the load's
        os.sched_setaffinity(0, self._load_cores())
        self._ports = count(7000)

        self.client = lab.client
        self.proxy = lab.host("proxy", 41)
        self.backend = lab.host("backend", 15)
        # The others must not pay for conntrack, which NAT turns on for its whole namespace.
        self.router = lab.host("router", 42)
        self.router.sysctl("net.ipv4.ip_forward", 1)
        for host in (self.client, self.proxy, self.backend):
            allow_churn(host)
        self.web = WebServer(self.backend)

    def _load_cores(self) -> set[int]:
        return {self.load_core}

    def wait_until_quiet(self) -> None:
        """Until the connections of the last load have gone."""
        wait_until(lambda: self.web.status().connections < 10, "the backend to be idle")

    @contextmanager
    def run(self, contender: Contender, backend: str = "", workers: int = 1) -> Iterator[Running]:
        host = self.router if isinstance(contender, Dnat) else self.proxy
        task = Task(host, host.address, next(self._ports), [backend or self.web.endpoint],
                    workers)
        if isinstance(contender, Dnat):
            self.router.run(*contender.command(task))
            yield Running(contender.name, task.address, task.port, None)
            self.router.run("nft flush ruleset")
            return
        cores = [self.proxy_core, self.second_proxy_core][:workers]
        with spawned(self.proxy, contender, task, cores) as running:
            yield running

    def rounds(self, wanted: int) -> range:
        return range(min(wanted, self.plan.most_rounds))

    def turns(self, contenders: Sequence[Contender], rounds: int,
              backend: str = "") -> Iterator[Running]:
        """Each contender once a round, in an order that rotates, so that drift hits all alike."""
        with ExitStack() as stack:
            running = [stack.enter_context(self.run(each, backend)) for each in contenders]
            for number in self.rounds(rounds):
                yield from rotated(running, number)
