"""The light backend: nginx, with answers of a few sizes and a count of what it has served."""

import os
import re
from dataclasses import dataclass

from inttest.harness import NamespaceHost, endpoint, http_get, wait_until

from .contenders import nginx_command

WEB_PORT, STATUS_PORT = 8080, 8081
ANSWER_SIZE = 1024
LARGE_ANSWER_SIZE = 128 << 10
BULK_ANSWER_SIZE = 4 << 20
DOWNLOAD_SIZE = 1 << 30


@dataclass
class WebStatus:
    connections: int
    requests: int  # but for those that asked for this


def listens(host: NamespaceHost, port: int) -> bool:
    return bool(host.run("ss", "-Hltn", f"sport = {port}").stdout)


class WebServer:
    def __init__(self, host: NamespaceHost, port: int = WEB_PORT) -> None:
        self.host = host
        self.endpoint = endpoint(host.address, port)
        self._status_requests = 0
        os.truncate(host.write("download", b"", 0o644), DOWNLOAD_SIZE)
        host.write("large", bytes(LARGE_ANSWER_SIZE), 0o644)
        host.write("bulk", bytes(BULK_ANSWER_SIZE), 0o644)
        temporary = "".join(f"{kind}_temp_path {host.directory};"
                            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        self.process = host.spawn(*nginx_command(host, "web", 1, f"""
http {{
    {temporary}
    access_log off;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
    client_header_timeout 1h;
    server {{
        listen {port} backlog=65535;
        location / {{ return 200 "{"x" * ANSWER_SIZE}"; }}
        location /large {{ root {host.directory}; output_buffers 1 16k; }}
        location /bulk {{ root {host.directory}; sendfile on; }}
        location /download {{ root {host.directory}; sendfile on; }}
    }}
    server {{
        listen {STATUS_PORT};
        stub_status;
    }}
}}"""))
        wait_until(lambda: listens(host, port), "the web server")

    def status(self) -> WebStatus:
        _, page = http_get(self.host, self.host.address, STATUS_PORT)
        connections, _, _, requests, *_ = map(int, re.findall(r"\d+", page))
        self._status_requests += 1
        return WebStatus(connections, requests - self._status_requests)
