"""What is measured, and the samples of each contender."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

OURS = "cplb"
PEERS = ("HAProxy", "nginx")
EACH, GIGABITS = "per CPU second", "Gbit per CPU second"


@dataclass
class Figure:
    title: str
    unit: str
    less_is_better: bool = False
    target: float | None = None  # for the advantage
    compared: bool = True
    samples: dict[str, list[float]] = field(default_factory=dict)

    def add(self, contender: str, value: float) -> None:
        self.samples.setdefault(contender, []).append(value)

    def median(self, contender: str) -> float:
        return median(self.samples[contender])

    def advantages(self) -> list[float]:
        """In each round, how many times better cplb was than the peer with the better median."""
        peers = [peer for peer in PEERS if peer in self.samples]
        if not self.compared or not peers or OURS not in self.samples:
            return []
        better = (min if self.less_is_better else max)(peers, key=self.median)
        return [theirs / ours if self.less_is_better else ours / theirs
                for ours, theirs in zip(self.samples[OURS], self.samples[better], strict=True)
                if ours > 0 and theirs > 0]


@dataclass
class Table:
    """The outcome of one measure."""

    title: str
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Figure]:
        return iter(self.figures)

    def more(self, title: str, unit: str, target: float | None = None) -> Figure:
        """A figure of which more is better."""
        self.figures.append(Figure(title, unit, target=target))
        return self.figures[-1]

    def less(self, title: str, unit: str, target: float | None = None) -> Figure:
        self.figures.append(Figure(title, unit, less_is_better=True, target=target))
        return self.figures[-1]

    def plain(self, title: str, unit: str = "") -> Figure:
        """A figure that gets no ratio."""
        self.figures.append(Figure(title, unit, compared=False))
        return self.figures[-1]
