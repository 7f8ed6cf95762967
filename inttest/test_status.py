"""`cplb status` and `cplb connections` against running daemons."""

import json

from inttest.harness import VIP, Stream, cplb_binary, run_cplb, wait_until


def test_a_backup_shows_the_whole_cluster(lab):
    cluster = lab.cluster()
    holder = cluster.settle()
    backup = cluster.others(holder)[0]

    text = cluster.daemons[backup].cli("status").stdout

    assert f"VIP {VIP}/24" in text and f"held by {holder.address}" in text
    there, here = (cluster.daemons[host].status()["instances"][0] for host in (holder, backup))
    assert f": {there['cause']}\n  this node is backup" in text
    assert abs(here["holderSince"] - there["since"]) < 2000
    for host in cluster.others(backup):
        assert f"  {host.address}  {host.name}" in text
    for server in cluster.servers.values():
        assert f"{server.endpoint}  up" in text
    assert "\033" not in text

    stream = Stream(lab.client)
    stream.exchange(2048)
    _, row = cluster.daemons[holder].cli("connections").stdout.splitlines()
    client, service, backend, *_ = row.split()
    assert client == "%s:%d" % stream.socket.getsockname() and service == f"{VIP}:6443"
    assert backend == next(s.endpoint for s in cluster.servers.values() if s.name == stream.server)
    assert row.count("2.0 KiB") == 2


def test_watching_outlasts_the_daemon(lab):
    daemon = lab.daemon(lab.c1, mode="proxy", start=False,
                        args=["--listen", ":6444", "--backend", lab.server(lab.c1).endpoint])
    absent = run_cplb("status", "--run-dir", daemon.run_dir, check=False)
    assert absent.returncode == 1 and str(daemon.run_dir) in absent.stderr

    watcher = lab.c1.spawn(cplb_binary(), "status", "--watch", "--json",
                           "--run-dir", daemon.run_dir)
    wait_until(lambda: absent.stderr in watcher.log())
    daemon.start()

    frame = wait_until(lambda: [line for line in watcher.log().splitlines(keepends=True)
                                if line.startswith("{") and line.endswith("\n")])[0]
    assert json.loads(frame)["pid"] == daemon.pid
