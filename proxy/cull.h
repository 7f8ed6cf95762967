/* Resets connections on purpose: for the pool, for the election, and before the daemon stops. */
#pragma once

#include "proxy/crew.h"

/* Returns how many connections it reset. */
size_t cull_for_pool(struct crew *crew, const struct cut *cut);
void cull_flow(struct crew *crew, const struct flow *flow);

struct wind_down {
    msec_t grace, deadline;
    double credit; /* resets that are due, with the fraction of the next */
};

struct wind_down wind_down_begin(msec_t grace, msec_t now);
/* Resets those that are due. Returns when to call it again, or NEVER once none is left. */
msec_t wind_down_advance(struct wind_down *wind_down, struct crew *crew, msec_t now);
