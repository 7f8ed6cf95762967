"""Compares cplb with HAProxy and nginx, each at its best setting for each load."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable

from bench.arguments import program
from inttest.harness import ROOT, Lab, cplb_binary

from . import chart, cost, daemon, kubernetes, latency, report, scale, slow, vip
from .contenders import Cplb
from .figures import OURS, VERSUS, Table
from .stand import Plan, Stand

PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "performance.svg"
README = ROOT / "README.md"

# The tables of the page, and the measures that fill each. The first two make the chart.
TABLES: dict[str, dict[str, Callable[[Stand, Table], None]]] = {
    "Through the VIP": {"vip": vip.throughput},
    "The proxy alone": {"requests": cost.requests, "connections": cost.connections,
                        "bulk": cost.bulk, "unpaced": cost.unpaced, "pipeless": cost.pipeless,
                        "memory": cost.memory},
    "A real API server": {"kubernetes": kubernetes.kubernetes},
    "Latency": {"latency": latency.latency},
    "Few and many connections": {"few": scale.few, "many": scale.many, "workers": scale.workers,
                                 "burst": daemon.burst},
    "Slow readers": {"slow": slow.slow},
    "The daemon": {"idle": daemon.idle, "channel": daemon.channel},
}
MEASURES = [name for measures in TABLES.values() for name in measures]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench proxy", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE",
                        help=f"any of {', '.join(MEASURES)}; all by default")
    parser.add_argument("--rounds", type=int, default=cost.ROUNDS, metavar="N",
                        help="at most this many of each measure")
    parser.add_argument("--quick", action="store_const", dest="rounds", const=1,
                        help="the same as --rounds 1")
    parser.add_argument("--versus", type=program, action="append", default=[], metavar="BINARY",
                        help="another build of cplb, to run beside the rest as 'versus 1' and on")
    parser.add_argument("--no-peers", action="store_true", help="compare only builds of cplb")
    parser.add_argument("--record", action="store_true",
                        help="write each table that is measured whole into the manual")
    arguments = parser.parse_args()
    for name in arguments.measures:
        if name not in MEASURES:
            parser.error(f"there is no measure {name!r}; choose from {', '.join(MEASURES)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.record and (arguments.versus or arguments.no_peers):
        parser.error("--record goes with neither --versus nor --no-peers")
    return arguments


def measure(title: str, names: list[str], plan: Plan) -> Table:
    table = Table(title)
    for name in names:
        with Lab() as lab:
            TABLES[title][name]((vip.VipStand if name == "vip" else Stand)(lab, plan), table)
    return table


def record(tables: list[Table]) -> None:
    """Writes the last of them, so that a run which is cut short keeps what it has measured."""
    table = tables[-1]
    assert report.record(PAGE, table.title, report.with_notes(table)), f"{PAGE} lacks {table.title}"
    report.record(PAGE, "machine", report.machine())
    report.record(README, table.title, report.markdown(table))
    if [table.title for table in tables] == list(TABLES)[:2]:
        CHART.write_text(chart.svg(tables))


def main() -> int:
    arguments = parse_arguments()
    others = [Cplb(f"{VERSUS} {number}", binary.resolve())
              for number, binary in enumerate(arguments.versus, 1)]
    plan = Plan([Cplb(OURS, cplb_binary()), *others], not arguments.no_peers, arguments.rounds)
    recorded = []
    exit_code = 0
    print(report.machine())
    for title, measures in TABLES.items():
        names = [name for name in measures if name in (arguments.measures or MEASURES)]
        if not names:
            continue
        began = time.monotonic()
        try:
            table = measure(title, names, plan)
        except AssertionError:
            traceback.print_exc()  # the other tables are still worth having
            exit_code = 1
            continue
        print(f"\n### {title} ({time.monotonic() - began:.0f} s)\n\n{report.with_notes(table)}",
              flush=True)
        if arguments.record and len(names) == len(measures):
            recorded.append(table)
            record(recorded)
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
