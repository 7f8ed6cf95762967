/*
 * Repeats of a check that is late, each on a connection of its own. A lossy network may swallow a
 * check, but hardly all of these, so only a server that answers none is dead or frozen.
 */
#pragma once

#include "backends/health.h"
#include "base/http/client.h"

struct repeats;

/*
 * Sends `request` up to CHECK_REPEATS times, within the first half of its timeout, until one is
 * answered. Its callbacks are never called, but what else it points to must last until
 * repeats_free. NULL without memory.
 */
struct repeats *repeats_new(uv_loop_t *loop, struct http_client *client,
                            const struct http_request *request);
/* Both accept NULL. */
void repeats_free(struct repeats *repeats);
bool repeats_answered(const struct repeats *repeats);
