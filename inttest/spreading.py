"""Clusters with spread, in each of the ways that the bytes can be carried."""

from collections import Counter
from typing import Any

import pytest

from inttest.harness import (API_PORT, VIP, Cluster, Host, Lab, NamespaceHost, Spec, Stream,
                             make_spec, spread, wait_until)
from inttest.test_external import Balancer

each_mode = pytest.mark.parametrize("mode", ["proxy", "kernel", "haproxy"])


def spread_spec(host: Host, mode: str = "proxy", vip: str = VIP, **settings: Any) -> Spec:
    if mode == "kernel":
        settings["keepalived"] = {"disableLoadBalancer": True}
    elif mode != "proxy":
        settings["external"] = Balancer(host, mode).settings()
    return make_spec(vip, **{"spread": True, **settings})


class ExternalCluster(Cluster):
    """Each host runs HAProxy or nginx too."""

    program: str

    def start(self, *hosts: Host) -> None:
        super().start(*hosts)
        for host in hosts or self.hosts:
            Balancer(host, self.program).start()


def wait_for_spread(cluster: Cluster) -> Host:
    """Waits until each running node takes a share, and returns the holder."""
    holder = cluster.settle()
    running = [daemon for daemon in cluster.daemons.values() if daemon.running]

    def settled(status: Any) -> bool:
        cause = status["spread"]["cause"]
        return bool(status["spread"]["active"] and status.get("external", {}).get("current", True)
                    and ("a share" in cause or f"to {len(running)} of" in cause))
    wait_until(lambda: all(settled(daemon.status()) for daemon in running), "spread",
               cluster.timeout)
    return holder


def start_spreading(lab: Lab, mode: str = "proxy", vip: str = VIP,
                    **settings: Any) -> tuple[Cluster, Host]:
    """Three controllers, once all take a share; and the holder."""
    cluster = lab.cluster(lambda host: spread_spec(host, mode, vip, **settings))
    if mode not in ("proxy", "kernel"):
        cluster = ExternalCluster(cluster.daemons, cluster.servers, cluster.vip, cluster.port)
        cluster.program = mode
        for host in cluster.hosts:
            Balancer(host, mode).start()
    return cluster, wait_for_spread(cluster)


def open_streams(cluster: Cluster, client: NamespaceHost, count: int, port: int = API_PORT,
                 **options: Any) -> list[Stream]:
    """Returns once every running node knows of them all."""
    streams = [Stream(client, cluster.vip, port, **options) for _ in range(count)]
    running = [daemon for daemon in cluster.daemons.values() if daemon.running]

    def known() -> bool:
        flows = [daemon.status()["channel"]["flows"] for daemon in running]
        total = sum(each["own"] for each in flows)
        return total >= count and all(each["own"] + each["mirrored"] >= total for each in flows)
    wait_until(known, "the connections to be replicated", cluster.timeout)
    return streams


def peer_address(client: NamespaceHost, vip: str = VIP) -> str:
    """The address from which the server sees a new connection come."""
    with client.connect(vip) as connection:
        connection.sendall(b"PEER\n")
        return connection.recv(100).decode().strip()
