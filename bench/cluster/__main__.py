"""Compares whole clusters: cplb, keepalived with HAProxy or nginx, and no balancer at all."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

from bench.arguments import program
from bench.failover import setups
from bench.proxy.figures import PEERS, Table
from bench.proxy.report import machine, record
from inttest.harness import ROOT

from . import many, report, stand
from .clusters import (DIRECT, HOLDER, KERNEL, MULTIPATH, SPREAD, STEERING, Cluster, Cplb, Direct,
                       Keepalived, Multipath, Steering)
from .loads import LOADS

PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"
TITLES = {"throughput": "The whole cluster", "tracked": "With conntrack on every controller",
          "many": "Many open connections"}

# By the name that selects it: its column's heading, and how to make it.
BUILDS: dict[str, tuple[str, Callable[..., Cluster]]] = {
    "spread": (SPREAD, partial(Cplb, **setups.SPREAD)),
    "kernel": (KERNEL, partial(Cplb, **setups.SPREAD_WITHOUT_PROXY)),
    "holder": (HOLDER, Cplb),
}
CONTENDERS: dict[str, tuple[str, Callable[..., Cluster]]] = {
    **BUILDS, **{peer.lower(): (peer, Keepalived) for peer in PEERS},
    "direct": (DIRECT, Direct), "multipath": (MULTIPATH, Multipath),
    "steering": (STEERING, Steering)}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev bench cluster", description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS),
                        help="kernel is spread without the proxy, holder is cplb without spread, "
                             "and direct, multipath and steering have no balancer")
    parser.add_argument("--parts", nargs="+", choices=TITLES,
                        help="default: all, or throughput if loads or contenders are chosen")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="default: %(default)s")
    parser.add_argument("--connections", type=int, default=50000, metavar="N",
                        help="how many are open in the part 'many'; default: %(default)s")
    parser.add_argument("--untuned", action="store_true",
                        help="skip the knockout: two workers, and 16 KiB or for bulk 256 KiB")
    parser.add_argument("--versus", type=program, metavar="BINARY",
                        help="another build of cplb, to run beside each of cplb's contenders")
    parser.add_argument("--sustain", type=float, metavar="SECONDS",
                        help="print the processes, and keep one load running on one contender")
    parser.add_argument("--record", action="store_true", help="write the tables into the manual")
    return parser


def parse_arguments() -> argparse.Namespace:
    parser = _parser()
    arguments = parser.parse_args()
    loads, contenders = set(arguments.loads), set(arguments.contenders)
    whole = loads == set(LOADS) and contenders == set(CONTENDERS)
    arguments.parts = arguments.parts or (list(TITLES) if whole else ["throughput"])
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 1 <= arguments.connections <= many.MOST_CONNECTIONS:
        parser.error(f"--connections must be from 1 to {many.MOST_CONNECTIONS}")
    if arguments.versus and not contenders & set(BUILDS):
        parser.error(f"--versus needs one of the contenders {', '.join(BUILDS)}")
    if arguments.record and (not whole or arguments.versus or arguments.untuned):
        parser.error("--record needs every load and contender, and neither --versus nor --untuned")
    if arguments.sustain is not None:
        if not 0 < arguments.sustain <= 86400:
            parser.error("--sustain must be above 0, and at most a day")
        if len(loads) > 1 or len(contenders) > 1 or arguments.versus or "many" in arguments.parts:
            parser.error("--sustain needs one load and one contender, without --versus or 'many'")
    return arguments


def make_plan(arguments: argparse.Namespace) -> stand.Plan:
    contenders = dict(entry for name, entry in CONTENDERS.items() if name in arguments.contenders)
    if arguments.versus:
        contenders |= {report.other_build(heading): partial(make, binary=arguments.versus.resolve())
                       for heading, make in BUILDS.values() if heading in contenders}
    return stand.Plan(contenders, [load for name, load in LOADS.items() if name in arguments.loads],
                      arguments.rounds, tuned=not arguments.untuned)


def measure(part: str, plan: stand.Plan, arguments: argparse.Namespace) -> Table:
    table = Table(TITLES[part])
    if part == "many":
        many.measure(plan, table, arguments.connections)
    elif arguments.sustain:
        stand.sustain(plan, table, arguments.sustain)
    else:
        stand.throughput(plan, table, tracked=part == "tracked")
    return table


def main() -> int:
    arguments = parse_arguments()
    plan = make_plan(arguments)
    names = list(plan.contenders)
    exit_code = 0
    print(machine(), flush=True)
    for part in (part for part in TITLES if part in arguments.parts):
        began = time.monotonic()
        try:
            table = measure(part, plan, arguments)
        except AssertionError:
            traceback.print_exc()  # the other table is still worth having
            exit_code = 1
            continue
        text = report.markdown(table, names)
        print(f"\n### {table.title} ({time.monotonic() - began:.0f} s)\n\n{text}", flush=True)
        if arguments.record:
            assert record(PAGE, table.title, text), f"{PAGE} lacks {table.title}"
            record(PAGE, "machine", machine())
            if part == "throughput":
                record(README, table.title, report.summary(table, names))
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
