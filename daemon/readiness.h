/*
 * The one definition of "ready", for `cplb wait`, /readyz, the status and the end of an upgrade:
 * the node has its spec in force, can serve, and could take over at full speed.
 */
#pragma once

#include "base/readiness.h"
#include "daemon/parts.h"

/* Of the daemon that is `context`. */
struct readiness daemon_readiness(void *context);
/* Adds "ready" and "readyCause". */
int readiness_describe(struct daemon *daemon, json_t *status);
/* For `cplb wait`: the same two, and "waitingForPeers", a list of texts. NULL without memory. */
json_t *readiness_answer(struct daemon *daemon);
