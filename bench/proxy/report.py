"""The figures as Markdown, for the terminal and for the manual."""

import math
import os
import platform
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

from .figures import OURS, PEERS, VERSUS, Figure, Table


def number(value: float) -> str:
    """To three significant digits."""
    if value == 0:
        return "0"
    decimals = 2 - math.floor(math.log10(abs(value)))
    text = f"{round(value, decimals):,.{max(decimals, 0)}f}"
    return text.rstrip("0").rstrip(".") if value == round(value) and "." in text else text


def _spread(values: Sequence[float], show: Callable[[float], str]) -> str:
    least, most = show(min(values)), show(max(values))
    return f" ({least}–{most})" if least != most else ""


def _cell(figure: Figure, contender: str) -> str:
    samples = figure.samples.get(contender)
    if not samples:
        return ""
    return number(figure.median(contender)) + _spread(samples, number) * figure.headline


def ratio(advantages: Sequence[float]) -> str:
    return f"{median(advantages):.2f}x{_spread(advantages, '{:.2f}'.format)}" if advantages else ""


def _ratio(advantages: Sequence[float]) -> str:
    loss = bool(advantages) and round(median(advantages), 2) < 1
    return ratio(advantages) + ", a loss" * loss


def figure_columns(table: Table, names: Sequence[str]) -> dict[str, list[str]]:
    """The figures' titles, and the cells of each contender."""
    return {"": [", ".join(filter(None, (figure.title, figure.unit))) for figure in table],
            **{name: [_cell(figure, name) for figure in table] for name in names}}


def layout(columns: Mapping[str, Sequence[str]]) -> str:
    """A table of the columns that are not empty, each under its key."""
    shown = [[heading, *cells] for heading, cells in columns.items() if any(cells)]
    widths = [max(map(len, column)) for column in shown]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in zip(*shown)]
    lines.insert(1, "|" + "|".join("-" * (width + 2) for width in widths) + "|")
    return "\n".join(lines)


def markdown(table: Table) -> str:
    seen = dict.fromkeys(contender for figure in table for contender in figure.samples)
    others = sorted(name for name in seen if name not in (OURS, *PEERS))
    names = [name for name in (OURS, *PEERS) if name in seen] + others
    columns = figure_columns(table, names)
    columns["advantage"] = [_ratio(figure.advantages(figure.better_peer())) for figure in table]
    for name in others:
        if name.startswith(VERSUS):
            columns[f"over {name}"] = [_ratio(figure.advantages(name)) for figure in table]
    return layout(columns)


def notes(table: Table) -> list[str]:
    settings = ["The peers' best settings:", "\n".join(table.settings)] if table.settings else []
    return [*settings, *table.notes]


def with_notes(table: Table) -> str:
    return "\n\n".join([markdown(table), *notes(table)])


def _version(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    match = re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)
    return match[0] if match else "of an unknown version"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    congestion = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return (f"Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
            f"Linux {platform.release().split('-')[0]}, with HAProxy {_version('haproxy', '-v')} "
            f"and nginx {_version('nginx', '-v')}.\n"
            f"TCP's congestion control was {congestion}.")


def record(page: Path, name: str, text: str) -> bool:
    """Replaces what stands between <!-- NAME --> and <!-- end -->, if the page has that place."""
    head, marker, rest = page.read_text().partition(f"<!-- {name} -->\n")
    if marker:
        page.write_text(f"{head}{marker}{text}\n{rest[rest.index('<!-- end -->'):]}")
    return bool(marker)
