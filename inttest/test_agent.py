"""`cplb agent`: the node-local balancer of a worker."""

import json

import pytest

from inttest.controlplane import ControlPlane, KubectlLoop
from inttest.fakeapi import TOKEN, FakeApi
from inttest.harness import CONTROLLERS, PROXY_PORT, Stream, endpoint, spread, wait_until
from inttest.pki import Authority

A, B, C = map(endpoint, CONTROLLERS)
AGENT = endpoint("127.0.0.1", PROXY_PORT)
QUICK_HEALTH = {"interval": "500ms"}
PROXY_USER, PROXY_PASSWORD = "worker", "sesame-42"


def agent_spec(server=None, kubeconfig=None, use_proxy=False, **cplb):
    agent = {"useProxy": use_proxy} | ({"server": f"https://{server}"} if server else {})
    discovery = {"discovery": {"kubeconfig": str(kubeconfig)}} if kubeconfig else {}
    return {"cplb": {"agent": agent, "health": QUICK_HEALTH} | discovery | cplb}


def start_agent(lab, spec, **options):
    return lab.daemon(lab.worker, spec, mode="agent", **options)


def ranks(agent):
    return {backend["address"]: backend["rank"] for backend in agent.status()["backends"]}


def routes(agent):
    return set(agent.status()["routes"]["addresses"])


def served_by(lab):
    """The one server that gets all new connections."""
    (name,) = spread(lab.worker, "127.0.0.1", PROXY_PORT, count=5)
    return name


def start_proxy(host, kind):
    """A forward proxy from Debian. Returns its URL."""
    if kind == "http":
        settings = f"Port 3128\nListen {host.address}\nBasicAuth {PROXY_USER} {PROXY_PASSWORD}\n"
        host.spawn("tinyproxy", "-d", "-c", host.write("tinyproxy.conf", settings))
    else:
        host.spawn("microsocks", "-i", host.address, "-p", 3128, "-u", PROXY_USER,
                   "-P", PROXY_PASSWORD)
    wait_until(lambda: host.connect(host.address, 3128)).close()
    return f"{kind}://{PROXY_USER}:{PROXY_PASSWORD}@{host.address}:3128"


def cut_off(host, *addresses):
    host.ip(*(f"route add prohibit {address}" for address in addresses))


@pytest.fixture
def cluster(lab):
    """Makes stand-in API servers, and gives the worker a kubeconfig that names the agent."""
    authority = Authority()
    apis = []

    def add(host, *listed):
        apis.append(FakeApi(host, authority, [each.address for each in listed]))
        return apis[-1]
    add.kubeconfig = lab.worker.write("kubelet.conf",
                                      json.dumps(authority.kubeconfig(AGENT, {"token": TOKEN})))
    yield add
    for api in apis:
        api.close()


def test_the_configured_server_is_the_last_resort(lab):
    servers = {host.name: lab.server(host) for host in lab.controllers}
    agent = start_agent(lab, agent_spec(C, backends=[A, B]))
    wait_until(lambda: set(ranks(agent).values()) == {"preferred"})
    assert agent.status()["standby"]["address"] == C

    first = served_by(lab)
    assert first != "c3" and ranks(agent)[servers[first].endpoint] == "active"
    servers[first].kill()
    second = served_by(lab)
    assert second not in (first, "c3")
    servers[second].kill()
    assert served_by(lab) == "c3"


def test_the_stored_list_belongs_to_the_configured_server(lab, cluster):
    api = cluster(lab.c1, lab.c2, lab.c3)
    agent = start_agent(lab, agent_spec(A, cluster.kubeconfig))
    wait_until(lambda: routes(agent) == {B, C})
    agent.stop()
    api.close()

    lab.server(lab.c2)
    agent.start()
    assert routes(agent) == {B, C}
    assert served_by(lab) == "c2"

    other = endpoint(lab.client.address)
    agent.stop()
    agent.write_spec(agent_spec(other, cluster.kubeconfig))
    agent.start()
    assert set(agent.backends()) == {other}


def test_a_reload_to_another_server_leaves_the_old_cluster(lab, cluster):
    cluster(lab.c1, lab.c1, lab.c2)
    cluster(lab.c3, lab.c3)
    agent = start_agent(lab, agent_spec(A, cluster.kubeconfig))
    wait_until(lambda: routes(agent) == {A, B})
    agent.reload(agent_spec(C, cluster.kubeconfig))
    assert routes(agent) == {C}
    wait_until(lambda: agent.status()["routes"]["source"] == "discovery")
    assert routes(agent) == {C} and agent.status()["discovery"]["server"] == C


