/*
 * Which hosts a pool wants probed (host_probe.h), for its checker or a test that plays one.
 * Take the steps that are due before asking for resets. schedule_deadline covers them.
 */
#pragma once

#include "backends/host_probe.h"
#include "backends/pool.h"

/* A backend whose step is due. It stays due until schedule_probe_step. */
bool schedule_next_probe(struct pool *pool, struct endpoint *backend, msec_t now);
/* With `ping_reference`, it says which in `reference`. */
struct probe_actions schedule_probe_step(struct pool *pool, const struct endpoint *backend,
                                         const struct probe_answers *answers,
                                         struct endpoint *reference, msec_t now);
