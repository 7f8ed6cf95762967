"""What is measured, and the samples of each contender."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

OURS = "cplb"
PEERS = ("HAProxy", "nginx")
VERSUS = "versus"  # how the name of another build begins
EACH, GIGABITS = "per CPU second", "Gbit per CPU second"


@dataclass
class Figure:
    title: str
    unit: str
    less_is_better: bool = False
    headline: bool = False  # it is in the chart, and each of its cells shows the spread
    compared: bool = True
    samples: dict[str, list[float]] = field(default_factory=dict)

    def add(self, contender: str, value: float) -> None:
        self.samples.setdefault(contender, []).append(value)

    def median(self, contender: str) -> float:
        return median(self.samples[contender])

    def better_peer(self) -> str | None:
        peers = [peer for peer in PEERS if peer in self.samples]
        return (min if self.less_is_better else max)(peers, key=self.median) if peers else None

    def advantages(self, other: str | None, ours: str = OURS) -> list[float]:
        """In each round, how many times better cplb was."""
        if not self.compared or other is None or not {ours, other} <= self.samples.keys():
            return []
        return [theirs / own if self.less_is_better else own / theirs
                for own, theirs in zip(self.samples[ours], self.samples[other], strict=True)
                if own > 0 and theirs > 0]


@dataclass
class Table:
    """The figures under one heading."""

    title: str
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)  # of the peers, a line for each load

    def __iter__(self) -> Iterator[Figure]:
        return iter(self.figures)

    def more(self, title: str, unit: str, headline: bool = False) -> Figure:
        """A figure of which more is better."""
        self.figures.append(Figure(title, unit, headline=headline))
        return self.figures[-1]

    def less(self, title: str, unit: str, headline: bool = False) -> Figure:
        self.figures.append(Figure(title, unit, less_is_better=True, headline=headline))
        return self.figures[-1]

    def plain(self, title: str, unit: str = "") -> Figure:
        """A figure that gets no ratio."""
        self.figures.append(Figure(title, unit, compared=False))
        return self.figures[-1]
