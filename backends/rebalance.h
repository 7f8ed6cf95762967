/* How many connections each backend should lose, and when. Pure. */
#pragma once

#include "base/random.h"
#include "base/settings.h"

enum {
    REBALANCE_MIN_EXCESS = 5,       /* a backend this close to its share starts no shedding */
    REBALANCE_RESETS_A_SECOND = 50, /* over all backends */
    REBALANCE_OVERLOAD_SPEEDUP = 4,
};

enum share_role {
    SHARE_ABSENT,  /* takes no new connections, and keeps the ones that it has */
    SHARE_SERVING, /* is due a share */
    SHARE_LEAVING, /* is to be emptied */
    SHARE_VACATED, /* the same within seconds, and whether or not another is serving */
};

/* One backend, as the rebalancer sees it. */
struct share {
    /* Set before each step. */
    enum share_role role;
    size_t connections;

    /* Set by the step. */
    size_t excess; /* what is still to be shed; 0 while it is not shedding */
    size_t due;    /* how many to reset now */

    double rate, credit; /* resets a millisecond; resets earned and not yet made */
    msec_t retry_at;
    bool none_eligible; /* the last attempt found nothing that may be reset */
    double refusals;
    msec_t refusals_expire_at, derated_until;
    bool overloaded;
};

struct rebalancer {
    msec_t stepped_at, step_at, steer_until;
    double allowance; /* what is left under the cap */
    size_t returning; /* clients that were reset and have not come back yet */
    uint64_t closed;
    double skew; /* how far the fullest backend is above the mean: 0.5 is 50% */
    bool all_overloaded;
};

void share_note_refusals(struct share *share, double refusals, msec_t now);
/* Its connections, counted double while it is overloaded and for a window after that. */
double share_load(const struct share *share, size_t connections, msec_t now);

/* Call it at `rebalancer->step_at`. With `settings->enabled` off, only the leaving shed. */
void rebalancer_step(struct rebalancer *rebalancer, const struct rebalance_settings *settings,
                     struct share *const *shares, size_t count, struct rng *rng, msec_t now);
void rebalancer_note_reset(struct rebalancer *rebalancer, struct share *share, size_t asked,
                           size_t closed, msec_t now);
void rebalancer_note_arrivals(struct rebalancer *rebalancer, size_t count);
/* While it is, new connections belong on the backend with the least load. */
bool rebalancer_is_steering(const struct rebalancer *rebalancer, msec_t now);
