"""A reload does not swap backends that work for ones that do not."""

import pytest

from inttest.harness import (API_PORT, CONTROLLERS, VIP, Traffic, ask_name, endpoint, make_spec,
                             spread, wait_until)
from inttest.test_discovery import api, world  # noqa: F401

WRONG_PORT = 6433
WRONG = [endpoint(address, WRONG_PORT) for address in CONTROLLERS]


def start(lab, **settings):
    daemon = lab.daemon(lab.c1, make_spec(**settings))
    wait_until(lambda: lab.c1.has_address(VIP) and "up" in daemon.backends().values())
    return daemon


def reload(daemon, spec, *flags):
    """The settings that wait."""
    daemon.write_spec(spec)
    return {entry["setting"] for entry in daemon.cli("reload", "--json", *flags).json()["waiting"]}


def test_a_wrong_port_in_backends_waits_until_one_answers_there(lab):
    servers = [lab.server(host) for host in lab.controllers]
    daemon = start(lab)
    wait_until(lambda: set(daemon.backends().values()) == {"up"})
    with Traffic(lab.client) as traffic:
        assert reload(daemon, make_spec(backends=WRONG), "--dry-run") == {"backends"}
        assert not daemon.status()["waiting"] and str(WRONG_PORT) not in daemon.log()
        assert daemon.cli("reload", "--strict", check=False).returncode == 1

        assert reload(daemon, make_spec(backends=WRONG)) == {"backends"}
        assert f"{WRONG[0]}: a check failed: connection refused" in daemon.warnings()
        assert list(daemon.backends()) == [server.endpoint for server in servers]
        traffic.wait_for_progress()

        lab.server(lab.c2, port=WRONG_PORT, name="moved")
        wait_until(lambda: list(daemon.backends()) == WRONG and not daemon.status()["waiting"])
        assert set(spread(lab.client, count=6)) == {"moved"}
        traffic.wait_for_progress()
    assert not traffic.failed and not traffic.broken


def test_routes_set_is_immediate_and_a_list_that_it_hides_does_not_wait(lab):
    lab.server(lab.c1)
    daemon = start(lab)
    daemon.cli("routes", "set", WRONG[0])
    assert list(daemon.backends()) == WRONG[:1]
    daemon.cli("routes", "set", endpoint(lab.c1.address))
    assert not reload(daemon, make_spec(backends=WRONG))


def test_backends_that_are_unready_are_still_better_than_none(lab):
    server = lab.server(lab.c1)
    daemon = start(lab, backends=[server.endpoint])
    server.set_readyz(500)
    assert reload(daemon, make_spec(backends=WRONG[:1]))
    assert ask_name(lab.client) == "c1"


@pytest.mark.parametrize("setting, settings", [
    ("disableLoadBalancer", {"keepalived": {"disableLoadBalancer": True}}),
    ("health", {"health": {"path": "/readyz"}}),
])
def test_other_settings_that_would_serve_nobody_wait_too(lab, setting, settings):
    server = lab.server(lab.c2)
    server.set_readyz(500)
    working = {"backends": [server.endpoint], "health": {"path": "/livez"}}
    daemon = start(lab, **working)
    assert any(setting in name for name in reload(daemon, make_spec(**working | settings)))
    assert ask_name(lab.client) == "c2"

    server.set_readyz(200)
    lab.server(lab.c1)
    wait_until(lambda: not daemon.status()["waiting"])
    assert ask_name(lab.client) == ("c2" if "health" in settings else "c1")


def test_discovery_hides_a_wrong_list_but_not_a_wrong_api_port(world, api):  # noqa: F811
    assert not reload(world.daemon, world.spec(backends=WRONG))
    assert "apiPort" in reload(world.daemon, world.spec(api={"port": WRONG_PORT}))
    wait_until(lambda: world.lab.client.connect(VIP, API_PORT)).close()
