"""How long a silent client of `cplb agent` takes to learn that its server has lost power."""

import argparse
import math
import sys
import time
from pathlib import Path

from bench.arguments import program
from bench.failover.report import machine
from bench.failover.trials import detach
from bench.instances.__main__ import cell
from bench.proxy.report import record
from inttest.harness import PROXY_PORT, ROOT, Lab, Stream, cplb_binary, wait_until

PAGE = ROOT / "docs" / "agent.md"
PLACE = "bench agent"
INTERVAL = 1.0  # of the default checks
GIVE_UP = 30.0


def run_trial(binary: Path, phase: float) -> float:
    """`phase` delays the cut, so that trials cover the time between two checks."""
    with Lab() as lab:
        servers = {host.name: (host, lab.server(host)) for host in lab.controllers}
        spec = {"cplb": {"backends": [server.endpoint for _, server in servers.values()]}}
        agent = lab.daemon(lab.worker, spec, mode="agent", binary=binary)
        wait_until(lambda: set(agent.backends().values()) == {"up"})
        with Stream(lab.worker, "127.0.0.1", PROXY_PORT) as client:
            host, _ = servers[client.server]
            time.sleep(2 * INTERVAL + phase)
            cut = detach(lab, host)
            return time.monotonic() - cut if client.ended(GIVE_UP) else math.inf


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench agent", description=__doc__)
    parser.add_argument("--trials", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--versus", type=program, metavar="BINARY", help="another build of cplb")
    parser.add_argument("--record", action="store_true", help="write the table into docs/agent.md")
    arguments = parser.parse_args()
    if arguments.trials <= 0:
        parser.error("--trials must be positive")

    builds = {"cplb": cplb_binary()}
    if arguments.versus:
        builds["versus"] = arguments.versus.resolve()
    table = "| median (worst) | trials | a silent client is reset |\n| --- | --- | --- |\n"
    for name, binary in builds.items():
        samples = [run_trial(binary, INTERVAL * trial / arguments.trials)
                   for trial in range(arguments.trials)]
        print(f"{name}:", *(f"{sample:.2f}" for sample in samples), file=sys.stderr)
        table += f"| {name} | {len(samples)} | {cell(samples, '{:.2f} s')} |\n"
    table += f"\n{machine()}"
    print(table)
    return 0 if not arguments.record or record(PAGE, PLACE, table) else 1


if __name__ == "__main__":
    sys.exit(main())
