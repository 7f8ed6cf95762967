"""Passwords and signatures on the wire, beside the last release and a keepalived that signs.

Debian has no keepalived with auth_hmac, so a stand-in follows the rules read in its source.
"""

import hmac
import socket
import struct
import time

import pytest

from inttest.harness import VIP, holds_for, wait_until
from inttest.test_compatibility import old  # noqa: F401
from inttest.test_doctor import findings, of
from inttest.test_election import (VRRP, claims, instance, start_in_order, wait_for_channel,
                                   wait_for_warning)
from inttest.test_keepalived import spec

GROUP = "224.0.0.18"
KEY = b"k" * 32
TIME_WINDOW = 5
SLOW = pytest.mark.slow


def checksum(data):
    return struct.pack("!H", -sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xFFFF)


class Signer:
    """The adverts of keepalived 2.4.3 with auth_hmac in mode enforce, and its checks of others'."""

    def __init__(self, host, version):
        self.address, self.version, self.last_heard = host.address, version, 0
        self.socket = host.socket(socket.AF_INET, socket.SOCK_RAW, VRRP)
        self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 255)
        self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
        self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP,
                               socket.inet_aton(GROUP) + socket.inet_aton(host.address))
        self.socket.settimeout(30)

    def _tag(self, source, signed):
        prefix = bytes([4, self.version, 51, 0]) + socket.inet_aton(source) + bytes(12)
        text = prefix + signed[:6] + bytes(2) + signed[8:] + bytes(16)
        return hmac.digest(KEY, text, "sha256")[:16]

    def advert(self, clock_error=0):
        """In version 2 the 16 bits after the count are no authentication, and one second."""
        message = struct.pack("!BBBBHH", self.version << 4 | 1, 51, 250, 1,
                              1 if self.version == 2 else 100, 0) + socket.inet_aton(VIP)
        if self.version == 2:
            message += bytes(8)
            summed = message
        else:
            summed = (socket.inet_aton(self.address) + socket.inet_aton(GROUP)
                      + struct.pack("!HH", VRRP, len(message)) + message)
        sequence = int((time.time() + clock_error) * 65536) << 16
        trailer = struct.pack("!BBHQ", 1, 1, 0, sequence)
        signed = message[:6] + checksum(summed) + message[8:] + trailer
        return signed + self._tag(self.address, signed)

    def send(self, advert):
        self.socket.sendto(advert, (GROUP, 0))

    def takes_next(self):
        packet, (source, _) = self.socket.recvfrom(2048)
        advert = packet[20:]
        if len(advert) != len(self.advert()) or self.version == 2 and advert[4] != 0:
            return False
        sequence, = struct.unpack("!Q", advert[-24:-16])
        if (advert[-16:] != self._tag(source, advert[:-16]) or sequence <= self.last_heard
                or abs((sequence >> 32) - time.time()) > TIME_WINDOW):
            return False
        self.last_heard = sequence
        return True


def signed_spec(host, version, unicast=False, mode="enforce"):
    keys = [{"id": 1, "file": str(host.write("key", KEY))}]
    return spec([VIP], version, unicast, auth={"mode": mode, "keys": keys})


def send_and_count(signer, daemon, advert):
    """Whether the daemon takes it."""
    def counts():
        status = instance(daemon)
        return status["advertsReceived"], status["dropped"]

    before = counts()
    signer.send(advert)
    wait_until(lambda: counts() != before)
    return counts()[0] > before[0]


@pytest.mark.parametrize("mode", ["enforce", pytest.param("permissive", marks=SLOW)])
def test_signed_version_2_suits_keepalived(lab, mode):
    daemon = lab.daemon(lab.c1, signed_spec(lab.c1, 2, mode=mode))
    signer = Signer(lab.c2, 2)
    assert [signer.takes_next() for _ in range(4)].count(True) == 2

    assert send_and_count(signer, daemon, signer.advert())
    wait_until(lambda: daemon.state() == "backup" and not lab.c1.has_address(VIP))


