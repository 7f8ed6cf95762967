"""Three controllers share a VIP, and its holder loses power."""

import time
from concurrent.futures import ThreadPoolExecutor

from inttest.harness import (API_PORT, VIP, Cluster, Host, Lab, Stream, ask_name, make_spec, spread,
                             wait_until)

from .output import bars, heading, say

Event = tuple[float, str, str]  # when, where, what

PROBE_TIMEOUT = 0.05


def first_answer(lab: Lab) -> Event:
    """Gives each attempt only a moment, or the time would be that of TCP's retransmission."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < 30:
        try:
            name = ask_name(lab.client, timeout=max(PROBE_TIMEOUT, waited / 10))
            return time.time(), "client", f"a new connection works, answered by {name}"
        except OSError:
            time.sleep(0.005)
    raise TimeoutError("the VIP did not come back")


def woken(silent: Stream) -> Event:
    assert silent.ended(timeout=30), "the silent client was never told"
    return time.time(), "client", "the silent connection is reset, so its owner can reconnect"


def transitions(cluster: Cluster, host: Host, since: float) -> list[Event]:
    return [(entry["time"] / 1000, host.name,
             f"{entry['subject']}: {entry['from']} -> {entry['to']}: {entry['cause']}")
            for entry in cluster.daemons[host].status()["transitions"]
            if entry["time"] / 1000 >= since]


def cut_power(lab: Lab, cluster: Cluster, holder: Host) -> list[Event]:
    silent = Stream(lab.client)
    wait_until(lambda: all(cluster.daemons[backup].status()["channel"]["flows"]["mirrored"]
                           for backup in cluster.others(holder)))
    events = [(time.time(), holder.name, "loses power, and sends nothing more")]
    holder.unplug()
    with ThreadPoolExecutor() as pool:
        watchers = [pool.submit(first_answer, lab), pool.submit(woken, silent)]
        holder.power_cut()
        events += [watcher.result() for watcher in watchers]
    cluster.wait_for_service(lab.client)
    for host in cluster.others(holder):
        events += transitions(cluster, host, events[0][0])
    return sorted(events)


def show(lab: Lab) -> None:
    heading("Three controllers run cplb from a k0s spec, with k0s's own timers")
    cluster = lab.cluster(make_spec(quick=False))
    holder = cluster.settle()
    for host in cluster.hosts:
        say(f"{host}  {host.address}  {f'holds {VIP}' if host is holder else 'backup'}")

    heading(f"A client makes 30 connections to {VIP}:{API_PORT}")
    bars(spread(lab.client))

    heading(f"It opens one more and stays silent, as a watch does. Then {holder}'s power is cut")
    events = cut_power(lab, cluster, holder)
    for when, where, what in events:
        say(f"{(when - events[0][0]) * 1000:5.0f} ms  {where:6}  {what}")

    heading("30 more connections")
    bars(spread(lab.client))

    heading(f"{holder} returns. It takes its share again, and leaves the VIP where it is")
    cluster.start(holder)
    successor = cluster.settle()
    bars(spread(lab.client))

    heading(f"`cplb status` on {successor}")
    say(cluster.daemons[successor].cli("status").stdout)
