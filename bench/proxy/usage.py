"""What processes use, read from /proc."""

import os
import time
from collections.abc import Iterable
from pathlib import Path


def family(pid: int) -> list[int]:
    """The process and all of its descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue  # it has ended meanwhile
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == member]
    return found


def cpu_seconds(pids: Iterable[int]) -> float:
    """As the scheduler counts it: exact, and with the packet processing done in their calls."""
    return sum(int(thread.read_text().split()[0])
               for pid in pids for thread in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def machine_seconds() -> float:
    """A clock that runs once for each busy core, whatever it is busy with.

    The kernel times idleness exactly, and rounds to 10 ms. Its busy times are only samples.
    """
    total, *lines = Path("/proc/stat").read_text().splitlines()
    idle, waiting = map(int, total.split()[4:6])
    cores = sum(line.startswith("cpu") for line in lines)
    return cores * time.monotonic() - (idle + waiting) / os.sysconf("SC_CLK_TCK")


def kernel_memory() -> int | None:
    """Bytes of the whole machine's sockets, conntrack entries and the like; None but for root.

    The sums of /proc/meminfo would include the free room that earlier connections have left.
    """
    try:
        lines = Path("/proc/slabinfo").read_text().splitlines()
    except PermissionError:
        return None
    caches = (line.split() for line in lines[2:])
    return sum(int(in_use) * int(size) for _, in_use, _, size, *_ in caches)


def received_bytes(pid: int) -> int:
    """By the host on which it runs."""
    return int(Path(f"/proc/{pid}/net/dev").read_text().partition("eth0:")[2].split()[0])


def memory(pids: Iterable[int], field: str) -> int:
    """Bytes in a field of smaps_rollup, such as Anonymous or Rss."""
    return sum(int(line.split()[1]) * 1024
               for pid in pids
               for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
               if line.startswith(f"{field}:"))


def catches(pid: int, signal: int) -> bool:
    mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return bool(int(mask, 16) >> (signal - 1) & 1)


def pipes(pids: Iterable[int]) -> int:
    links = set()
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            try:
                links.add(os.readlink(descriptor))
            except OSError:
                continue  # it has been closed meanwhile
    return sum(link.startswith("pipe:") for link in links)