def test_after_a_total_outage_it_asks_the_configured_server(lab, cluster):
    door = cluster(lab.client, lab.c1)
    old = cluster(lab.c1, lab.c1)
    agent = start_agent(lab, agent_spec(door.endpoint, cluster.kubeconfig))
    door.wait_for_watch()
    door.close()
    old.wait_for_watch()
    wait_until(lambda: agent.backends()[A] == "up")

    lab.c1.unplug()
    cluster(lab.client, lab.c2, lab.c3)
    wait_until(lambda: routes(agent) == {B, C})


def test_proxy_variables_count_only_by_opt_in_and_for_each_backend(lab):
    lab.server(lab.c1), lab.server(lab.c2)
    environment = {"HTTPS_PROXY": start_proxy(lab.client, "http"), "NO_PROXY": "192.0.2.12/31"}
    cut_off(lab.worker, lab.c1.address)
    cut_off(lab.client, lab.c2.address)
    agent = start_agent(lab, agent_spec(backends=[A, B]), env=environment)
    wait_until(lambda: agent.backends() == {A: "down", B: "up"})

    agent.reload(agent_spec(backends=[A, B], use_proxy=True, algorithm="roundRobin"))
    wait_until(lambda: agent.backends() == {A: "up", B: "up"})
    assert set(spread(lab.worker, "127.0.0.1", PROXY_PORT)) == {"c1", "c2"}
    with Stream(lab.worker, "127.0.0.1", PROXY_PORT) as stream:
        agent.cli("upgrade")
        assert stream.works()
    assert PROXY_PASSWORD not in agent.log() + json.dumps(agent.status())


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(lab):
    environment = {"HTTPS_PROXY": f"ftp://{PROXY_USER}:{PROXY_PASSWORD}@{lab.client.address}"}
    agent = start_agent(lab, agent_spec(A, use_proxy=True), env=environment, start=False)
    assert agent.start(wait=False).wait() == 1
    assert "HTTPS_PROXY" in agent.log() and PROXY_PASSWORD not in agent.log()


@pytest.mark.kubernetes
@pytest.mark.timeout(400)
def test_kubectl_goes_on_while_servers_are_killed_hung_and_replaced(lab):
    plane = ControlPlane(lab, ["--shutdown-delay-duration=5s"]).start(*lab.controllers)
    agent = start_agent(lab, agent_spec(A, plane.kubeconfig(AGENT)))
    wait_until(lambda: agent.backends() == {A: "up", B: "up", C: "up"}, timeout=60)

    def active():
        """Each call must succeed, though a probe that is slow may leave none active."""
        for _ in range(20):
            plane.kubectl(lab.worker, "get", "namespaces", server=AGENT)
            ranked = ranks(agent)
            for server in plane.servers.values():
                if ranked.get(server.endpoint) == "active":
                    return server
        raise AssertionError(f"no server is active: {ranked}")

    # Only a request that is under way on a dying server may fail, so these come after it.
    killed = active()
    killed.kill()
    hung = active()
    hung.freeze()
    wait_until(lambda: agent.backends().get(hung.endpoint, "down") == "down")
    last = active()
    assert len({killed, hung, last}) == 3
    hung.kill()

    fourth = lab.host("c4", 14)
    plane.start(fourth)
    wait_until(lambda: agent.backends().get(plane.servers[fourth].endpoint) == "up", timeout=60)
    with KubectlLoop(plane, lab.worker, AGENT) as loop:
        loop.wait_for_progress()
        last.stop()
        loop.wait_for_progress()
    assert not loop.failures
    assert active() is plane.servers[fourth]

    for kind, number in (("http", 41), ("socks5", 42)):
        check_through_proxy(lab, plane, fourth, kind, number)


def check_through_proxy(lab, plane, controller, kind, number):
    """Connections, probes and discovery, from a worker that has no other way."""
    worker = lab.host(f"{kind}-worker", number)
    server = plane.servers[controller].endpoint
    cut_off(worker, "192.0.2.0/28")
    agent = lab.daemon(worker, agent_spec(server, plane.kubeconfig(AGENT), use_proxy=True),
                       mode="agent", env={"HTTPS_PROXY": start_proxy(
                           lab.host(f"{kind}-proxy", number + 2), kind)})
    wait_until(lambda: agent.status()["discovery"]["state"] == "watching")
    wait_until(lambda: agent.backends()[server] == "up")
    assert "kube-system" in plane.kubectl(worker, "get", "namespaces", server=AGENT).stdout
    assert PROXY_PASSWORD not in agent.log() + json.dumps(agent.status())
