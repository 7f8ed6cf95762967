/*
 * A spec on its way into force. It finds out which of its settings cannot work yet, keeps the old
 * values of those, and goes on looking. It changes nothing itself, and lives on the daemon's loop.
 */
#pragma once

#include "daemon/balancer.h"
#include "vip/vip.h"

struct candidate;

struct candidate_options {
    uv_loop_t *loop;
    struct vip *vip; /* or NULL */
    struct balancer *balancer;
    task_fn changed; /* the outcome, the plan or a cause; never from within a call */
    void *context;
    msec_t agreement_timeout; /* after which a change that the peers lack is given up */
    bool force;               /* nothing waits */
    bool backends_waited;     /* see trial_start */
};

/* Takes over `wanted`, also if it fails. */
int candidate_new(struct candidate **candidate, const struct candidate_options *options,
                  const struct spec *in_force, struct spec *wanted, struct error *error);
void candidate_free(struct candidate *candidate);

const struct spec *candidate_wanted(const struct candidate *candidate);
/* -EINPROGRESS for a few seconds at most; then whether the spec can be planned at all. */
int candidate_outcome(const struct candidate *candidate, struct error *error);
bool candidate_awaits_backends(const struct candidate *candidate);
/* It grows whenever candidate_plan would give another spec. */
unsigned candidate_progress(const struct candidate *candidate);
/*
 * What can be in force now, and the rest as [{"setting", "vip", "cause", "for"}], where `for` is
 * "node" or "peers". Both are the caller's.
 */
int candidate_plan(const struct candidate *candidate, struct spec **next, json_t **waiting);

/* What a daemon starts on whose files ask for `wanted` while `old` was in force. */
int candidate_resume(struct spec **spec, const struct spec *wanted, const struct spec *old);
