#include "backends/pool_cluster.h"

#include "backends/pool_internal.h"

static void add_usage(struct usage_list *usage, const struct pool *pool,
                      const struct backend *backend, int frontend)
{
    const struct backend_port *port = &backend->ports[frontend];

    if (usage->count == ARRAY_SIZE(usage->items))
        return;
    usage->items[usage->count++] = (struct backend_usage){
        .address = backend->address,
        .port = pool->frontends[frontend].port,
        .listed = backend->listed,
        .good = health_is_good(&port->health),
        .drains = backend->drains,
        .connections = port->connections,
        .remote_connections = port->remote_connections,
    };
}

void pool_get_usage(struct pool *pool, struct usage_list *usage)
{
    usage->count = 0;
    POOL_LOCK(pool);
    for (int frontend = OWN_PORT; frontend < MAX_PORTS; frontend++) {
        if (!frontend_exists(pool, frontend))
            continue;
        list_for_each (link, &pool->backends)
            add_usage(usage, pool, backend_of(link), frontend);
    }
}

void pool_set_remote_connections(struct pool *pool, const struct usage_list *usage)
{
    POOL_LOCK(pool);
    for (size_t i = 0; i < usage->count; i++) {
        struct backend *backend = pool_find(pool, &usage->items[i].address);
        int frontend = pool_find_frontend(pool, usage->items[i].port);
        if (!backend || frontend < 0)
            continue;
        size_t *remote = &backend->ports[frontend].remote_connections;
        /* With spread, the clients that this node sheds come back to others. */
        if (pool->duty.on && frontend == OWN_PORT && usage->items[i].remote_connections > *remote)
            rebalancer_note_arrivals(&pool->rebalancer,
                                     usage->items[i].remote_connections - *remote);
        *remote = usage->items[i].remote_connections;
    }
}

void pool_set_cluster_drains(struct pool *pool, const struct endpoint *address, unsigned drains,
                             msec_t now)
{
    POOL_LOCK(pool);
    struct backend *backend = pool_find(pool, address);
    if (backend)
        backend_set_drains(pool, backend, (backend->drains & DRAIN_LOCAL) | drains, now);
}

void pool_set_vacating(struct pool *pool, bool vacating, msec_t now)
{
    POOL_LOCK(pool);
    if (pool->vacating == vacating)
        return;
    pool->vacating = vacating;
    pool->rebalancer.step_at = now;
    pool_wake(pool);
}

void pool_get_locally_drained(struct pool *pool, struct address_list *drained)
{
    drained->count = 0;
    POOL_LOCK(pool);
    list_for_each (link, &pool->backends) {
        if (backend_of(link)->drains & DRAIN_LOCAL)
            address_list_add(drained, &backend_of(link)->address, 1);
    }
}
