#include "peers/session.h"

enum { WINDOW = 64 };

uint64_t session_nonce(struct rng *rng)
{
    return rng_next(rng) | 1;
}

enum freshness session_take(struct session *session, const struct message *message, struct rng *rng)
{
    if (message->session != session->id) {
        if (message->echo != session->challenge || message->type != MESSAGE_HEARTBEAT)
            return FRESHNESS_UNPROVEN;
        *session = (struct session){
            .id = message->session,
            .highest = message->sequence,
            .taken = UINT64_MAX,
            .challenge = session_nonce(rng),
            .echo = message->challenge,
        };
        return FRESHNESS_NEW;
    }

    if (message->sequence > session->highest) {
        uint64_t ahead = message->sequence - session->highest;

        session->taken = (ahead < WINDOW ? session->taken << ahead : 0) | 1;
        session->highest = message->sequence;
        session->echo = message->challenge;
        session->confirmed = message->echo == session->challenge;
        return FRESHNESS_NEWEST;
    }

    uint64_t behind = session->highest - message->sequence;
    if (behind >= WINDOW || session->taken >> behind & 1)
        return FRESHNESS_REPLAY;
    session->taken |= (uint64_t)1 << behind;
    return FRESHNESS_LATE;
}
