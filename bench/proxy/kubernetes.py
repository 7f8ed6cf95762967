"""A real kube-apiserver over HTTP/2 and TLS: a large LIST, and one change sent to many watches."""

import http.client
import json
import select
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from inttest.controlplane import ControlPlane
from inttest.harness import API_PORT, Host, Process, endpoint, wait_until
from inttest.harness.host import Word

from .figures import Table
from .stand import Running, Stand

LISTED, LISTED_SIZE = 1000, 30_000
WATCHES, CHANGES, CHANGE_SIZE = 50, 100, 3000
LIST_PATH = "/api/v1/namespaces/kube-public/configmaps"
WATCH_PATH = "/api/v1/namespaces/default/configmaps"
TAP_PORT = 6999


class Api:
    """The administrator's own connection, straight to the server."""

    def __init__(self, stand: Stand) -> None:
        self.plane = ControlPlane(stand.lab).start(stand.backend)
        self._connection = http.client.HTTPConnection(stand.backend.address)
        context = ssl.create_default_context(cadata=self.plane.authority.certificate)
        plain = stand.backend.connect("127.0.0.1", API_PORT, 60)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection.sock = context.wrap_socket(plain, server_hostname="kubernetes")
        self.changes = 0
        for number in range(LISTED):
            self._write("POST", LIST_PATH, f"listed-{number}", "x" * LISTED_SIZE)
        self._write("POST", WATCH_PATH, "watched", "first")

    def _write(self, method: str, path: str, name: str, text: str) -> None:
        body = json.dumps({"metadata": {"name": name}, "data": {"text": text}})
        headers = {"Authorization": f"Bearer {self.plane.ADMIN_TOKEN}",
                   "Content-Type": "application/json"}
        self._connection.request(method, path, body, headers)
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status < 300, answer

    def change(self) -> str:
        """Returns a text that only this change's event holds."""
        self.changes += 1
        mark = f"change {self.changes}."
        self._write("PUT", f"{WATCH_PATH}/watched", "watched", "x" * CHANGE_SIZE + mark)
        return mark

    def curl(self, proxy: Running, path: str) -> list[Word]:
        return ["curl", "--silent", "--show-error", "--fail", "--http2", "--no-buffer",
                "--cacert", self.plane.directory / "ca.pem",
                "--header", f"Authorization: Bearer {self.plane.ADMIN_TOKEN}",
                "--connect-to", f"::{proxy.address}:{proxy.port}", f"https://kubernetes{path}"]

    def fetch_list(self, client: Host, proxy: Running) -> int:
        return int(client.run(*self.curl(proxy, LIST_PATH), "--output", "/dev/null",
                              "--write-out", "%{size_download}").stdout)

    def close(self) -> None:
        self._connection.close()
        for server in self.plane.servers.values():
            server.kill()
        self.plane.etcd.kill()


def _wait_for(api: Api, mark: str, watches: list[Process]) -> None:
    """curl can sit on an event until more arrive, so a watch that lags gets another change."""
    for watch in watches:
        def has_seen() -> bool:
            assert watch.poll() is None, f"a watch has ended: {watch.log()[-500:]}"
            if mark not in watch.log():
                api.change()
            return mark in watch.log()
        wait_until(has_seen, f"a watch to see {mark!r}")


@contextmanager
def _watching(api: Api, client: Host, proxy: Running, count: int) -> Iterator[list[Process]]:
    command = api.curl(proxy, f"{WATCH_PATH}?watch=true")
    watches = [client.spawn(*command) for _ in range(count)]
    _wait_for(api, "ADDED", watches)
    yield watches
    for watch in watches:
        watch.kill()
        watch.log_path.unlink()


def _send_changes(api: Api, watches: list[Process]) -> None:
    _wait_for(api, [api.change() for _ in range(CHANGES)][-1], watches)


def _tap(stand: Stand, listener: socket.socket, sizes: Counter[int]) -> None:
    """Relays one connection, and counts the sizes of the server's TLS records."""
    unread = b""
    with listener.accept()[0] as client, stand.proxy.connect(stand.backend.address) as server:
        while True:
            source = select.select([client, server], [], [])[0][0]
            try:
                if not (data := source.recv(1 << 16)):
                    return
                (server if source is client else client).sendall(data)
            except ConnectionError:
                return
            unread += data if source is server else b""
            while len(unread) >= (size := 5 + int.from_bytes(unread[3:5], "big")):
                sizes[size] += 1
                unread = unread[size:]


@contextmanager
def _record_sizes(stand: Stand, table: Table, what: str) -> Iterator[Running]:
    sizes: Counter[int] = Counter()
    with stand.proxy.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((stand.proxy.address, TAP_PORT))
        listener.listen()
        tap = threading.Thread(target=_tap, args=(stand, listener, sizes), daemon=True)
        tap.start()
        yield Running("tap", stand.proxy.address, TAP_PORT, None)
        tap.join()
    common = ", ".join(f"{size:,} bytes ({count / sizes.total():.0%})"
                       for size, count in sizes.most_common(3))
    table.notes.append(f"The commonest sizes of the server's TLS records in {what}: {common}.")


def kubernetes(stand: Stand, table: Table) -> None:
    api = Api(stand)
    server = endpoint(stand.backend.address)
    with _record_sizes(stand, table, "the LIST") as tap:
        size = api.fetch_list(stand.client, tap)
    with _record_sizes(stand, table, "a watch") as tap:
        with _watching(api, stand.client, tap, 1) as watches:
            _send_changes(api, watches)

    listing = table.more(f"a LIST of {size / 1e6:.0f} MB", "Gbit per CPU second")
    for proxy in stand.turns(7, server):
        before = proxy.cpu_seconds()
        gigabits = api.fetch_list(stand.client, proxy) * 8 / 1e9
        listing.add(proxy.name, gigabits / (proxy.cpu_seconds() - before))

    events = table.more(f"{CHANGE_SIZE // 1000} KB events to {WATCHES} watches", "per CPU second")
    for proxy in stand.turns(3, server):
        with _watching(api, stand.client, proxy, WATCHES) as watches:
            changes, before = api.changes, proxy.cpu_seconds()
            _send_changes(api, watches)
            sent = (api.changes - changes) * WATCHES
            events.add(proxy.name, sent / (proxy.cpu_seconds() - before))
    api.close()
