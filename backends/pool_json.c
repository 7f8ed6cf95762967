/*
 * The pool in `status`, and across an upgrade.
 *
 * Instants are saved as they are, since the monotonic clock goes on. Runs of checks are not saved,
 * only the states that they led to: the new process checks at once, and resets nothing on the word
 * of the old one.
 */
#include "backends/pool.h"
#include "backends/pool_internal.h"
#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SAVE_VERSION = 1 };

static json_t *describe_port(const struct pool *pool, const struct backend *backend, int frontend)
{
    const struct backend_port *port = &backend->ports[frontend];
    struct endpoint address = backend_port_address(pool, backend, frontend);
    const char *cause = port->cause;

    if (!*cause)
        cause = pool->settings.health.type == HEALTH_NONE ? "health checks are off"
                                                          : "no check has ended yet";
    return json_pack("{ss ss so sI sI sI sI so}", "address", ENDPOINT_TEXT(&address), "state",
                     health_state_name(port->health.state), "cause", text_to_json(cause), "since",
                     (json_int_t)clock_to_wall(port->since), "connections",
                     (json_int_t)port->connections, "connectionsTotal",
                     (json_int_t)port->connections_total, "dialFailures",
                     (json_int_t)port->dial_failures_total, "probeMs",
                     port->check_took < 0 ? json_null() : json_integer(port->check_took));
}

static int add_drain(json_t *entry, const struct pool *pool, const struct backend *backend)
{
    char cause[CAUSE_SIZE];

    text_copy(cause, sizeof(cause), drain_cause(backend->drains));
    if (!pool->watch_only)
        snprintf(cause, sizeof(cause), "%s; it is %s, with %zu connections left",
                 drain_cause(backend->drains),
                 health_state_name(backend->ports[OWN_PORT].health.state),
                 backend_connections(backend));
    return json_object_update_new(entry, json_pack("{ss ss sI}", "state", "drained", "cause", cause,
                                                   "since",
                                                   (json_int_t)clock_to_wall(backend->drained_at)));
}

static json_t *describe_extra_ports(const struct pool *pool, const struct backend *backend)
{
    json_t *ports = json_array();

    for (int frontend = OWN_PORT + 1; frontend < MAX_PORTS; frontend++) {
        if (frontend_exists(pool, frontend))
            json_list_add(&ports, describe_port(pool, backend, frontend));
    }
    return ports;
}

static json_t *describe_backend(const struct pool *pool, const struct backend *backend, msec_t now)
{
    const struct health *health = &backend->ports[OWN_PORT].health;
    const struct share *share = &backend->share;
    json_auto_t *entry = describe_port(pool, backend, OWN_PORT);

    int failed = json_object_update_new(
        entry, json_pack("{sb sb sI}", "readinessUnknown",
                         health->state == HEALTH_UP && health->readiness_unknown, "overloaded",
                         share->overloaded, "excess", (json_int_t)share->excess));
    if (backend->drained)
        failed |= add_drain(entry, pool, backend);
    if (now < share->refusals_expire_at)
        failed |= json_object_set_new(entry, "refusals", json_real(share->refusals));
    if (pool_fails_over(pool) && backend_is_member(pool, backend) && !pool->watch_only)
        failed |= json_object_set_new(entry, "rank", json_string(rank_name(backend->rank)));
    if (pool->settings.extra_port_count > 0)
        failed |= json_object_set_new(entry, "extraPorts", describe_extra_ports(pool, backend));
    return failed ? NULL : json_incref(entry);
}

static const char *rebalance_progress(const struct pool *pool, size_t excess, bool waiting)
{
    if (excess > 0)
        return waiting ? "waiting for connections that are old and quiet enough, and offered h2"
                       : "closing the excess";
    if (!pool->settings.rebalance.enabled)
        return "rebalancing is off";
    if (pool_fails_over(pool))
        return "nothing to move to the active server";
    if (!pool->takes_clients)
        return "this node holds no VIP, so nothing is shed";
    if (pool->rebalancer.all_overloaded)
        return "every backend is overloaded, so nothing is shed";
    return "within the tolerance";
}

