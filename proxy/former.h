/*
 * The listener that a reload has replaced. It takes clients for a little longer, because the
 * redirect to the new port changes on another thread. It lives on the daemon's loop.
 */
#pragma once

#include "proxy/crew.h"

struct former_entrance {
    struct entrance *entrance; /* or NULL */
    struct endpoint address;
    msec_t closes_at;
    struct crew *crew;
    struct timer *timer;
};

int former_init(struct former_entrance *former, uv_loop_t *loop, struct crew *crew);
void former_deinit(struct former_entrance *former);

/* Takes over an entrance that no worker's settings name any more, and closes the last one. */
void former_keep(struct former_entrance *former, struct entrance *entrance,
                 const struct endpoint *address);
/* The clients in its queue are served, not reset. */
void former_close(struct former_entrance *former);
