"""`./dev fuzz`: runs libFuzzer targets, a core each.

A target's seeds are in tests/FOLDER/corpus/NAME_fuzz/. What it learns and finds stays in
build/fuzz/, so a later run goes on from there.
"""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .build import ROOT, BuildFailed, build, directory
from .report import Report, run


def fuzz(report: Report, source: Path, seconds: int) -> None:
    name = source.stem
    corpus = directory("fuzz") / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = source.parent / "corpus" / name
    ok, output = run(["setarch", "-R", directory("fuzz") / "tests" / name, "-timeout=20",
                      f"-max_total_time={seconds}", f"-artifact_prefix={corpus.parents[1]}/{name}-",
                      corpus, *([seeds] if seeds.is_dir() else [])],
                     seconds + 300, {"UBSAN_OPTIONS": "print_stacktrace=1:halt_on_error=1"})
    runs = re.search(r"Done (\d+) runs", output)
    report.check(f"{name}, {runs[1]} inputs" if runs else name, ok, output[-6000:])


def main() -> int:
    sources = {path.stem.removesuffix("_fuzz"): path for path in ROOT.glob("tests/*/*_fuzz.c")}
    parser = argparse.ArgumentParser(prog="./dev fuzz")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(sorted(sources)))
    options = parser.parse_args()
    if unknown := set(options.names) - set(sources):
        parser.error(f"no target {', '.join(unknown)}; there are {', '.join(sorted(sources))}")
    chosen = [sources[name] for name in options.names or sorted(sources)]

    report = Report()
    try:
        build("fuzz", *(f"tests/{source.stem}" for source in chosen))
    except BuildFailed as failure:
        report.check("build", False, str(failure))
    else:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda source: fuzz(report, source, options.seconds), chosen))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
