"""A client of every VIP."""

import math
import select
import socket
import time
from collections.abc import Sequence

from bench.failover.clients import ATTEMPT_GAP, GIVE_UP, REQUEST, answered, discard
from inttest.harness import NamespaceHost

ROUND = 0.1  # for the handshakes with all VIPs; those that have none by then are tried again
ANSWER_LIMIT = 1.0


def _ask(host: NamespaceHost, port: int, vips: set[str], patience: float) -> set[str]:
    """Connects to all at once, and returns those that answer a request."""
    attempts: dict[int, tuple[str, socket.socket]] = {}
    asked: set[int] = set()
    working: set[str] = set()
    with select.epoll() as poller:
        with host.namespace.entered():
            for vip in vips:
                connection = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                attempts[connection.fileno()] = vip, connection
                connection.connect_ex((vip, port))
                poller.register(connection, select.EPOLLOUT)
        start = time.monotonic()
        while len(working) < len(vips):
            left = start + (ANSWER_LIMIT if asked else patience) - time.monotonic()
            if not (ready := poller.poll(max(left, 0))):
                break
            for descriptor, events in ready:
                vip, connection = attempts[descriptor]
                if events == select.EPOLLOUT:
                    asked.add(descriptor)
                    poller.modify(connection, select.EPOLLIN)
                    connection.send(REQUEST)
                    continue
                asked.discard(descriptor)
                poller.unregister(connection)
                if answered(connection):
                    working.add(vip)
    for _, connection in attempts.values():
        discard(connection)
    return working


def all_answered_at(host: NamespaceHost, port: int, vips: Sequence[str]) -> float:
    """Only the first VIP is tried until it answers, which spares the cores."""
    deadline = time.monotonic() + GIVE_UP
    for silent, patience in (({vips[0]}, ATTEMPT_GAP), (set(vips[1:]), ROUND)):
        while silent:
            if time.monotonic() > deadline:
                return math.inf
            silent -= _ask(host, port, silent, patience)
    return time.monotonic()
