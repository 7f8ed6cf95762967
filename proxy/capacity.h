/*
 * Shares out the descriptor limit among all workers, less a reserve for the rest of the daemon.
 *
 * The limit can be lowered at run time to below what is in use, when no low number is free and no
 * high one allowed. So a few low numbers are held as ballast, and given up at that moment.
 */
#pragma once

#include "base/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum claim {
    CLAIM_CONNECTION, /* two sockets */
    CLAIM_RACE,       /* one more, for a second dial */
    CLAIM_PIPE,
    CLAIM_KINDS,
};

enum { BALLAST_SIZE = 16, MAX_PIPES = 32 };

struct capacity {
    atomic_long used[CLAIM_KINDS];
    atomic_long room; /* connections that the descriptor limit allows */
    atomic_long max_connections, max_pipes;

    pthread_mutex_t lock; /* for the rest */
    long limit;
    unsigned wanted, workers;
    int ballast[BALLAST_SIZE];
    size_t ballast_count;
};

void capacity_init(struct capacity *capacity);
void capacity_deinit(struct capacity *capacity);
/* `max_connections` is 0 for as many as fit. */
void capacity_configure(struct capacity *capacity, unsigned max_connections, unsigned workers);
/* Reads the limit again. */
void capacity_refresh(struct capacity *capacity);
void capacity_drop_ballast(struct capacity *capacity);

bool capacity_claim(struct capacity *capacity, enum claim claim);
/* For what exists already, and so cannot be refused. */
void capacity_force(struct capacity *capacity, enum claim claim);
void capacity_release(struct capacity *capacity, enum claim claim);
