"""Compares the proxy with HAProxy, nginx and kernel DNAT.

A run of all measures at full length writes docs/performance.md's figures and chart.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from inttest.harness import ROOT, Lab, cplb_binary

from . import chart, cost, daemon, kubernetes, latency, report, scale, slow
from .contenders import Cplb, Dnat, HAProxy, Nginx
from .figures import OURS, Table
from .stand import Stand

FULL_ROUNDS = cost.BULK_ROUNDS  # no measure has more
PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "performance.svg"

# Each measure, and the table that it adds to.
MEASURES: dict[str, tuple[str, Callable[[Stand, Table], None]]] = {
    "bulk": ("Cost", cost.bulk),
    "requests": ("Cost", cost.requests),
    "connections": ("Cost", cost.connections),
    "memory": ("Cost", cost.memory),
    "unpaced": ("With Reno, which does not pace its packets", cost.unpaced),
    "splicing": ("Against HAProxy made to splice every answer", cost.splicing),
    "fallback": ("Without io_uring", cost.fallback),
    "pipeless": ("Without pipes", cost.pipeless),
    "latency": ("Latency, of 1 KB answers unless stated", latency.latency),
    "herd": ("A herd", daemon.herd),
    "kubernetes": ("A real API server", kubernetes.kubernetes),
    "slow": ("Slow readers", slow.slow),
    "workers": ("More workers", scale.workers),
    "few": ("Fewer connections", scale.few),
    "many": ("More connections", scale.many),
    "idle": ("The idle daemon", daemon.idle),
    "channel": ("The channel between peers", daemon.channel),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench proxy", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE",
                        help=f"any of {', '.join(MEASURES)}; all by default")
    parser.add_argument("--rounds", type=int, default=FULL_ROUNDS, metavar="N",
                        help="at most this many of each measure")
    parser.add_argument("--quick", action="store_const", dest="rounds", const=1,
                        help="the same as --rounds 1")
    parser.add_argument("--versus", type=Path, action="append", default=[], metavar="BINARY",
                        help="another build of cplb, to run beside the rest as 'versus 1' and on")
    arguments = parser.parse_args()
    for name in arguments.measures:
        if name not in MEASURES:
            parser.error(f"there is no measure {name!r}; choose from {', '.join(MEASURES)}")
    for binary in arguments.versus:
        if not binary.is_file() or not os.access(binary, os.X_OK):
            parser.error(f"--versus {binary} is not a program")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    others = [Cplb(f"versus {number}", binary.resolve())
              for number, binary in enumerate(arguments.versus, 1)]
    names = [name for name in MEASURES if name in arguments.measures or not arguments.measures]
    tables = []
    print(report.setting())
    for title, group in groupby(names, key=lambda name: MEASURES[name][0]):
        began = time.monotonic()
        tables.append(Table(title))
        with Lab() as lab:
            stand = Stand(lab, [Cplb(OURS, cplb_binary()), HAProxy(), Nginx(), Dnat(), *others],
                          arguments.rounds)
            for name in group:
                MEASURES[name][1](stand, tables[-1])
        print(f"\n{report.markdown(tables[-1])}\n\n({time.monotonic() - began:.0f} s)", flush=True)

    if arguments.rounds >= FULL_ROUNDS and not arguments.measures and not others:
        report.write_page(PAGE, report.setting(), tables)
        CHART.write_text(chart.svg([figure for figure in tables[0] if figure.target]))
        print(f"\nWrote {PAGE.relative_to(ROOT)} and {CHART.relative_to(ROOT)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
