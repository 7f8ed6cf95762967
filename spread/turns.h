/* The order in which nodes get new connections. The kernel goes round the list. It is pure. */
#pragma once

#include "base/settings.h"

enum { MAX_TURNS = 128, MAX_CONTENDERS = 1 + MAX_PEERS };

struct contender {
    struct ip address;
    unsigned weight; /* 0: it gets no turn */
    unsigned connections;
};

/* Each turn is the index of a contender. There is none if no contender has a weight. */
struct turns {
    uint8_t count, items[MAX_TURNS];
};

/* In proportion to the weights, and interleaved. */
struct turns turns_by_weight(const struct contender *contenders, size_t count);
/* Each to whoever would then have the fewest for its weight; ties rotate, beginning at `first`. */
struct turns turns_by_load(const struct contender *contenders, size_t count, size_t first);
/*
 * For a hash of the client to pick from. Every node makes the same list, and one that comes or goes
 * changes only its own turns (rendezvous hashing).
 */
struct turns turns_by_address(const struct contender *contenders, size_t count);
