"""Each kind of credential against real API servers. test_demo.py has the rolling restart."""

import re

import pytest

from inttest.controlplane import LOCAL, ControlPlane
from inttest.harness import PROXY_PORT, ROOT, endpoint, make_spec, wait_until

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(400)]


def documented_rbac():
    """The manifest in the manual, word for word."""
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/discovery.md").read_text(), re.S)
    (manifest,) = [block for block in blocks if "RoleBinding" in block]
    return manifest


def routes(daemon):
    return set(daemon.status()["routes"]["addresses"])


def discovery(daemon):
    return daemon.status()["discovery"]


def test_the_documented_rights_suffice_and_a_kubelet_needs_none(lab):
    plane = ControlPlane(lab).start(lab.c1, lab.c2)
    first, second = plane.servers.values()
    both = {first.endpoint, second.endpoint}

    account = plane.service_account("cplb", "kube-system")
    controller = lab.daemon(lab.c1, make_spec(
        backends=None, rebalance={"window": "40s"},
        discovery={"kubeconfig": str(plane.kubeconfig(LOCAL, account))}))
    node = plane.authority.issue("/O=system:nodes/CN=system:node:worker").user
    kubelet_conf = plane.kubeconfig(endpoint("127.0.0.1", PROXY_PORT), node)
    agent = lab.daemon(lab.worker, mode="agent", spec={"cplb": {
        "agent": {"server": f"https://{first.endpoint}"},
        "discovery": {"kubeconfig": str(kubelet_conf)}}})

    wait_until(lambda: 'cannot list resource "endpointslices"' in discovery(controller)["cause"])
    assert routes(controller) == {LOCAL}
    plane.administer("apply", "-f", "-", stdin=documented_rbac())
    wait_until(lambda: routes(controller) == both, timeout=60)
    wait_until(lambda: routes(agent) == both, timeout=60)
    assert discovery(agent)["state"] == "polling"
    wait_until(lambda: controller.status()["rebalance"]["basis"] == "metrics", timeout=60)
    wait_until(lambda: set(controller.backends().values()) == {"up"})
    assert "readiness" not in controller.warnings()
    assert discovery(controller)["state"] == "watching"

    # The local server goes, so the news must come from the other.
    first.stop()
    wait_until(lambda: routes(controller) == routes(agent) == {second.endpoint}, timeout=60)
    assert "kube-system" in plane.kubectl(lab.client, "get", "namespaces").stdout

    # The last one to stop leaves the list empty.
    second.stop()
    wait_until(lambda: discovery(controller)["state"] == "failing", timeout=60)
    assert routes(controller) == routes(agent) == {second.endpoint}
