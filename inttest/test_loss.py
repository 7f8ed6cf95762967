"""A network that loses frames between the controllers resets nobody, and hides no death."""

import pytest

from inttest.harness import API_PORT, VIP, Stream, holds_for, make_spec, wait_until

# Without a second SYN, which takes a second, a check fails as often as a SYN is lost.
HASTY = {"type": "http", "interval": "100ms", "timeout": "900ms"}


def lose_between_controllers(lab, percent, match=""):
    ports = "{" + ", ".join(f'"{host.name}.0"' for host in lab.controllers) + "}"
    return lab.switch.drop(f"iifname {ports} oifname {ports} {match} "
                           f"numgen random mod 100 < {percent}")


def count_ended(streams):
    return sum(stream.ended() for stream in streams)


def test_lost_checks_take_a_backend_out_and_reset_it_only_once_it_freezes(lab):
    servers = {host.name: lab.server(host) for host in lab.controllers}
    daemon = lab.daemon(lab.c1, make_spec(health=HASTY))
    wait_until(lambda: lab.c1.has_address(VIP) and set(daemon.backends().values()) == {"up"})
    streams = [Stream(lab.client) for _ in range(9)]
    doomed = [stream for stream in streams if stream.server == "c2"]

    with lose_between_controllers(lab, 50, f"tcp dport {API_PORT} tcp flags syn"):
        wait_until(lambda: f"{servers['c2'].endpoint}: up -> down" in daemon.log(), timeout=90)
        holds_for(lambda: count_ended(streams) == 0, 1)
        servers["c2"].freeze()
        try:
            assert doomed and all(stream.ended(30) for stream in doomed)
        finally:
            servers["c2"].thaw()
    assert all(stream.works() for stream in streams if stream not in doomed)


@pytest.mark.slow
@pytest.mark.parametrize("idle", [0, 25], ids=["fresh", "due-for-keepalive"])
def test_forty_seconds_of_heavy_loss_reset_nobody(lab, idle):
    cluster = lab.cluster(make_spec(quick=False))
    holder = cluster.settle()
    streams = [Stream(lab.client) for _ in range(60)]
    holds_for(lambda: count_ended(streams) == 0, idle)
    with lose_between_controllers(lab, 30):
        holds_for(lambda: count_ended(streams) == 0, 40)
    assert cluster.settle() is holder
    assert all(stream.works() for stream in streams)
    for daemon in cluster.daemons.values():
        assert "its host stopped answering" not in daemon.log()
