#include "backends/probe_schedule.h"

#include "backends/pool_internal.h"

/* It is where the clients would go, too. */
static bool is_reference(const struct backend *other, const struct backend *backend)
{
    return other->ports[OWN_PORT].health.state == HEALTH_UP &&
           !ip_equal(&other->address.ip, &backend->address.ip);
}

/* The index of the first among the listed ones from `start` on, or negative. */
static int find_reference(const struct pool *pool, const struct backend *backend, size_t start)
{
    for (size_t i = 0; i < pool->listed_count; i++) {
        size_t index = (start + i) % pool->listed_count;
        if (is_reference(pool->listed[index], backend))
            return (int)index;
    }
    return -1;
}

/* After `fall` silent checks it is for them to decide, so no outage is probed for long. */
static bool is_worth_probing(const struct pool *pool, const struct backend *backend)
{
    const struct health_settings *settings = &pool->settings.health;
    const struct health *health = &backend->ports[OWN_PORT].health;

    return host_probe_is_allowed(settings) && !pool->watch_only && !health->host_dead &&
           health->silences < settings->fall && backend_connections(backend) > 0 &&
           find_reference(pool, backend, 0) >= 0;
}

static msec_t next_step_at(const struct pool *pool, const struct backend *backend)
{
    if (backend->probe.phase == PROBE_IDLE && !is_worth_probing(pool, backend))
        return NEVER;
    return host_probe_deadline(&backend->probe, &pool->settings.health);
}

bool schedule_next_probe(struct pool *pool, struct endpoint *backend, msec_t now)
{
    POOL_LOCK(pool);
    pool->next_probe_at = NEVER;
    list_for_each (link, &pool->backends) {
        msec_t step_at = next_step_at(pool, backend_of(link));
        pool->next_probe_at = MIN(pool->next_probe_at, step_at);
        if (step_at <= now) {
            *backend = backend_of(link)->address;
            return true;
        }
    }
    return false;
}

/* The reset waits for no check of the others: theirs may be slow while etcd elects a leader. */
static void note_death(struct pool *pool, struct backend *backend, msec_t now)
{
    backend_note_host(pool, backend, false, "its host stopped answering keepalives and SYNs", now);
    for (int frontend = 0; frontend < MAX_PORTS; frontend++) {
        struct backend_port *port = &backend->ports[frontend];
        port->reset_due = frontend_exists(pool, frontend) && port->connections + port->dials > 0;
    }
}

struct probe_actions schedule_probe_step(struct pool *pool, const struct endpoint *address,
                                         const struct probe_answers *answers,
                                         struct endpoint *reference, msec_t now)
{
    POOL_LOCK(pool);
    struct backend *backend = pool_find(pool, address);
    if (!backend)
        return (struct probe_actions){.ended = true};

    struct probe_answers known = *answers;
    known.askable &= is_worth_probing(pool, backend);
    struct probe_actions actions =
        host_probe_step(&backend->probe, &pool->settings.health, &known, now);
    if (actions.dead)
        note_death(pool, backend, now);
    if (actions.ping_reference) {
        size_t index = (size_t)find_reference(pool, backend, backend->next_reference);
        backend->next_reference = index + 1;
        *reference = pool->listed[index]->address;
    }
    return actions;
}
