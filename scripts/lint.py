"""The formatters and linters, and the rule on what may include what."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .build import ROOT
from .report import Report, run

MODULES = ("base", "kube", "netlink", "nft", "proxy", "spec", "vrrp")
FOLDERS = (*MODULES, "bench", "cmd", "inttest", "packaging", "scripts", "tests")
INCLUDE = re.compile(r'^#\s*include "([^"]+)"', re.MULTILINE)
TIMEOUT = 1200


def files(*patterns: str, folders: tuple[str, ...] = FOLDERS) -> list[Path]:
    return sorted(path.relative_to(ROOT) for folder in folders for pattern in patterns
                  for path in (ROOT / folder).rglob(pattern))


def foreign_includes() -> list[str]:
    """A module includes base/ and itself. Only cmd/ joins modules."""
    return [f"{path}: includes {header}, which is outside base/ and {path.parts[0]}/"
            for path in files("*.[ch]", folders=MODULES)
            for header in INCLUDE.findall((ROOT / path).read_text())
            if header.split("/")[0] not in ("base", path.parts[0]) or ".." in header]


def quick_checks(report: Report) -> None:
    python = files("*.py")
    typed = [path for path in python if not path.name.startswith(("test_", "conftest"))]
    commands: list[list[str | Path]] = [
        ["clang-format", "--dry-run", "--Werror", *files("*.[ch]")],
        ["flake8", *python],
        ["mypy", *typed],
        ["shellcheck", "--external-sources", "dev", ".ci/run", *files("*.sh", "*.bash"),
         *files("*.postinst", "*.prerm", "*.postrm", folders=("debian",))],
    ]
    for command in commands:
        report.check(str(command[0]), *run(command, TIMEOUT))
    foreign = foreign_includes()
    report.check("includes", not foreign, "\n".join(foreign))


def clang_tidy(report: Report, build: Path) -> None:
    """Covers each C file that the build knows. It takes minutes, of otherwise idle time."""
    def tidy(path: Path) -> tuple[bool, str]:
        return run(["chrt", "--idle", "0", "clang-tidy", "--quiet", "-p", build,
                    "--extra-arg=-Wno-unknown-warning-option", path], TIMEOUT)

    entries = json.loads((build / "compile_commands.json").read_text())
    known = {(build / entry["file"]).resolve() for entry in entries}
    sources = [path for path in files("*.c") if ROOT / path in known or "_fuzz" in path.name]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = [output for ok, output in pool.map(tidy, sources) if not ok]
    report.check("clang-tidy", not findings, "".join(findings))
