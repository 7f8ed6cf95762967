/*
 * Tells a peer's fresh messages from replayed ones, without clocks or stored state.
 *
 * Each run of a daemon is a session with a random id, within which sequence numbers grow. A session
 * is believed once one of its messages echoes this node's current challenge, which then changes. So
 * nothing recorded before either side restarted is ever taken.
 */
#pragma once

#include "base/random.h"
#include "peers/message.h"

struct session {
    uint64_t id;        /* the peer's; 0 until one is proved */
    uint64_t highest;   /* sequence number taken */
    uint64_t taken;     /* bit n: `highest - n` was taken */
    uint64_t challenge; /* ours to the peer */
    uint64_t echo;      /* the peer's to us */
    bool confirmed;     /* it echoes `challenge`, so it has heard us since we believed it */
};

enum freshness {
    FRESHNESS_UNPROVEN, /* answer it with its challenge, and believe none of it */
    FRESHNESS_REPLAY,
    FRESHNESS_LATE, /* fresh, but overtaken by a newer message */
    FRESHNESS_NEWEST,
    FRESHNESS_NEW, /* the first of a session */
};

/* Never 0, which stands for none. */
uint64_t session_nonce(struct rng *rng);
enum freshness session_take(struct session *session, const struct message *message,
                            struct rng *rng);