def test_a_signers_corrected_clock_is_followed_and_replays_are_not(lab):
    daemon = lab.daemon(lab.c1, signed_spec(lab.c1, 3))
    wait_until(lambda: daemon.state() == "master")
    signer = Signer(lab.c2, 3)
    adverts = []
    for clock_error in (0, 3600, 0, 0):
        adverts.append(signer.advert(clock_error))
        assert send_and_count(signer, daemon, adverts[-1])
    for advert in adverts:
        assert not send_and_count(signer, daemon, advert)
    assert instance(daemon)["dropped"] == {"replay": 4}
    assert send_and_count(signer, daemon, signer.advert())
    wait_until(lambda: daemon.state() == "backup")


SEVERAL_FORMS = {
    "signed": lambda host, unicast: signed_spec(host, 2, unicast),
    "cut": lambda host, unicast: spec([VIP], 2, unicast, password="ab#cd"),
}


@pytest.mark.parametrize("kind, unicast", [
    ("signed", False), pytest.param("signed", True, marks=SLOW),
    pytest.param("cut", False, marks=SLOW), pytest.param("cut", True, marks=SLOW)])
def test_the_last_release_takes_turns_by_adverts_alone(lab, old, kind, unicast):  # noqa: F811
    def follows(daemon):
        wait_until(lambda: instance(daemon)["advertsReceived"] >= 5)
        return claims(daemon) == 0

    with lab.switch.drop("udp dport 6445"):
        new = lab.daemon(lab.c1, SEVERAL_FORMS[kind](lab.c1, unicast))
        wait_until(lambda: new.state() == "master")
        released = lab.daemon(lab.c2, SEVERAL_FORMS[kind](lab.c2, unicast), binary=old)
        assert follows(released)
        new.stop()
        wait_until(lambda: released.state() == "master")
        assert "resigned" in instance(released)["cause"]
        assert follows(new.start()) and instance(new)["dropped"] == {}


@SLOW
@pytest.mark.parametrize("kind", SEVERAL_FORMS)
def test_several_forms_raise_no_alarm_and_a_handover_moves_the_vip_once(lab, kind):
    holder = lab.daemon(lab.c1, SEVERAL_FORMS[kind](lab.c1, False))
    wait_until(lambda: holder.state() == "master")
    backup = lab.daemon(lab.c2, SEVERAL_FORMS[kind](lab.c2, False))
    wait_for_channel(holder, backup)
    assert not of("peer", findings(lab.c2, daemon=backup))
    assert "dropped" not in backup.warnings()

    holder.cli("handover")
    holds_for(lambda: lab.c2.has_address(VIP) and not lab.c1.has_address(VIP), 2)
    assert (claims(holder), claims(backup)) == (1, 1)


@SLOW
def test_the_password_is_turned_off_node_by_node_without_a_move(lab):
    holder, backup = start_in_order(lab, spec([VIP], 2, False), [lab.c1, lab.c2])
    holder.reload(spec([VIP], 2, False, authPass="off"))
    wait_for_warning(holder, "authPass", lab.c2.address, "has not been reloaded")
    holds_for(lambda: claims(backup) == 0, 4)

    heard = instance(backup)["advertsReceived"]
    backup.reload(spec([VIP], 2, False, authPass="off"))
    wait_until(lambda: instance(backup)["advertsReceived"] > heard)
    assert not of("peer", findings(lab.c2, daemon=backup))
    assert (claims(holder), claims(backup)) == (1, 0)


@SLOW
def test_without_a_password_the_peer_channel_keeps_one_holder_with_the_last_release(
        lab, old):  # noqa: F811
    new = lab.daemon(lab.c1, spec([VIP], 2, False, authPass="off"))
    wait_until(lambda: new.state() == "master")
    released = lab.daemon(lab.c2, spec([VIP], 2, False), binary=old)
    wait_for_channel(new, released)
    holds_for(lambda: claims(released) == 0, 5)
    new.cli("handover")
    holds_for(lambda: lab.c2.has_address(VIP) and not lab.c1.has_address(VIP), 5)


def test_a_password_that_is_off_still_keys_the_peer_channel(lab):
    daemons = [lab.daemon(host, spec([VIP], 2, False, password=password, authPass="off"))
               for host, password in zip(lab.controllers, ("one", "one", "another"))]
    wait_for_warning(daemons[0], lab.c3.address, "peer messages", "authPass differs")
    wait_for_channel(*daemons[:2])
    assert not any(peer["channel"] for peer in instance(daemons[2])["peers"])
