"""A certificate authority and kubeconfigs, made with the openssl command."""

import base64
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


def _openssl(*words: str | Path, stdin: str = "") -> str:
    return subprocess.run(["openssl", *words], input=stdin, check=True, capture_output=True,
                          text=True).stdout


def _split(pem: str) -> tuple[str, str]:
    at = pem.index("-----BEGIN CERTIFICATE")
    return pem[:at], pem[at:]


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


@dataclass(frozen=True)
class Identity:
    key: str
    certificate: str

    @property
    def user(self) -> dict[str, str]:
        """As a kubeconfig embeds it."""
        return {"client-certificate-data": _base64(self.certificate),
                "client-key-data": _base64(self.key)}


class Authority:
    def __init__(self) -> None:
        self.key, self.certificate = _split(_openssl(
            "req", "-x509", *NEW_KEY, "-keyout", "-", "-days", "365", "-subj", "/CN=lab-ca"))

    def issue(self, subject: str, names: Sequence[str] = (), days: int = 365) -> Identity:
        """`names` are addresses or DNS names. With negative `days` it has expired."""
        extension = ",".join(
            f"IP:{name}" if ":" in name or name[0].isdigit() else f"DNS:{name}" for name in names)
        key, request = _split(_openssl(
            "req", "-new", *NEW_KEY, "-keyout", "-", "-subj", subject,
            *(["-addext", f"subjectAltName={extension}"] if names else [])))
        with tempfile.NamedTemporaryFile("w") as own:
            print(self.key, self.certificate, sep="", file=own, flush=True)
            return Identity(key, _openssl("x509", "-req", "-CA", own.name, "-days", str(days),
                                          "-copy_extensions", "copy", stdin=request))

    def kubeconfig(self, server: str, user: dict[str, str]) -> dict[str, Any]:
        """For `server`, a host and port."""
        cluster = {"server": f"https://{server}",
                   "certificate-authority-data": _base64(self.certificate)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
        }
