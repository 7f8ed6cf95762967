/* Asks a backend's kernel for a sign of life on the open connections, from the daemon's thread. */
#pragma once

#include "backends/host_probe.h"
#include "proxy/worker.h"

/* Each of these must be followed by a keepalive_collect, which puts the sockets back as they were.
 */
void keepalive_send(struct workers *workers, const struct endpoint *backend);
/* Sets `askable` and `heard_at`. */
void keepalive_collect(struct workers *workers, const struct endpoint *backend,
                       struct probe_answers *answers);
