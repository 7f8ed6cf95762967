"""Compares cplb with keepalived and HAProxy when a controller dies or the VIP moves."""

import argparse
import multiprocessing
import sys
import traceback
from multiprocessing.connection import Connection

from bench.arguments import program
from inttest.harness import enter_sandbox

from . import kubectl, report, trials
from .setups import SETUPS, add_versus

# The last keeps every core busy, so it runs by itself. The others mostly wait, side by side.
PARTS: dict[str, trials.Experiment] = {
    "kubectl": kubectl.quiet_waits,
    "cut": trials.power_cuts,
    "move": trials.planned_moves,
    "false-moves": trials.false_moves,
}
SIZES = {"trials": 10, "connections": [30, 5000], "seconds": 300, "setups": list(SETUPS)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench failover", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--setups", nargs="+", choices=SETUPS)
    parser.add_argument("--trials", type=int, help="default: %(default)s")
    parser.add_argument("--connections", nargs="+", type=int, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, help="of false-moves; default: %(default)s")
    parser.add_argument("--versus", type=program, metavar="BINARY",
                        help="another build of cplb, to run beside each of cplb's set-ups")
    parser.add_argument("--record", action="store_true",
                        help="write the cells that are measured into docs/failover.md")
    parser.set_defaults(**SIZES)
    arguments = parser.parse_args()
    if min(arguments.trials, arguments.seconds, *arguments.connections) <= 0:
        parser.error("sizes must be positive")
    if arguments.versus:
        arguments.setups += add_versus(arguments.versus.resolve(), arguments.setups)
    return arguments


def _run_child(part: str, setup: str, plan: trials.Plan, pipe: Connection) -> None:
    try:
        samples = PARTS[part](setup, plan)
    except Exception:
        print(f"{part} of {setup} failed:\n{traceback.format_exc()}", file=sys.stderr)
        pipe.send(None)
        return
    for row, values in samples.items():
        print(f"{setup}: {row.label()}:", *(f"{value:.4g}" for value in values), file=sys.stderr)
    pipe.send(samples)


def run_side_by_side(parts: list[str], setups: list[str], plan: trials.Plan,
                     results: dict[str, report.Samples]) -> bool:
    """Adds to the results, and says whether every experiment ran to its end."""
    children = []
    for part in parts:
        for setup in setups:
            ours, theirs = multiprocessing.Pipe(duplex=False)
            child = multiprocessing.Process(target=_run_child, args=(part, setup, plan, theirs))
            child.start()
            theirs.close()
            children.append((setup, child, ours))
    complete = True
    for setup, child, pipe in children:
        samples = pipe.recv()
        child.join()
        complete &= samples is not None
        results.setdefault(setup, {}).update(samples or {})
    return complete


def main() -> int:
    arguments = parse_arguments()
    enter_sandbox()
    multiprocessing.set_start_method("fork")
    plan = trials.Plan(arguments.trials, arguments.connections, arguments.seconds,
                       multiprocessing.Lock())
    results: dict[str, report.Samples] = {}
    *quiet, busy = PARTS
    complete = True
    for stage in (quiet, [busy]):
        parts = [part for part in stage if part in arguments.parts]
        complete &= run_side_by_side(parts, arguments.setups, plan, results)

    table = report.tabulate(results)
    print(report.render(table), end="")
    if complete and arguments.record:
        report.record(table)
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
