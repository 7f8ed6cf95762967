/*
 * Tries the backends that a new spec would give, before it is in force. A trial changes nothing: no
 * pool, count, transition or warning. It lives on the daemon's loop, and there may be several.
 */
#pragma once

#include "daemon/balancer.h"

struct trial;

/*
 * `*trial` is NULL if nothing needs trying. `balancer` and `wanted` must outlive it; `in_force` is
 * read only here. `changed` is called, never from within a call, when the outcome or its message
 * changes, and may free the trial. If backends `has_waited` before, a new one must be ready even
 * while the old are down: their outage must not let in a wrong list.
 */
int trial_start(struct trial **trial, uv_loop_t *loop, struct balancer *balancer,
                const struct spec *in_force, const struct spec *wanted, bool has_waited,
                task_fn changed, void *context, struct error *error);
void trial_free(struct trial *trial);

/*
 * -EINPROGRESS for about 3 s at most. Then 0, for good, if the wanted settings serve no worse than
 * those in force did when the trial began; else an error that says what it waits for, while it
 * keeps trying. NULL gives 0.
 */
int trial_outcome(const struct trial *trial, struct error *error);

/* Puts those settings of `in_force` that trials are about back into `spec`. */
int trial_hold_back(struct spec *spec, const struct spec *in_force);
