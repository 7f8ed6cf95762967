"""Compares cplb with keepalived and HAProxy as the number of VRRP instances grows."""

import argparse
import math
import statistics
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.arguments import program
from bench.failover.report import machine
from bench.proxy.report import record
from inttest.harness import ROOT
from inttest.harness.instances import MOST

from .setups import Cplb, KeepalivedWithHaproxy
from .trials import MakeSetup, Sample, run_trial

PAGE = ROOT / "docs" / "performance.md"
PLACE = "bench instances"
SETUPS: dict[str, MakeSetup] = {
    "multicast": Cplb,
    "unicast": partial(Cplb, unicast=True),
    "keepalived": KeepalivedWithHaproxy,
}
# The heading and the format of each field of a sample.
COLUMNS = {"settle": "{:.1f} s", "all answer after a power cut": "{:.2f} s",
           "planned move": "{:.2f} s", "connections it breaks": "{:.0f}",
           "idle holder": "{:.1f}%", "idle backup": "{:.1f}%"}
SIZES = {"instances": [1, 64, 128, MOST], "trials": 3, "seconds": 5}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench instances", description=__doc__)
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--instances", nargs="+", type=int, help="default: %(default)s")
    parser.add_argument("--trials", type=int, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, help="of idling; default: %(default)s")
    parser.add_argument("--versus", type=program, metavar="BINARY",
                        help="another build of cplb, to run beside each of cplb's set-ups")
    parser.add_argument("--record", action="store_true",
                        help="write the table into docs/performance.md")
    parser.set_defaults(**SIZES)
    arguments = parser.parse_args()
    if min(arguments.trials, arguments.seconds, *arguments.instances) <= 0:
        parser.error("sizes must be positive")
    if max(arguments.instances) > MOST:
        parser.error(f"a spec has at most {MOST} instances")
    return arguments


def choose_setups(names: list[str], versus: Path | None) -> dict[str, MakeSetup]:
    """By their names in the table."""
    chosen = {}
    for name in names:
        ours = name != "keepalived"
        chosen[f"cplb, {name}" if ours else name] = SETUPS[name]
        if ours and versus:
            chosen[f"versus, {name}"] = partial(SETUPS[name], binary=versus.resolve())
    return chosen


def cell(values: Sequence[float], form: str) -> str:
    median, worst = ("never" if math.isinf(value) else form.format(value)
                     for value in (statistics.median(values), max(values)))
    return median if median == worst else f"{median} ({worst})"


def render(results: dict[tuple[int, str], list[Sample]]) -> str:
    lines = [["instances", "median (worst)", *COLUMNS], ["---"] * (len(COLUMNS) + 2)]
    lines += [[str(count), name, *map(cell, zip(*samples), COLUMNS.values())]
              for (count, name), samples in results.items()]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + f"\n{machine()}"


def main() -> int:
    arguments = parse_arguments()
    setups = choose_setups(arguments.setups, arguments.versus)
    results: dict[tuple[int, str], list[Sample]] = {}
    complete = True
    for count in arguments.instances:
        for name in list(setups) * arguments.trials:
            try:
                sample = run_trial(setups[name], count, arguments.seconds)
            except (AssertionError, OSError):
                print(f"{count}, {name} failed:\n{traceback.format_exc()}", file=sys.stderr)
                complete = False
                continue
            print(f"{count}, {name}:", *(f"{value:.3g}" for value in sample), file=sys.stderr)
            results.setdefault((count, name), []).append(sample)

    table = render(results)
    print(table)
    if complete and arguments.record:
        complete = record(PAGE, PLACE, table)
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
