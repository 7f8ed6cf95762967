"""The benchmarks report what they were asked for. Their figures are not judged here."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.failover import report as failover
from bench.instances import __main__ as instances
from bench.proxy import report
from bench.proxy.__main__ import PAGE, TABLES
from bench.proxy.contenders import Nginx
from bench.proxy.tuning import best_setting
from inttest.harness import ROOT, cplb_binary


def bench(*arguments):
    return subprocess.run([sys.executable, "-m", "bench.proxy", "--quick", *arguments], cwd=ROOT,
                          text=True, capture_output=True)


def rows(output):
    """The figures of the only table, each by its columns' headings."""
    headings, *others = ([cell.strip() for cell in line.split("|")[1:-1]]
                         for line in output.splitlines() if line.startswith("| "))
    return [dict(zip(headings, cells)) for cells in others]


needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2 and "CI" not in os.environ,
                                     reason="the benchmark needs two cores")


@needs_two_cores
def test_builds_of_one_name_get_a_column_each_and_the_peers_settings_are_named():
    done = bench("--versus", cplb_binary(), "--versus", cplb_binary(), "memory")
    assert done.returncode == 0, done.stderr
    row, = rows(done.stdout)
    assert list(row)[1:] == ["cplb", "HAProxy", "nginx", "versus 1", "versus 2", "advantage",
                             "over versus 1", "over versus 2"]
    assert all(row.values())
    assert re.search(r"- memory: HAProxy .* KiB; nginx \d+ KiB", done.stdout)


@needs_two_cores
def test_two_builds_serve_every_load_through_their_vips():
    done = bench("--no-peers", "--versus", cplb_binary(), "vip")
    assert done.returncode == 0, done.stderr
    figures = rows(done.stdout)
    assert [row[""].split(",")[0] for row in figures] == ["requests", "new connections", "bulk"]
    assert all(row["over versus 1"] for row in figures)


@pytest.mark.parametrize("less_is_better", [False, True])
def test_a_setting_does_not_win_by_one_lucky_sample(less_is_better):
    peers = [Nginx(kib) for kib in (16, 64, 256, 1024)]
    samples = {"16 KiB": [1], "64 KiB": [9, 4], "256 KiB": [8, 8], "1024 KiB": [2]}

    def trial(entrants, figure):
        for entrant in entrants:
            figure.add(entrant.name, samples[entrant.name].pop(0) ** (-1 if less_is_better else 1))
    assert best_setting(peers, trial, less_is_better) == Nginx(256)


def test_a_missing_build_is_named_before_anything_runs(tmp_path):
    done = bench("--versus", tmp_path / "absent", "memory")
    assert done.returncode == 2
    assert f"{tmp_path}/absent is not a program" in done.stderr


def test_the_page_has_a_place_for_each_table(tmp_path):
    page = Path(shutil.copy(PAGE, tmp_path))
    for title in TABLES:
        assert report.record(page, title, f"figures of {title}")
    assert re.findall(r"figures of (.*)\n<!-- end -->", page.read_text()) == list(TABLES)


def test_recording_one_failover_figure_keeps_the_others(tmp_path, monkeypatch):
    before = failover.PAGE.read_text()
    monkeypatch.setattr(failover, "PAGE", Path(shutil.copy(failover.PAGE, tmp_path)))
    row = failover.Row(failover.WORKING, 30)
    failover.record(failover.tabulate({"cplb": {row: [9.0]}}))
    cells = (re.findall(r"(?<=\| )[^|\n]+(?= \|)", text)
             for text in (before, failover.PAGE.read_text()))
    assert [new for old, new in zip(*cells, strict=True) if new != old] == ["9.00 s (9.00 s)"]


@pytest.mark.parametrize("setup, broken", [
    ("multicast", "0"), pytest.param("keepalived", "2", marks=pytest.mark.slow)])
def test_many_instances_get_a_row_in_the_page(tmp_path, monkeypatch, setup, broken):
    monkeypatch.setattr(instances, "PAGE", Path(shutil.copy(instances.PAGE, tmp_path)))
    monkeypatch.setattr(sys, "argv", ["bench", "--record", "--setups", setup, "--instances", "2",
                                      "--trials", "1", "--seconds", "0.2"])
    assert instances.main() == 0
    table = instances.PAGE.read_text().partition(f"<!-- {instances.PLACE} -->")[2]
    _, row = rows(table.partition("<!-- end -->")[0])
    assert row["instances"] == "2" and row["connections it breaks"] == broken
    assert all(re.fullmatch(r"[\d.]+( s|%)?", row[heading]) for heading in instances.COLUMNS)
