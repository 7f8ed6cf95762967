"""The load: wrk, iperf3, and many plain sockets."""

import re
import select
import signal
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from inttest.harness import NamespaceHost, Process, wait_until

from .stand import Running, Stand
from .usage import catches
from .web import ANSWER_SIZE, listens

MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}
IPERF_PORT = 5201


def _find(pattern: str, output: str) -> re.Match[str]:
    match = re.search(pattern, output)
    assert match, f"wrk printed no /{pattern}/:\n{output}"
    return match


@contextmanager
def wrk_running(client: NamespaceHost, url: str, connections: int, close: bool = False,
                most_seconds: float = 60) -> Iterator[Process]:
    """Its own durations are whole seconds, so it is interrupted instead, and then reports."""
    process = client.spawn("wrk", "--threads=1", f"--connections={connections}",
                           f"--duration={most_seconds:.0f}", "--timeout=20", "--latency",
                           *["--header=Connection: close"] * close, url)

    def has_started() -> bool:
        assert process.poll() is None, f"wrk has exited:\n{process.log()}"
        return catches(process.pid, signal.SIGINT)
    wait_until(has_started, "wrk to start")

    def has_ended() -> bool:
        """It sleeps on unless the signal happens to reach its main thread."""
        process.signal(signal.SIGINT)
        return process.poll() is not None
    try:
        yield process
    finally:
        process.signal(signal.SIGCONT)
        wait_until(has_ended, "wrk to end")
    output = process.log()
    assert "Socket errors" not in output and "Non-2xx" not in output, f"requests failed:\n{output}"


def latencies(stand: Stand, url: str) -> tuple[float, float]:
    """The p50 and p99 of one request after another, in microseconds."""
    with wrk_running(stand.client, url, 1) as process:
        time.sleep(0.3)

    def percentile(rank: int) -> float:
        number, unit = _find(rf"\s{rank}%\s+([\d.]+)(\w+)", process.log()).groups()
        return float(number) * MICROSECONDS[unit]
    return percentile(50), percentile(99)


def iperf(stand: Stand, proxy: Running, streams: int) -> tuple[float, float]:
    """Gigabits that the backend sent to the client, in all and per second."""
    server = stand.backend.spawn("iperf3", "--server", "--one-off", "--port", IPERF_PORT)
    wait_until(lambda: listens(stand.backend, IPERF_PORT), "iperf3")
    report = stand.client.run("iperf3", "--client", proxy.address, "--port", proxy.port,
                              "--parallel", streams, "--time", 1,
                              "--reverse", "--json").json()
    server.kill()
    received = report["end"]["sum_received"]
    return received["bytes"] * 8 / 1e9, received["bits_per_second"] / 1e9


def request(path: str = "/") -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n".encode()


class Caller:
    """One client that makes one request after another, and times each."""

    def __init__(self, host: NamespaceHost, proxy: Running, path: str) -> None:
        self.microseconds: list[float] = []
        self._question = request(path)
        self._room = bytearray(1 << 20)
        self._socket = host.connect(proxy.address, proxy.port)
        self._socket.sendall(self._question)
        beginning = self._socket.recv(len(self._room))
        head, _, _ = beginning.partition(b"\r\n\r\n")
        length = re.search(rb"^HTTP/1.1 200.*Content-Length: (\d+)", head, re.DOTALL)
        assert length, f"{proxy.name} answered {head!r}"
        self._answer_size = len(head) + 4 + int(length[1])
        self._take(self._answer_size - len(beginning))

    def _take(self, size: int) -> None:
        while size > 0:
            taken = self._socket.recv_into(self._room)
            assert taken, "the connection has ended"
            size -= taken

    def _call(self) -> None:
        self._socket.sendall(self._question)
        self._take(self._answer_size)

    def call_for(self, seconds: float) -> None:
        self._call()  # untimed, since it finds everything cold
        now = time.perf_counter()
        end = now + seconds
        while now < end:
            self._call()
            began, now = now, time.perf_counter()
            self.microseconds.append((now - began) * 1e6)

    def close(self) -> None:
        self._socket.close()


class OpenClients:
    """Many clients on one host."""

    def __init__(self, host: NamespaceHost, size: int) -> None:
        with host.namespace.entered():
            self.sockets = [socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                            for _ in range(size)]

    def close(self) -> None:
        for client in self.sockets:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()

    def storm(self, address: str, port: int, at_once: int = 0, path: str = "/") -> int:
        """Each connects, asks, and reads a kilobyte of the answer. Returns how many failed."""
        at_once = at_once or len(self.sockets)
        return sum(storm(self.sockets[start:start + at_once], (address, port), request(path))
                   for start in range(0, len(self.sockets), at_once))


def storm(clients: list[socket.socket], target: tuple[str, int], question: bytes,
          timeout: float = 20) -> int:
    waiting = {client.fileno(): client for client in clients}
    received = dict.fromkeys(waiting, 0)
    deadline = time.monotonic() + timeout
    with select.epoll() as poller:
        for client in clients:
            client.connect_ex(target)
        for client in clients:
            poller.register(client, select.EPOLLOUT)
        while waiting and time.monotonic() < deadline:
            for fd, events in poller.poll(1):
                try:
                    if events == select.EPOLLOUT:
                        waiting[fd].send(question)
                        poller.modify(fd, select.EPOLLIN)
                        continue
                    answer = waiting[fd].recv(2 * ANSWER_SIZE)
                except OSError:
                    answer = b""
                received[fd] += len(answer)
                if not answer or received[fd] >= ANSWER_SIZE:
                    poller.unregister(waiting.pop(fd))
    return sum(size < ANSWER_SIZE for size in received.values())


@contextmanager
def open_clients(host: NamespaceHost, size: int) -> Iterator[OpenClients]:
    clients = OpenClients(host, size)
    try:
        yield clients
    finally:
        clients.close()


class Downloads:
    """Clients that take a download as fast as it comes. They copy nothing, to spare their core."""

    def __init__(self, host: NamespaceHost, proxy: Running, count: int) -> None:
        self.received = 0
        self.sockets = [host.connect(proxy.address, proxy.port) for _ in range(count)]
        self._stopping = False
        self._thread = threading.Thread(target=self._read)

    def _read(self) -> None:
        room = bytearray(4 << 20)
        while not self._stopping:
            for client in select.select(self.sockets, [], [], 0.1)[0]:
                self.received += client.recv_into(room, 0, socket.MSG_TRUNC)

    def __enter__(self) -> "Downloads":
        for client in self.sockets:
            client.sendall(request("/download") * 20)
        self._thread.start()
        wait_until(lambda: self.received >= 5_000_000 * len(self.sockets), "the downloads")
        return self

    def stall(self) -> None:
        self._stopping = True
        self._thread.join()

    def __exit__(self, *_: object) -> None:
        self.stall()
        for client in self.sockets:
            client.close()
