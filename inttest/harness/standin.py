"""A stand-in for an API server: standin.py NAME PORT DIRECTORY [ADDRESS].

The client speaks first, with or without TLS, in HTTP or in lines:

    NAME      answers with the server's name, and waits for another line
    PEER      the same with the client's address
    ECHO      answers with the name, then sends back each byte, and closes after the client has
    BULK n    sends n bytes, counting from 0 to 250 over and over, and closes
    SINK      reads until the client half-closes, and answers with the length and the CRC-32

/readyz answers as the file DIRECTORY/readyz says: a status, seconds of delay, and any checks that
fail. Other paths answer with the name. The script stands alone, and imports little so as to start
quickly.
"""

import socket
import sys
import threading
import time
import zlib
from io import BufferedReader

TLS_HANDSHAKE = b"\x16"
PATTERN = bytes(range(251)) * 1024


class StandIn:
    def __init__(self, name: str, directory: str) -> None:
        self.name = f"{name}\n".encode()
        self.directory = directory
        self.lock = threading.Lock()
        self.tls: object = None

    def secure(self, connection: socket.socket) -> socket.socket:
        import ssl
        with self.lock:
            if not isinstance(self.tls, ssl.SSLContext):
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(f"{self.directory}/server.pem")
                self.tls = context
            context = self.tls
        return context.wrap_socket(connection, server_side=True)

    def readiness(self) -> tuple[int, bytes]:
        """Reads the file again while it delays, so that a hang ends when the test says so."""
        start = time.monotonic()
        while True:
            with open(f"{self.directory}/readyz") as file:
                status, delay, *failing = file.read().split()
            if time.monotonic() - start >= float(delay):
                body = "".join(f"[+]ping ok\n[-]{name} failed: reason withheld\n"
                               for name in failing)
                return int(status), body.encode() or self.name
            time.sleep(0.1)

    def answer_http(self, connection: socket.socket, reader: BufferedReader, path: bytes) -> bool:
        keep_open = True
        while header := reader.readline().strip():
            keep_open &= header.lower() != b"connection: close"
        status, body = self.readiness() if path.startswith(b"/readyz") else (200, self.name)
        connection.sendall(b"HTTP/1.1 %d Stand-in\r\nContent-Length: %d\r\n\r\n%s"
                           % (status, len(body), body))
        return keep_open

    def answer(self, connection: socket.socket, reader: BufferedReader) -> bool:
        """Serves one request, and says whether another may follow."""
        match reader.readline(4096).split():
            case [b"GET", path, version]:
                return self.answer_http(connection, reader, path) and version == b"HTTP/1.1"
            case [b"NAME"]:
                connection.sendall(self.name)
                return True
            case [b"PEER"]:
                address = connection.getpeername()[0].removeprefix("::ffff:")
                connection.sendall(f"{address}\n".encode())
                return True
            case [b"ECHO"]:
                connection.sendall(self.name)
                while data := reader.read1(65536):
                    connection.sendall(data)
            case [b"BULK", size]:
                for sent in range(0, int(size), len(PATTERN)):
                    connection.sendall(PATTERN[:int(size) - sent])
            case [b"SINK"]:
                length = checksum = 0
                while data := reader.read1(65536):
                    length, checksum = length + len(data), zlib.crc32(data, checksum)
                connection.sendall(b"%d %d\n" % (length, checksum))
        return False

    def serve(self, connection: socket.socket) -> None:
        try:
            if connection.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
                connection = self.secure(connection)
            with connection.makefile("rb") as reader:
                while self.answer(connection, reader):
                    pass
        except OSError:
            pass  # clients are cut off on purpose all the time
        finally:
            connection.close()


def main(name: str, port: str, directory: str, address: str = "::") -> None:
    threading.stack_size(512 * 1024)
    server = StandIn(name, directory)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, int(port)), family=family, backlog=4096,
                                    dualstack_ipv6=address == "::")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print("listening", flush=True)
    while True:
        threading.Thread(target=server.serve, args=(listener.accept()[0],), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
