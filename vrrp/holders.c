#include "vrrp/holders.h"

#include <string.h>

enum {
    OVERLAP = 500, /* for which two nodes may differ, or both be master, during a planned change */
    SETTLING = 2000, /* for an interface to get its address, or beyond an election's own time */
};

const char *mismatch_setting(enum drop drop)
{
    static const char *const settings[DROP_REASONS] = {
        [DROP_VRID] = "virtualRouterID",
        [DROP_MODE] = "unicastPeers",
        [DROP_STRANGER] = "unicastPeers",
        [DROP_VERSION] = "cplb.vrrp.version",
        [DROP_PASSWORD] = "authPass",
        [DROP_INTERVAL] = "advert interval",
        [DROP_UNSIGNED] = "signing mode (cplb.vrrp.auth)",
        [DROP_KEY] = "signing key (cplb.vrrp.auth)",
        [DROP_SIGNATURE] = "signing key (cplb.vrrp.auth)",
    };

    return settings[drop];
}

static bool still_advertises(msec_t advertised_at, msec_t interval, msec_t now)
{
    return now - advertised_at < 3 * interval;
}

static bool is_recent(const struct mismatch *mismatch, msec_t now)
{
    return ip_is_set(&mismatch->address) &&
           still_advertises(mismatch->seen_at, MAX(mismatch->interval, IDLE_PERIOD), now);
}

void holders_note_drop(struct holders *holders, const struct ip *source, enum drop drop,
                       const struct advert *advert, msec_t now)
{
    struct mismatch *slot = NULL;

    if (!mismatch_setting(drop))
        return;
    for (struct mismatch *each = holders->mismatches; each < holders->mismatches + MAX_MISMATCHES;
         each++)
        if (is_recent(each, now) ? ip_equal(&each->address, source) : !slot)
            slot = each;
    if (!slot)
        return;
    if (!is_recent(slot, now))
        *slot = (struct mismatch){*source, .since = now, .advertised_at = LONG_AGO};
    slot->seen_at = now;
    /* An advert tells more, since a message's tag covers the key and the password together. */
    if (advert || !still_advertises(slot->advertised_at, slot->interval, now))
        slot->drop = drop;
    if (advert) {
        slot->advertised_at = advert->priority == PRIORITY_RESIGN ? LONG_AGO : now;
        slot->interval = advert->interval;
    }
}

size_t holders_list_mismatches(const struct holders *holders, const struct router *router,
                               msec_t now, const struct mismatch *list[MAX_MISMATCHES])
{
    size_t count = 0;

    for (size_t i = 0; i < MAX_MISMATCHES; i++) {
        const struct mismatch *mismatch = &holders->mismatches[i];
        const struct peer *peer = peer_table_find(&router->peers, &mismatch->address);
        bool rejoined = peer && peer->state == SESSION_UP && peer->state_since > mismatch->seen_at;

        if (is_recent(mismatch, now) && mismatch->seen_at - mismatch->since > OVERLAP && !rejoined)
            list[count++] = mismatch;
    }
    return count;
}

bool holders_have_agreeing_peer(const struct holders *holders, const struct router *router,
                                const char *spec_digest, msec_t now)
{
    for_each_peer (peer, &router->peers) {
        bool agrees = peer->state == SESSION_UP ? strcmp(peer->info.spec_digest, spec_digest) == 0
                                                : peer_advertises(peer, now);

        for (size_t i = 0; i < MAX_MISMATCHES; i++)
            agrees &= !is_recent(&holders->mismatches[i], now) ||
                      !ip_equal(&holders->mismatches[i].address, &peer->address);
        if (agrees)
            return true;
    }
    return false;
}

/* Counting */

struct tally {
    msec_t after; /* only a node that has acted as master since then counts */
    struct ip *nodes;
    size_t count;
};

static void tally_add(struct tally *tally, const struct ip *node, msec_t master_at)
{
    if (master_at > tally->after && tally->count < MAX_HOLDERS &&
        !ip_among(node, tally->nodes, tally->count))
        tally->nodes[tally->count++] = *node;
}

static msec_t last_seen_as_master(const struct peer *peer, msec_t now)
{
    if (peer->split_brain)
        return peer->master_at;
    if (peer_is_present(peer, now))
        return peer->last_heartbeat.role == ROLE_MASTER ? peer->heard_at : LONG_AGO;
    if (peer->advert_priority != PRIORITY_RESIGN && peer_advertises(peer, now))
        return peer->off_channel_at;
    return LONG_AGO;
}

static size_t count_masters(const struct holders *holders, const struct router *router,
                            struct tally tally, msec_t now)
{
    if (router_is_master(router))
        tally_add(&tally, &router->fsm.address, now);
    for_each_peer (peer, &router->peers)
        tally_add(&tally, &peer->address, last_seen_as_master(peer, now));
    for (size_t i = 0; i < MAX_MISMATCHES; i++) {
        const struct mismatch *mismatch = &holders->mismatches[i];

        if (still_advertises(mismatch->advertised_at, mismatch->interval, now))
            tally_add(&tally, &mismatch->address, mismatch->advertised_at);
    }
    return tally.count;
}

size_t holders_count(struct holders *holders, const struct router *router, msec_t now,
                     struct ip several[MAX_HOLDERS])
{
    bool none = !ip_is_set(&router->holder) && !router->shutting_down;
    bool many = !none && count_masters(holders, router, (struct tally){LONG_AGO, several}, now) > 1;

    if (none != holders->none || many != holders->several)
        holders->since = now;
    holders->none = none;
    holders->several = many;
    if (!many)
        return 0;
    /* The last advert of a former holder lingers, so each must have been heard again. */
    size_t count =
        count_masters(holders, router, (struct tally){holders->since + OVERLAP, several}, now);
    return count > 1 ? count : 0;
}

bool holders_are_missing(const struct holders *holders, const struct router *router, msec_t now)
{
    if (!holders->none)
        return false;
    if (router->fsm.role == ROLE_FAULT)
        return now - router->since >= SETTLING;
    return now - MAX(holders->since, router->since) >=
           fsm_master_down_interval(&router->fsm) + SETTLING;
}
