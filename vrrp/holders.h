/*
 * Who holds an instance's VIPs, counting the nodes that the election cannot hear since a setting
 * differs. It only informs the warnings: anyone can send a packet that is dropped. It is pure.
 */
#pragma once

#include "vrrp/advert.h"
#include "vrrp/router_state.h"

enum { MAX_MISMATCHES = 4, MAX_HOLDERS = 4 };

/* A node whose packets for these VIPs are dropped. */
struct mismatch {
    struct ip address;
    enum drop drop;
    msec_t since, seen_at;
    msec_t advertised_at, interval; /* as master */
};

/* It starts as zeros. */
struct holders {
    struct mismatch mismatches[MAX_MISMATCHES];
    bool none, several; /* at the last count */
    msec_t since;       /* that it has been so */
};

/* The setting that differs between two nodes when one drops the other's packets so, or NULL. */
const char *mismatch_setting(enum drop drop);
/* `advert` is NULL for a peer message. */
void holders_note_drop(struct holders *holders, const struct ip *source, enum drop drop,
                       const struct advert *advert, msec_t now);
/* Those that have lasted, and are not over. Returns how many. */
size_t holders_list_mismatches(const struct holders *holders, const struct router *router,
                               msec_t now, const struct mismatch *list[MAX_MISMATCHES]);
/* Whether another node is seen to have this one's settings. */
bool holders_have_agreeing_peer(const struct holders *holders, const struct router *router,
                                const char *spec_digest, msec_t now);

/* Call it every second. Returns 0, or how many have held the VIPs at once for longer than a move.
 */
size_t holders_count(struct holders *holders, const struct router *router, msec_t now,
                     struct ip several[MAX_HOLDERS]);
/* After that: whether none has been known for longer than an election takes. */
bool holders_are_missing(const struct holders *holders, const struct router *router, msec_t now);
