/*
 * Resets connections on purpose: for the pool, for flows that another node has taken over, for
 * a VIP that is gone, and before the daemon stops. It runs on the daemon's thread.
 */
#pragma once

#include "proxy/worker.h"

/* Returns how many connections it reset. */
size_t reset_for_pool(struct workers *workers, const struct reset_request *request);
/* The same for connections to a VIP that `settings` lack. */
size_t reset_for_removed_vips(struct workers *workers, const struct worker_settings *settings);
/* As proxy_count_resumable. */
size_t reset_count_resumable(struct workers *workers, const struct endpoint *backend,
                             bool only_vips);

/* A split brain loses thousands at once. They are batched, since each search visits them all. */
struct lost_flows {
    size_t count;
    struct flow flows[1024];
};

/* Resets their connections, and empties the batch. */
void lost_flows_reset(struct workers *workers, struct lost_flows *lost);

struct graceful_stop {
    msec_t grace, deadline;
    double credit; /* resets that are due, with the fraction of the next */
};

/* Resets those that are due. Returns when to call it again, or NEVER once none is left. */
msec_t graceful_stop_advance(struct graceful_stop *stop, struct workers *workers, msec_t now);
