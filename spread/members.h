/*
 * The neighbours to which this node may have steered a connection, over all instances. The kernel
 * remembers recent flows under a member's id, so one whose connections have died gets a new id.
 */
#pragma once

#include "base/settings.h"

enum { MAX_MEMBER_HOSTS = 63 };

/* All zero to begin with. */
struct members {
    struct member {
        struct ip via;
        uint32_t id; /* never 0 */
        bool spreads;
        bool listed; /* since the last sweep */
        msec_t kept_until;
    } items[MAX_MEMBER_HOSTS];
    size_t count;
    uint32_t last_id;
};

/* Adds it if need be, and if there is room. */
void members_list(struct members *members, const struct ip *via, bool spreads);
/* Drops those that were not listed, unless they are kept. */
void members_sweep(struct members *members, msec_t now);
/* Its daemon is gone, and its kernel serves until then: 0 if it does not. */
void members_release(struct members *members, const struct ip *via, msec_t until);
/* `members->count` if it is none. */
size_t members_find(const struct members *members, const struct ip *via);
