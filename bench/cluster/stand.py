"""The clusters of a run, side by side, and the rounds in which they take turns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from bench.proxy import tuning
from bench.proxy.contenders import Contender, HAProxy, Nginx, Peer, candidates
from bench.proxy.figures import Figure, Table
from bench.proxy.stand import rotated
from inttest.harness import Lab

from .clusters import Cluster, Entrant, Keepalived
from .loads import Load, run_round

TRIAL_SLICES = 3


@dataclass
class Plan:
    contenders: Mapping[str, Callable[[Lab, str], Cluster]]  # by the heading of its column
    loads: list[Load]
    rounds: int
    tuned: bool
    best: dict[Load, list[Peer]] = field(default_factory=dict)


class Stand:
    def __init__(self, plan: Plan, clusters: list[Cluster]) -> None:
        self.plan = plan
        self.clusters = clusters

    def _knockout(self, cluster: Keepalived, load: Load) -> Peer:
        holder = cluster.settle()

        def trial(peers: Sequence[Contender], cost: Figure) -> None:
            with ExitStack() as stack:
                entrants = [stack.enter_context(cluster.serving(peer, [holder]))
                            for peer in peers if isinstance(peer, Peer)]
                run_round(entrants, self.clusters, load, cost, Figure("", ""), TRIAL_SLICES)
        settings, = (peers for peers in candidates(workers=(1, 2)) if peers[0].name == cluster.name)
        return tuning.best_setting(settings, trial)

    def _peers(self, load: Load, table: Table) -> dict[str, Peer]:
        """Each in its setting for the load, which is looked for once in a run."""
        if not self.plan.tuned:
            kib = 256 if load.bulk else 16
            return {peer.name: peer for peer in (HAProxy("", kib, 2), Nginx(kib, 2))}
        if load not in self.plan.best:
            self.plan.best[load] = [self._knockout(cluster, load) for cluster in self.clusters
                                    if isinstance(cluster, Keepalived)]
            if self.plan.best[load]:
                table.settings.append(tuning.settings_line(load.title, self.plan.best[load]))
        return {peer.name: peer for peer in self.plan.best[load]}

    @contextmanager
    def entrants(self, load: Load, table: Table) -> Iterator[list[Entrant]]:
        peers = self._peers(load, table)
        with ExitStack() as stack:
            yield [stack.enter_context(cluster.serving(peers[cluster.name], cluster.hosts))
                   if isinstance(cluster, Keepalived) else cluster.entrant()
                   for cluster in self.clusters]

    def compare(self, entrants: list[Entrant], load: Load, table: Table, rounds: int) -> None:
        cost, rate = load.figures(table)
        for entrant in entrants:
            entrant.cluster.settle()
        claims = {entrant.cluster: entrant.cluster.claims() for entrant in entrants}
        for number in range(rounds):
            run_round(rotated(entrants, number), self.clusters, load, cost, rate)
            for cluster, before in claims.items():
                assert cluster.claims() == before, f"{cluster.name}: {load.title} moved the VIP"
                assert cluster.is_sound(), f"{cluster.name}: {load.title} left it degraded"


@contextmanager
def started(plan: Plan) -> Iterator[Stand]:
    with ExitStack() as stack:
        clusters = [make(stack.enter_context(Lab()), name)
                    for name, make in plan.contenders.items()]
        for cluster in clusters:
            cluster.settle()
        yield Stand(plan, clusters)


def throughput(plan: Plan, table: Table, tracked: bool) -> None:
    with started(plan) as stand:
        for cluster in stand.clusters if tracked else ():
            cluster.track_connections()
        for load in plan.loads:
            with stand.entrants(load, table) as entrants:
                stand.compare(entrants, load, table, plan.rounds)


def sustain(plan: Plan, table: Table, seconds: float) -> None:
    """One load on one contender without a pause, for a profiler."""
    load, = plan.loads
    with started(plan) as stand, stand.entrants(load, table) as entrants:
        cluster, = stand.clusters
        holder = cluster.settle()
        for host in cluster.hosts:
            programs = ", ".join(f"{process.pid} ({process.log_path})"
                                 for process in host.processes if process.poll() is None)
            print(f"{host}{', the holder' * (host is holder)}: {programs}")
        print(f"{load.title} for {seconds:g} s from now", flush=True)
        run_round(entrants, stand.clusters, load, *load.figures(table), 1, seconds)
