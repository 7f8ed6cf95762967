/* What a pool tells the other nodes of a cluster, and what it is told. As for pool.h. */
#pragma once

#include "backends/pool.h"

/* A backend is drained while it has any of these. */
enum drain_reason {
    DRAIN_LOCAL = 1 << 0, /* pool_set_drained */
    DRAIN_CLUSTER = 1 << 1,
    DRAIN_MAINTENANCE = 1 << 2, /* of its host; its connections are moved within seconds */
};

/* One port of one backend. */
struct backend_usage {
    struct endpoint address; /* the backend's own */
    uint16_t port;           /* as in pool.h */
    bool listed, good;
    unsigned drains;
    size_t connections, remote_connections;
};

struct usage_list {
    struct backend_usage items[4 * MAX_BACKENDS];
    size_t count;
};

/* Every backend's own port, and then the extra ports, as far as there is room. */
void pool_get_usage(struct pool *pool, struct usage_list *usage);
/* Takes each item's `remote_connections`. */
void pool_set_remote_connections(struct pool *pool, const struct usage_list *usage);
/* Replaces the backend's reasons other than DRAIN_LOCAL. An unknown one is ignored. */
void pool_set_cluster_drains(struct pool *pool, const struct endpoint *address, unsigned drains,
                             msec_t now);
/* While it is, the connections that came by a VIP are moved off this node, within seconds. */
void pool_set_vacating(struct pool *pool, bool vacating, msec_t now);
/* Those with DRAIN_LOCAL. */
void pool_get_locally_drained(struct pool *pool, struct address_list *drained);
