/*
 * Finds programs that listen on a VIP itself, such as an HAProxy that cplb does not run. No event
 * tells of a new one, so the daemon's loop looks every second.
 */
#pragma once

#include "base/listening.h"
#include "base/loop.h"

#include <pthread.h>

struct listeners {
    struct timer *timer;
    struct async *changed;

    pthread_mutex_t lock;
    /* Under the lock. */
    uint16_t port; /* to look at, or 0 */
    uint16_t found_port;
    struct listening found;
};

/* These three run on `loop`. `changed` is sent when there is news. */
int listeners_open(struct listeners *listeners, uv_loop_t *loop, struct async *changed);
void listeners_close(struct listeners *listeners);
/* Looks now, so that a port's first rules are right. It does nothing for port 0. */
void listeners_look(struct listeners *listeners, uint16_t port);

/* From any thread, once it is open. */
void listeners_set_port(struct listeners *listeners, uint16_t port);
bool listeners_have(struct listeners *listeners, const struct ip *address);
