"""The table, printed and kept in the manual."""

import math
import os
import platform
import re
import statistics
from pathlib import Path
from typing import NamedTuple

from inttest.harness import ROOT

from .setups import SETUPS

PAGE = ROOT / "docs" / "failover.md"
BLOCK = re.compile(r"(?<=<!-- bench failover -->\n).*?(?=<!-- end -->)", re.DOTALL)

WORKING = "new connections all work again"
TOLD = "silent clients are all reset"
KUBECTL = "a quiet `kubectl wait` sees the next change"
BROKEN = "connections broken by a planned move"
FALSE_MOVES = "false moves under load and loss"
FALSE_RESETS = "connections broken meanwhile"
ORDER = [WORKING, TOLD, KUBECTL, BROKEN, FALSE_MOVES, FALSE_RESETS]


class Row(NamedTuple):
    measure: str
    connections: int = 0

    def label(self) -> str:
        return f"{self.measure}, {self.connections:,} open" if self.connections else self.measure


Samples = dict[Row, list[float]]
Table = dict[str, dict[str, str]]  # the cells, by the row's label and the column's heading


def times(samples: list[float]) -> str:
    def show(value: float) -> str:
        return "never" if math.isinf(value) else f"{value:.{2 if value < 10 else 0}f} s"

    if math.isinf(min(samples)):
        return "never"
    return f"{show(statistics.median(samples))} ({show(max(samples))})"


def _cell(row: Row, samples: list[float]) -> str:
    if row.measure in (WORKING, TOLD, KUBECTL):
        return times(samples)
    if row.measure in (FALSE_MOVES, FALSE_RESETS):
        return f"{samples[0]:,.0f}"
    return f"{statistics.median(samples):,.0f} ({max(samples):,.0f})"


def tabulate(results: dict[str, Samples]) -> Table:
    table: Table = {}
    for name, (heading, _) in SETUPS.items():
        for row, samples in results.get(name, {}).items():
            table.setdefault(row.label(), {})[heading] = _cell(row, samples)
    return table


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    release = ".".join(platform.release().split(".")[:2])
    return (f"Measured on {len(os.sched_getaffinity(0))} cores of "
            f"{model[1] if model else platform.machine()}, Linux {release}.")


def render(table: Table) -> str:
    def rank(label: str) -> tuple[int, int]:
        return next(i for i, measure in enumerate(ORDER) if label.startswith(measure)), len(label)

    headings = [heading for heading, _ in SETUPS.values()
                if any(heading in cells for cells in table.values())]
    lines = [["median (worst)", *headings],
             ["---"] * (len(headings) + 1),
             *([label, *(table[label].get(heading, "-") for heading in headings)]
               for label in sorted(table, key=rank))]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + f"\n{machine()}\n"


def record(table: Table) -> None:
    """Replaces the page's cells that were measured, and keeps the others."""
    page = PAGE.read_text()
    block = BLOCK.search(page)
    assert block, f"{PAGE} has no place for the table"
    rows = [line.strip("| ").split(" | ") for line in block[0].splitlines() if line[:1] == "|"]
    headings = rows[0][1:]
    merged = {label: dict(zip(headings, cells)) for label, *cells in rows[2:]}
    for label, measured in table.items():
        merged.setdefault(label, {}).update(
            {heading: cell for heading, cell in measured.items() if heading in headings})
    PAGE.write_text(page[:block.start()] + render(merged) + page[block.end():])