static json_t *describe_rebalance(const struct pool *pool, msec_t now)
{
    size_t excess = 0;
    bool measured = false, waiting = true;

    list_for_each (link, &pool->backends) {
        const struct share *share = &backend_of(link)->share;
        excess += share->excess;
        measured |= now < share->refusals_expire_at;
        waiting &= share->excess == 0 || share->none_eligible;
    }
    char cause[2 * CAUSE_SIZE];
    const char *progress = rebalance_progress(pool, excess, waiting);
    if (measured || !pool->settings.rebalance.enabled || pool_fails_over(pool))
        text_copy(cause, sizeof(cause), progress);
    else
        snprintf(cause, sizeof(cause), "%s; by connection counts alone, without metrics%s%s",
                 progress, *pool->metrics_problem ? ": " : "", pool->metrics_problem);

    double skew = pool_fails_over(pool) ? 0 : round(pool->rebalancer.skew * 1000) / 1000;
    return json_pack("{sb sb sf sI sI ss so}", "enabled", pool->settings.rebalance.enabled,
                     "active", excess > 0, "skew", skew, "excess", (json_int_t)excess, "closed",
                     (json_int_t)pool->rebalancer.closed, "basis", measured ? "metrics" : "counts",
                     "cause", text_to_json(cause));
}

static int describe_balancing(const struct pool *pool, json_t *status, msec_t now)
{
    json_t *former = json_array();
    int failed = 0;

    list_for_each (link, &pool->backends) {
        const struct backend *backend = backend_of(link);
        if (!backend_is_member(pool, backend))
            json_list_add(&former, describe_backend(pool, backend, now));
        else if (!backend->listed)
            failed |= json_object_set_new(status, "standby", describe_backend(pool, backend, now));
    }
    failed |= json_object_set_new(status, "rebalance", describe_rebalance(pool, now));
    return failed | json_object_set_new(status, "formerBackends", former);
}

int pool_describe(struct pool *pool, json_t *status, msec_t now)
{
    json_t *listed = json_array();

    POOL_LOCK(pool);
    for (size_t i = 0; i < pool->listed_count; i++)
        json_list_add(&listed, describe_backend(pool, pool->listed[i], now));
    int failed = json_object_set_new(status, "backends", listed);
    if (!pool->watch_only)
        failed |= describe_balancing(pool, status, now);
    return failed ? -ENOMEM : 0;
}

static json_t *save_port(const struct backend_port *port, uint16_t number)
{
    return json_pack(
        "{si ss so sI sb sI sI}", "port", number, "state", health_state_name(port->health.state),
        "cause", text_to_json(port->cause), "since", (json_int_t)port->since, "readinessUnknown",
        port->health.readiness_unknown, "connectionsTotal", (json_int_t)port->connections_total,
        "dialFailures", (json_int_t)port->dial_failures_total);
}

static json_t *save_backend(const struct pool *pool, const struct backend *backend)
{
    json_t *ports = json_array();

    for (int frontend = 0; frontend < MAX_PORTS; frontend++) {
        if (frontend_exists(pool, frontend))
            json_list_add(&ports,
                          save_port(&backend->ports[frontend], pool->frontends[frontend].port));
    }
    return json_pack("{ss sb sb sI ss sI sI so}", "address", ENDPOINT_TEXT(&backend->address),
                     "listed", backend->listed, "drained", backend->drains & DRAIN_LOCAL,
                     "drainedAt", (json_int_t)backend->drained_at, "rank", rank_name(backend->rank),
                     "rankedAt", (json_int_t)backend->ranked_at, "sparedUntil",
                     (json_int_t)backend->share.derated_until, "ports", ports);
}

/* [client, backend, last use], oldest first. */
static json_t *save_affinity(const struct affinity *affinity)
{
    json_t *entries = json_array();

    list_for_each (link, &affinity->by_use) {
        const struct affinity_entry *entry = CONTAINER_OF(link, struct affinity_entry, by_use);
        json_list_add(&entries, json_pack("[ssI]", IP_TEXT(&entry->client),
                                          ENDPOINT_TEXT(&entry->backend->address),
                                          (json_int_t)entry->used_at));
    }
    return entries;
}

static json_t *save_frontend(const struct pool *pool, const struct frontend *frontend)
{
    return json_pack("{si sI so}", "port", frontend->port, "turn", (json_int_t)frontend->turn,
                     "affinity",
                     frontend->port == 0 ? save_affinity(&pool->affinity) : json_array());
}

json_t *pool_save(struct pool *pool)
{
    json_t *backends = json_array(), *frontends = json_array();

    POOL_LOCK(pool);
    for (size_t i = 0; i < pool->listed_count; i++)
        json_list_add(&backends, save_backend(pool, pool->listed[i]));
    list_for_each (link, &pool->backends) {
        if (!backend_of(link)->listed && backend_of(link)->drained)
            json_list_add(&backends, save_backend(pool, backend_of(link)));
    }
    for (int frontend = 0; frontend < MAX_PORTS; frontend++) {
        if (frontend_exists(pool, frontend))
            json_list_add(&frontends, save_frontend(pool, &pool->frontends[frontend]));
    }
    return json_pack("{si so so sI}", "version", SAVE_VERSION, "backends", backends, "ports",
                     frontends, "closed", (json_int_t)pool->rebalancer.closed);
}

