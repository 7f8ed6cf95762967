/*
 * What this node knows of another, and whether that one lives.
 *
 * Silence alone proves nothing, since a daemon can be starved on a host that still serves. Halfway
 * through the allowed silence the host is probed with ARP or neighbour discovery, which its kernel
 * answers. Three probes unanswered: the host is dead. "Port unreachable", and no advert either: the
 * daemon is. Anything else is left to VRRP's timers.
 */
#pragma once

#include "vrrp/session.h"

/* Before any instant, yet safe to subtract from one. */
#define LONG_AGO (INT64_MIN / 4)

enum {
    BEATS_PER_DETECTION = 6,
    IDLE_PERIOD = 1000,  /* ms between heartbeats or probes to a peer that does not answer */
    KNOCK_SPACING = 200, /* the least between such probes */
};

enum contact {
    CONTACT_NONE,      /* no session: not cplb, blocked, stopped or not yet met */
    CONTACT_CONNECTED, /* a session, though perhaps silent */
    CONTACT_HOST_DEAD,
};

enum verdict { VERDICT_NONE, VERDICT_PROBE, VERDICT_HOST_DEAD, VERDICT_KILLED, VERDICT_UNHEARD };

struct peer {
    struct ip address;
    bool listed;  /* in unicastPeers */
    bool on_link; /* and so can be probed */
    struct mac mac;
    enum contact contact;
    msec_t contact_since;
    struct session session;

    /* Its last heartbeat, which outlasts the contact. Both are zero if there never was one. */
    struct heartbeat report;
    struct identity identity;
    msec_t master_since; /* when its reports began to say so */
    uint8_t advert_priority;
    msec_t advert_interval;

    msec_t heard_at, steady_since; /* on the channel; and without a break */
    msec_t advert_at;
    msec_t hello_at, hello_since; /* heartbeats of a session that is not proved */
    msec_t refused_at;
    msec_t answered_at, probed_at;
    unsigned probes;        /* unanswered, in a row */
    bool adverts_only;      /* an advert came while the channel was silent */
    bool reported_dead;     /* to host_changed */
    msec_t send_at;         /* our next heartbeat */
    msec_t replied_at;      /* to an unproved message, */
    uint64_t last_answered; /* whose challenge this was */

    /* While it and this node are both master. */
    bool is_rival;
    msec_t rival_since, rival_at, deaf_at;
};

void peer_init(struct peer *peer, const struct ip *address, struct rng *rng, msec_t now);
void peer_set_contact(struct peer *peer, enum contact contact, msec_t now);
void peer_note_message(struct peer *peer, msec_t now);
void peer_note_hello(struct peer *peer, msec_t now);
void peer_note_advert(struct peer *peer, uint8_t priority, msec_t interval, msec_t now);
void peer_note_answer(struct peer *peer, msec_t now);

bool peer_is_cplb(const struct peer *peer);
bool peer_has_flag(const struct peer *peer, enum heartbeat_flag flag);
/* The last sign of its host, by any means. */
msec_t peer_last_sign(const struct peer *peer);
/* The instant at which two heartbeats in a row have been missed. */
msec_t peer_quiet_at(const struct peer *peer);
/* Connected, and heard lately enough to be counted on. */
bool peer_is_present(const struct peer *peer, msec_t now);
/* Present, and for the last second without a break. */
bool peer_is_steady(const struct peer *peer, msec_t now);
/* It has been sending heartbeats for a while, and takes no notice of the answers. */
bool peer_is_deaf(const struct peer *peer, msec_t now);

/*
 * What its silence means by now. A probe that it asks for counts as sent. `expiry` is the silence
 * after which the session ends whatever the cause. Lowers `*deadline` to when to ask again.
 */
enum verdict peer_judge(struct peer *peer, msec_t detect_after, msec_t expiry, msec_t now,
                        msec_t *deadline);
