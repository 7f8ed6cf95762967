"""The proxy's benchmark reports what it was asked for. Its figures are not judged here."""

import os
import subprocess
import sys

import pytest

from inttest.harness import ROOT, cplb_binary


def bench(*arguments):
    return subprocess.run([sys.executable, "-m", "bench.proxy", "--quick", *arguments], cwd=ROOT,
                          text=True, capture_output=True)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2 and "CI" not in os.environ,
                    reason="the benchmark needs two cores")
def test_builds_of_one_name_get_a_column_each():
    done = bench("--versus", cplb_binary(), "--versus", cplb_binary(), "memory")
    assert done.returncode == 0, done.stderr
    heading, _, figures = ([cell.strip() for cell in line.split("|")[3:-2]]
                           for line in done.stdout.splitlines() if line.startswith("|"))
    assert heading == ["cplb", "HAProxy", "nginx", "versus 1", "versus 2"]
    assert all(figures)


def test_a_missing_build_is_named_before_anything_runs(tmp_path):
    done = bench("--versus", tmp_path / "absent", "memory")
    assert done.returncode == 2
    assert f"{tmp_path}/absent is not a program" in done.stderr
