"""The clusters' figures, and whether they meet the targets."""

from collections.abc import Sequence
from statistics import median

from bench.proxy import report
from bench.proxy.figures import VERSUS, Figure, Table

from .clusters import DIRECT, KERNEL, MULTIPATH, SPREAD, STEERING
from .loads import LOADS

# The least share of no balancer's work per CPU second that spread is to reach without its proxy.
SHARES = {LOADS["requests"].title: 0.9, LOADS["connections"].title: 0.8, LOADS["bulk"].title: 0.9}


def other_build(name: str) -> str:
    return f"{VERSUS}: {name}"


def _verdict(advantages: Sequence[float], target: str, met: bool) -> str:
    return f"{report.ratio(advantages)}; {target}: {'met' if met else 'missed'}"


def _with_proxy(figure: Figure) -> str:
    advantages = figure.advantages(figure.better_peer(), SPREAD)
    if not advantages or not figure.headline:
        return report.ratio(advantages)
    return _verdict(advantages, "above 1", median(advantages) > 1)


def _without_proxy(figure: Figure) -> str:
    advantages = figure.advantages(DIRECT, KERNEL)
    if not advantages or not figure.headline:
        return report.ratio(advantages)
    least = SHARES[figure.title]
    return _verdict(advantages, f"at least {least}", median(advantages) >= least)


def _ratios(table: Table, names: Sequence[str]) -> list[str]:
    compared = Table(table.title, [figure for figure in table if figure.compared])
    columns = {f"{SPREAD}, to the better peer": [_with_proxy(figure) for figure in compared],
               f"{KERNEL}, to {DIRECT}": [_without_proxy(figure) for figure in compared],
               f"{STEERING}, to {DIRECT}": [report.ratio(figure.advantages(DIRECT, STEERING))
                                            for figure in compared]}
    for name in names:
        columns[f"{name}, to {VERSUS}"] = [report.ratio(figure.advantages(other_build(name), name))
                                           for figure in compared]
    if not any(map(any, columns.values())):
        return []
    return [report.layout(report.figure_columns(compared, []) | columns)]


def markdown(table: Table, names: Sequence[str]) -> str:
    measured = Table(table.title, [figure for figure in table if figure.samples])
    return "\n\n".join([report.layout(report.figure_columns(measured, names)),
                        *_ratios(measured, names), *report.notes(table)])


def summary(table: Table, names: Sequence[str]) -> str:
    """For the README: the medians per CPU second."""
    headlines = Table(table.title, [figure for figure in table if figure.headline])
    medians = {name: [report.number(figure.median(name)) for figure in headlines] for name in names
               if name not in (MULTIPATH, STEERING)}
    return report.layout(report.figure_columns(headlines, []) | medians)
