#include "vrrp/peer.h"

enum {
    PROBES = 3,
    REPROBE_AFTER = 250, /* ms after an answer: a starved host can still die */
    LEAST_PRESENCE = 300,
    STEADY_AFTER = 1000,
    HELLO_MEMORY = 5 * IDLE_PERIOD / 2,
    DEAF_AFTER = 500,
};

void peer_init(struct peer *peer, const struct ip *address, struct rng *rng, msec_t now)
{
    *peer = (struct peer){
        .address = *address,
        .contact_since = now,
        .session.challenge = session_nonce(rng),
        .heard_at = LONG_AGO,
        .advert_at = LONG_AGO,
        .hello_at = LONG_AGO,
        .refused_at = LONG_AGO,
        .answered_at = LONG_AGO,
        .probed_at = LONG_AGO,
        .replied_at = LONG_AGO,
        .deaf_at = LONG_AGO,
        .send_at = now,
    };
}

void peer_set_contact(struct peer *peer, enum contact contact, msec_t now)
{
    peer->contact = contact;
    peer->contact_since = peer->steady_since = now;
    peer->probes = 0;
    if (contact == CONTACT_CONNECTED)
        peer->hello_at = LONG_AGO;
}

void peer_note_message(struct peer *peer, msec_t now)
{
    if (!peer_is_present(peer, now))
        peer->steady_since = now;
    peer->heard_at = now;
    peer->adverts_only = false;
    peer->probes = 0;
}

void peer_note_hello(struct peer *peer, msec_t now)
{
    if (now - peer->hello_at > HELLO_MEMORY)
        peer->hello_since = now;
    peer->hello_at = now;
}

void peer_note_advert(struct peer *peer, uint8_t priority, msec_t interval, msec_t now)
{
    peer->advert_priority = priority;
    peer->advert_interval = interval;
    peer->advert_at = now;
    peer->adverts_only = now - peer->heard_at > 3 * peer->report.period / 2;
    peer->probes = 0;
}

void peer_note_answer(struct peer *peer, msec_t now)
{
    peer->answered_at = now;
    peer->probes = 0;
}

bool peer_is_cplb(const struct peer *peer)
{
    return peer->session.id != 0;
}

bool peer_has_flag(const struct peer *peer, enum heartbeat_flag flag)
{
    return peer->report.flags & flag;
}

msec_t peer_last_sign(const struct peer *peer)
{
    return MAX(MAX(peer->heard_at, peer->advert_at), peer->answered_at);
}

msec_t peer_quiet_at(const struct peer *peer)
{
    return peer->heard_at + 5 * peer->report.period / 2;
}

bool peer_is_present(const struct peer *peer, msec_t now)
{
    return peer->contact == CONTACT_CONNECTED &&
           now - peer->heard_at < MAX(BEATS_PER_DETECTION * peer->report.period, LEAST_PRESENCE);
}

bool peer_is_steady(const struct peer *peer, msec_t now)
{
    return peer_is_present(peer, now) && now - peer->steady_since >= STEADY_AFTER;
}

bool peer_is_deaf(const struct peer *peer, msec_t now)
{
    return !peer_is_present(peer, now) && now - peer->hello_at <= HELLO_MEMORY &&
           peer->hello_at - peer->hello_since >= DEAF_AFTER;
}

static bool is_due(msec_t instant, msec_t now, msec_t *deadline)
{
    if (now < instant)
        *deadline = MIN(*deadline, instant);
    return now >= instant;
}

/* The probes are spaced from each other, so a stall of this node never counts against the peer. */
static enum verdict probe_host(struct peer *peer, msec_t limit, msec_t now, msec_t *deadline)
{
    msec_t spacing = MAX(limit / BEATS_PER_DETECTION, 1);
    msec_t last_sign = peer_last_sign(peer);

    if (peer->probes == PROBES)
        return is_due(MAX(peer->probed_at + spacing, last_sign + limit), now, deadline)
                   ? VERDICT_HOST_DEAD
                   : VERDICT_NONE;

    msec_t wait = last_sign == peer->heard_at ? limit / 2 : MAX(limit / 2, REPROBE_AFTER);
    if (!is_due(peer->probes ? peer->probed_at + spacing : last_sign + wait, now, deadline))
        return VERDICT_NONE;
    peer->probes++;
    peer->probed_at = now;
    *deadline = MIN(*deadline, now + spacing);
    return VERDICT_PROBE;
}

enum verdict peer_judge(struct peer *peer, msec_t detect_after, msec_t expiry, msec_t now,
                        msec_t *deadline)
{
    if (peer->contact == CONTACT_HOST_DEAD &&
        is_due(peer->probed_at + IDLE_PERIOD, now, deadline)) {
        peer->probed_at = now;
        *deadline = MIN(*deadline, now + IDLE_PERIOD);
        return VERDICT_PROBE;
    }
    if (peer->contact != CONTACT_CONNECTED)
        return VERDICT_NONE;

    msec_t limit = MAX(detect_after, peer->report.patience);
    if (is_due(peer->heard_at + (limit == NEVER ? expiry : MAX(expiry, 2 * limit)), now, deadline))
        return VERDICT_UNHEARD;
    if (limit == NEVER)
        return VERDICT_NONE;

    /* A firewall can refuse the port too, but then a master's adverts come all the faster. */
    msec_t daemon_seen_at = MAX(peer->heard_at, peer->advert_at);
    if (peer->refused_at > daemon_seen_at && !peer->adverts_only &&
        is_due(daemon_seen_at + limit, now, deadline))
        return VERDICT_KILLED;
    return peer->on_link ? probe_host(peer, limit, now, deadline) : VERDICT_NONE;
}
