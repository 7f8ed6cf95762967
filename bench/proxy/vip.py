"""Throughput as users get it: `cplb run` behind its VIP, and every process on the same cores."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from inttest.harness import API_PORT, Daemon, Lab, make_spec, wait_until

from . import tuning
from .contenders import Contender, Cplb, Task
from .figures import Figure, Table
from .load import wrk_running
from .slices import compare
from .stand import Plan, Running, Stand, allow_churn, spawned
from .usage import received_bytes

CONNECTIONS = 48
ROUNDS = 9
PEERS_VIP = "192.0.2.120"
FIRST_HOST, FIRST_VIP = 60, 121  # the last bytes of the builds' addresses


class VipStand(Stand):
    """Each build holds a VIP on a host of its own, so that the peers do not pay for conntrack."""

    def __init__(self, lab: Lab, plan: Plan) -> None:
        super().__init__(lab, plan)
        self.proxy.run(f"ip address add {PEERS_VIP}/24 dev eth0")
        self._daemons = {build.name: self._daemon(build, number)
                         for number, build in enumerate(plan.builds)}

    def _load_cores(self) -> set[int]:
        return {self.load_core, self.proxy_core}

    def _daemon(self, build: Cplb, number: int) -> tuple[Daemon, str]:
        host = self.lab.host(f"holder{number}", FIRST_HOST + number)
        allow_churn(host)
        address = f"192.0.2.{FIRST_VIP + number}"
        spec = make_spec(address, instance={"virtualRouterID": 1 + number},
                         backends=[self.web.endpoint], health={"type": "tcp"})
        return self.lab.daemon(host, spec, start=False, binary=build.binary), address

    @contextmanager
    def run(self, contender: Contender, backend: str = "", workers: int = 1) -> Iterator[Running]:
        if contender.name in self._daemons:
            daemon, address = self._daemons[contender.name]
            daemon.start()
            wait_until(lambda: daemon.host.has_address(address), f"{contender.name} to hold")
            yield Running(contender.name, address, API_PORT, daemon.process)
            daemon.stop()
            return
        task = Task(self.proxy, PEERS_VIP, next(self._ports), [self.web.endpoint],
                    contender.workers)
        with spawned(self.proxy, contender, task, sorted(self._load_cores())) as running:
            yield running


def _bulk(stand: Stand, contenders: Sequence[Contender], rate: Figure, *, rounds: int = 1,
          seconds: float = 0.4) -> None:
    """Counted at the client's interface, once the windows have opened."""
    for proxy in stand.turns(contenders, rounds):
        with wrk_running(stand.client, proxy.url("/bulk"), CONNECTIONS) as load:
            time.sleep(seconds / 2)
            received, began = received_bytes(load.pid), time.monotonic()
            time.sleep(seconds)
            gigabits = (received_bytes(load.pid) - received) * 8 / 1e9
            rate.add(proxy.name, gigabits / (time.monotonic() - began))
        stand.wait_until_quiet()


def _requests(stand: Stand, contenders: Sequence[Contender], rate: Figure, *, close: bool,
              rounds: int = 1, slices: int = 3) -> None:
    """The slices are long enough for the scheduler to spread the processes over the cores."""
    compare(stand, contenders, rate=rate, rounds=rounds, connections=CONNECTIONS, close=close,
            slices=slices, slice_seconds=0.1)


def throughput(stand: Stand, table: Table) -> None:
    for load, close in (("requests", False), ("new connections", True)):
        measure = partial(_requests, stand, close=close)
        contenders = tuning.contenders(stand, table, f"{load} at the VIP", measure, workers=(1, 2))
        measure(contenders, table.more(load, "per second", headline=True), rounds=ROUNDS, slices=6)
    contenders = tuning.contenders(stand, table, "bulk at the VIP", partial(_bulk, stand),
                                   workers=(1, 2))
    _bulk(stand, contenders, table.more("bulk", "Gbit/s", headline=True), rounds=ROUNDS,
          seconds=0.8)
