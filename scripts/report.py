"""Runs the steps of the suite, and counts what passed."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from .build import ROOT


def run(argv: Sequence[str | Path], timeout: float, env: dict[str, str] | None = None,
        capture: bool = True) -> tuple[bool, str]:
    """Whether the command succeeded in time, and its output."""
    command = ["timeout", "--verbose", "--foreground", "--kill-after=10", str(timeout), *argv]
    try:
        done = subprocess.run(command, cwd=ROOT, env={**os.environ, **(env or {})}, text=True,
                              errors="replace", stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT,
                              stdout=subprocess.PIPE if capture else None)
    except OSError as error:
        return False, str(error)
    if done.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    return done.returncode == 0, done.stdout or ""


class Report:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self.passed = 0
        self.failed = 0
        self._failures: list[str] = []
        self._start = time.monotonic()
        self._lock = threading.Lock()

    def add(self, step: str, passed: int, failed: int, output: str = "") -> None:
        with self._lock:
            self.passed += passed
            self.failed += failed
            if failed:
                self._failures.append(step)
                print(output.rstrip())
            minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
            verdict = f"FAILED {failed} of {passed + failed}" if failed else f"ok {passed or ''}"
            print(f"[{minutes:2}:{seconds:02}] {step}: {verdict}", flush=True)

    def check(self, step: str, ok: bool, output: str) -> None:
        self.add(step, int(ok), int(not ok), output)

    def finish(self) -> int:
        """Prints the last line, and returns the exit code."""
        if self._failures:
            print("Failures in:", ", ".join(self._failures))
        print(f"{self.passed} passed, {self.failed} failed")
        return 0 if self.passed and not self.failed else 1
