/*
 * The daemon's kubeconfig, kept current.
 *
 * It is read again every few seconds, off the loop, with the files that it names, so it may appear
 * late and be replaced in any way. One that goes bad or missing leaves the last good one in force.
 */
#pragma once

#include "base/loop.h"
#include "kube/kubeconfig.h"

struct identity;

/* `changed` runs on the loop whenever identity_config gives something new. */
int identity_new(struct identity **identity, uv_loop_t *loop, bool worker, task_fn changed,
                 void *context);
void identity_free(struct identity *identity);

/* Reads `path` from now on; with NULL, whichever kubeconfig_find finds. */
void identity_follow(struct identity *identity, const char *path);

/* NULL until one has been read. */
const struct kubeconfig *identity_config(const struct identity *identity);
/* Where it came from, or where it is expected; NULL if nowhere in particular. */
const char *identity_path(const struct identity *identity);
/* Why the last attempt gave none; empty if it did. */
const char *identity_problem(const struct identity *identity);
