"""The figures as Markdown, for the terminal and for the manual."""

import math
import os
import platform
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from .figures import Figure, Table

BEGIN, END = "<!-- figures -->", "<!-- end of figures -->"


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
    return number(figure.median(contender)) + _spread(samples, number)


def _verdict(figure: Figure) -> str:
    advantages = figure.advantages()
    if not advantages:
        return ""
    advantage = median(advantages)
    spread = _spread(advantages, "{:.2f}".format)
    if figure.target is not None:
        missed = ", MISSED" * (advantage < figure.target)
        return f"**{advantage:.2f}x**{spread}, target {figure.target:g}x{missed}"
    return f"{advantage:.2f}x{spread}" + ", a loss" * (round(advantage, 2) < 1)


def markdown(table: Table) -> str:
    seen = dict.fromkeys(contender for figure in table for contender in figure.samples)
    order = ["cplb", "HAProxy", "nginx"]
    columns = sorted(seen, key=lambda name: order.index(name) if name in order else len(order))
    compared = any(_verdict(figure) for figure in table)
    rows = [["", "unit", *columns, *["cplb's advantage"] * compared]]
    rows += [[figure.title, figure.unit, *(_cell(figure, column) for column in columns),
              *[_verdict(figure)] * compared] for figure in table]
    widths = [max(len(row[index]) for row in rows) for index in range(len(rows[0]))]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    return "\n\n".join([f"### {table.title}", "\n".join(lines), *table.notes])


def _version(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    match = re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)
    return match[0] if match else "of an unknown version"


def setting() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    congestion = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return (f"Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
            f"Linux {platform.release().split('-')[0]}, with HAProxy {_version('haproxy', '-v')} "
            f"and nginx {_version('nginx', '-v')}.\n"
            f"TCP's congestion control was {congestion}.")


def write_page(page: Path, introduction: str, tables: Sequence[Table]) -> None:
    """Replaces what stands between the two markers."""
    head, _, rest = page.read_text().partition(BEGIN)
    body = "\n\n".join([introduction, *map(markdown, tables)])
    page.write_text(f"{head}{BEGIN}\n{body}\n{END}{rest.partition(END)[2]}")
