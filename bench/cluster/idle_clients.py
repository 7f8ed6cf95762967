"""A process that holds silent connections: idle_clients SOURCE COUNT ADDRESS:PORT...

It opens them, and prints how many it got. Given a time on the monotonic clock, it watches them
until then, tries each, and prints a Fate. They are reset when its input ends.
"""

import json
import select
import socket
import sys
import time
from itertools import cycle
from typing import NamedTuple

from bench.failover.clients import SILENT_LIMIT, discard, unanswered
from bench.proxy.load import request, storm

BATCH = 100
IP_BIND_ADDRESS_NO_PORT = 24


class Fate(NamedTuple):
    survived: int
    woken: int
    last_woken_at: float


def _socket(source: str) -> socket.socket:
    client = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    client.setsockopt(socket.IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
    client.bind((source, 0))
    return client


def _open(source: str, count: int, targets: list[str]) -> tuple[list[socket.socket], int]:
    """Gives up at the first batch that is not served whole, and says how many of it failed."""
    clients: list[socket.socket] = []
    failed = 0
    turns = cycle(targets)
    while len(clients) < count and not failed:
        address, _, port = next(turns).partition(":")
        batch = [_socket(source) for _ in range(min(BATCH, count - len(clients)))]
        clients += batch
        failed = storm(batch, (address, int(port)), request(), SILENT_LIMIT)
    return clients, failed


def _watch(clients: list[socket.socket], poller: select.epoll, deadline: float) -> Fate:
    silent = {client.fileno(): client for client in clients}
    last_woken_at = 0.0
    while silent and (left := deadline - time.monotonic()) > 0:
        for descriptor, _ in poller.poll(left):
            del silent[descriptor]
            last_woken_at = time.monotonic()
    broken = unanswered(list(silent.values()), SILENT_LIMIT)
    return Fate(len(silent) - broken, len(clients) - len(silent), last_woken_at)


def main(source: str, count: str, *targets: str) -> None:
    clients, failed = _open(source, int(count), list(targets))
    with select.epoll() as poller:
        for client in clients:
            poller.register(client, select.EPOLLRDHUP | select.EPOLLONESHOT)
        print(len(clients) - failed, flush=True)
        for line in sys.stdin:
            print(json.dumps(_watch(clients, poller, float(line))), flush=True)
    for client in clients:
        discard(client)


if __name__ == "__main__":
    main(*sys.argv[1:])