static bool read_address(struct endpoint *address, const json_t *value)
{
    return endpoint_parse(address, json_text(value), 0, NULL) >= 0;
}

static int read_frontend(const struct pool *pool, const json_t *saved)
{
    return pool_find_frontend(pool, (uint16_t)json_number_at(saved, "port"));
}

static void restore_port(struct backend_port *port, const json_t *saved)
{
    for (enum health_state state = HEALTH_UNCHECKED; state <= HEALTH_DOWN; state++) {
        if (strcmp(json_text_at(saved, "state"), health_state_name(state)) == 0)
            port->health.state = state;
    }
    port->health.readiness_unknown = json_flag_at(saved, "readinessUnknown");
    text_copy(port->cause, sizeof(port->cause), json_text_at(saved, "cause"));
    port->since = json_number_at(saved, "since");
    port->connections_total = json_number_at(saved, "connectionsTotal");
    port->dial_failures_total = json_number_at(saved, "dialFailures");
}

static int restore_backend(struct pool *pool, const json_t *saved, msec_t now)
{
    struct endpoint address;
    if (!read_address(&address, json_object_get(saved, "address")))
        return 0;
    struct backend *backend = pool_obtain(pool, &address, now);
    if (!backend)
        return -ENOMEM;

    backend->drained = json_flag_at(saved, "drained");
    backend->drains = backend->drained ? DRAIN_LOCAL : 0;
    backend->drained_at = json_number_at(saved, "drainedAt");
    backend->share.derated_until = json_number_at(saved, "sparedUntil");
    backend->ranked_at = json_number_at(saved, "rankedAt");
    for (enum rank rank = RANK_ACTIVE; rank <= RANK_FAILED && backend->listed; rank++) {
        if (strcmp(json_text_at(saved, "rank"), rank_name(rank)) == 0)
            backend->rank = rank;
    }

    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(saved, "ports"), index, entry) {
        int frontend = read_frontend(pool, entry);
        if (frontend >= 0)
            restore_port(&backend->ports[frontend], entry);
    }
    pool_collect(pool, backend);
    return 0;
}

static void restore_frontend(struct pool *pool, struct frontend *frontend, const json_t *saved)
{
    size_t index;
    const json_t *entry;

    frontend->turn = (size_t)json_number_at(saved, "turn") % MAX(pool->listed_count, 1);
    if (frontend->port != 0)
        return;
    json_array_foreach (json_object_get(saved, "affinity"), index, entry) {
        struct ip client;
        struct endpoint address;
        if (ip_parse(&client, json_text(json_array_get(entry, 0))) < 0 ||
            !read_address(&address, json_array_get(entry, 1)))
            continue;
        struct backend *backend = pool_find(pool, &address);
        if (backend && backend->listed)
            affinity_bind(&pool->affinity, &client, backend,
                          json_integer_value(json_array_get(entry, 2)));
    }
}

int pool_restore(struct pool *pool, const json_t *saved, msec_t now)
{
    const json_t *backends = json_object_get(saved, "backends"), *each;
    struct address_list set = {.count = 0};
    size_t index;

    if (json_number_at(saved, "version") != SAVE_VERSION)
        return 0;
    json_array_foreach (backends, index, each) {
        if (set.count < MAX_BACKENDS && json_flag_at(each, "listed") &&
            read_address(&set.items[set.count], json_object_get(each, "address")))
            set.count++;
    }
    if (set.count > 0 && pool_set_listed(pool, &set, now) < 0)
        return -ENOMEM;
    POOL_LOCK(pool);
    json_array_foreach (backends, index, each) {
        if (restore_backend(pool, each, now) < 0)
            return -ENOMEM;
    }
    json_array_foreach (json_object_get(saved, "ports"), index, each) {
        int frontend = read_frontend(pool, each);
        if (frontend >= 0)
            restore_frontend(pool, &pool->frontends[frontend], each);
    }
    pool->rebalancer.closed = json_number_at(saved, "closed");
    return 0;
}

int pool_restore_drained(struct pool *pool, const struct address_list *drained, msec_t now)
{
    POOL_LOCK(pool);
    for (size_t i = 0; i < drained->count; i++) {
        struct backend *backend = pool_obtain(pool, &drained->items[i], now);
        if (!backend)
            return -ENOMEM;
        if (!backend->drained)
            backend->drained_at = now;
        backend->drained = true;
        backend->drains |= DRAIN_LOCAL;
    }
    return 0;
}
