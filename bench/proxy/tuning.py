"""Finds each peer's best setting for a load, by a short trial of that very load."""

from collections.abc import Callable, Sequence
from copy import copy
from statistics import geometric_mean

from .contenders import Contender, Peer, candidates
from .figures import Figure, Table
from .stand import Stand

# Adds one round's sample for each contender.
Trial = Callable[[Sequence[Contender], Figure], None]


def _named_by_setting(peer: Peer) -> Peer:
    entrant = copy(peer)
    entrant.name = peer.setting()
    return entrant


def best_setting(peers: Sequence[Peer], trial: Trial, less_is_better: bool = False) -> Peer:
    """The better third goes on to another round, so that no setting wins by one lucky sample."""
    scores = Figure("trial", "")
    while len(peers) > 1:
        trial([_named_by_setting(peer) for peer in peers], scores)
        ranked = sorted(peers, key=lambda peer: geometric_mean(scores.samples[peer.setting()]),
                        reverse=not less_is_better)
        peers = ranked[:(len(ranked) + 2) // 3]
    return peers[0]


def settings_line(load: str, peers: Sequence[Peer]) -> str:
    return f"- {load}: " + "; ".join(f"{peer.name} {peer.setting()}" for peer in peers)


def contenders(stand: Stand, table: Table, load: str, trial: Trial, *,
               workers: Sequence[int] = (0,), less_is_better: bool = False) -> list[Contender]:
    """The builds of cplb, and the peers at their best. A load is tried once in a run."""
    plan = stand.plan
    if not plan.with_peers:
        return [*plan.builds]
    if load not in plan.best_peers:
        plan.best_peers[load] = [best_setting(peers, trial, less_is_better)
                                 for peers in candidates(workers)]
        table.settings.append(settings_line(load, plan.best_peers[load]))
    return [*plan.builds, *plan.best_peers[load]]
