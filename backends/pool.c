/* Which backends and ports exist, and what follows when the state of one changes. */
#include "backends/pool.h"
#include "backends/pool_internal.h"
#include "base/events.h"
#include "base/text.h"

#include <errno.h>
#include <stdlib.h>

/* A server that stops gracefully leaves the list first, and then finishes its requests. */
#define REMOVAL_GRACE SECONDS(30)
/* The least time between two checks, however many dials fail. */
#define CHECK_SPACING 100

void pool_wake(struct pool *pool)
{
    if (pool->checker)
        async_send(pool->checker);
}

int pool_find_frontend(const struct pool *pool, uint16_t port)
{
    for (int frontend = 0; frontend < MAX_PORTS; frontend++) {
        if (pool->frontends[frontend].port == port)
            return frontend;
    }
    return -1;
}

struct backend *pool_find(const struct pool *pool, const struct endpoint *address)
{
    list_for_each (link, &pool->backends) {
        if (endpoint_equal(&backend_of(link)->address, address))
            return backend_of(link);
    }
    return NULL;
}

static void backend_port_init(struct backend_port *port, msec_t now)
{
    *port = (struct backend_port){.since = now, .check_at = now, .check_took = -1};
}

struct backend *pool_obtain(struct pool *pool, const struct endpoint *address, msec_t now)
{
    struct backend *backend = pool_find(pool, address);
    if (backend)
        return backend;
    backend = calloc(1, sizeof(*backend));
    if (!backend)
        return NULL;
    backend->address = *address;
    backend->host = duty_kind_of(&pool->duty, &address->ip);
    backend->tiebreak = rng_next(&pool->rng);
    backend->next_reference = backend->tiebreak % MAX_BACKENDS; /* spreads a fleet's pings */
    backend->rank = RANK_UNCHECKED;
    backend->grace_ends_at = now + REMOVAL_GRACE;
    for (int frontend = 0; frontend < MAX_PORTS; frontend++)
        backend_port_init(&backend->ports[frontend], now);
    list_append(&pool->backends, &backend->link);
    return backend;
}

void pool_collect(struct pool *pool, struct backend *backend)
{
    if (backend_is_member(pool, backend) || backend->drained || backend->refs > 0)
        return;
    list_remove(&backend->link);
    free(backend);
}

static void collect_all(struct pool *pool)
{
    list_for_each (link, &pool->backends)
        pool_collect(pool, backend_of(link));
}

struct endpoint backend_port_address(const struct pool *pool, const struct backend *backend,
                                     int frontend)
{
    struct endpoint address = backend->address;

    if (frontend != OWN_PORT)
        address.port = pool->frontends[frontend].port;
    return address;
}

size_t backend_connections(const struct backend *backend)
{
    size_t connections = 0;

    for (int frontend = 0; frontend < MAX_PORTS; frontend++)
        connections += backend->ports[frontend].connections;
    return connections;
}

const struct endpoint *backend_address(const struct backend *backend)
{
    return &backend->address;
}

static void log_transition(const char *noun, const struct endpoint *address, const char *from,
                           const char *to, const char *cause)
{
    transition_record(TEXT("%s %s", noun, ENDPOINT_TEXT(address)), from, to, "%s", cause);
}

struct backend *pool_active(const struct pool *pool)
{
    for (size_t i = 0; i < pool->listed_count; i++) {
        if (pool->listed[i]->rank == RANK_ACTIVE)
            return pool->listed[i];
    }
    return NULL;
}

bool pool_has_good_backend(const struct pool *pool)
{
    for (size_t i = 0; i < pool->listed_count; i++) {
        if (health_is_good(&pool->listed[i]->ports[OWN_PORT].health))
            return true;
    }
    return false;
}

static void backend_set_rank(struct pool *pool, struct backend *backend, enum rank rank,
                             const char *cause, msec_t now)
{
    if (rank == backend->rank)
        return;
    if (pool_fails_over(pool))
        log_transition("rank of", &backend->address, rank_name(backend->rank), rank_name(rank),
                       cause);
    backend->rank = rank;
    backend->ranked_at = now;
}

/* Ranks are kept under every algorithm, so that a reload can turn `failover` on. */
void backend_note_event(struct pool *pool, struct backend *backend, enum rank_event event,
                        const char *cause, msec_t now)
{
    if (!backend->listed)
        return;
    const struct backend_port *port = &backend->ports[OWN_PORT];
    struct rank_facts facts = {
        .may_activate = pool_fails_over(pool) && !backend->drained && !pool_active(pool) &&
                        !backend_is_delegated(pool, backend, OWN_PORT),
        .in_use = port->connections > 0,
        .checks_failing = port->health.failures > 0 || port->health.host_dead,
        .dials_failing = port->health.dial_failures > 0,
        .held_for = now - backend->ranked_at,
    };
    backend_set_rank(pool, backend, rank_after(backend->rank, event, &facts), cause, now);
}

void backend_port_hasten_check(struct backend_port *port, msec_t now)
{
    port->check_at = MIN(port->check_at, MAX(now, port->check_began + CHECK_SPACING));
}

void backend_note_state(struct pool *pool, struct backend *backend, int frontend,
                        enum health_state before, const char *cause, msec_t now)
{
    struct backend_port *port = &backend->ports[frontend];
    if (port->health.state == before)
        return;

    struct endpoint address = backend_port_address(pool, backend, frontend);
    transition_record_as(!health_is_good(&port->health) && !backend->drained,
                         TEXT("backend %s", ENDPOINT_TEXT(&address)), health_state_name(before),
                         health_state_name(port->health.state), "%s", cause);
    text_copy(port->cause, sizeof(port->cause), cause);
    port->since = now;
    port->half_open_at = now + pool->settings.health.interval;
    if (frontend == OWN_PORT && !health_is_good(&port->health))
        affinity_forget_backend(&pool->affinity, backend);
    pool_wake(pool);
}

static void set_frontend_port(struct pool *pool, int frontend, uint16_t port, msec_t now)
{
    pool->frontends[frontend].port = port;
    list_for_each (link, &pool->backends)
        backend_port_init(&backend_of(link)->ports[frontend], now);
}

/* A port that stays keeps its index, and with it its state. */
static void set_extra_ports(struct pool *pool, msec_t now)
{
    for (int frontend = OWN_PORT + 1; frontend < MAX_PORTS; frontend++) {
        if (frontend_exists(pool, frontend) &&
            !settings_have_extra_port(&pool->settings, pool->frontends[frontend].port))
            set_frontend_port(pool, frontend, 0, now);
    }
    int unused = OWN_PORT;
    for (size_t i = 0; i < pool->settings.extra_port_count; i++) {
        if (pool_find_frontend(pool, pool->settings.extra_ports[i]) >= 0)
            continue;
        while (frontend_exists(pool, unused))
            unused++;
        set_frontend_port(pool, unused, pool->settings.extra_ports[i], now);
    }
}

int pool_new(struct pool **result, const struct balance_settings *settings, uint64_t seed)
{
    struct pool *pool = calloc(1, sizeof(*pool));
    if (!pool)
        return -ENOMEM;
    pthread_mutex_init(&pool->lock, NULL);
    pool->settings = *settings;
    pool->rng.state = seed;
    pool->takes_clients = true;
    pool->next_probe_at = NEVER;
    list_init(&pool->backends);
    affinity_init(&pool->affinity, rng_next(&pool->rng));
    set_extra_ports(pool, 0);
    *result = pool;
    return 0;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    affinity_clear(&pool->affinity);
    list_for_each (link, &pool->backends)
        free(backend_of(link));
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

/* Checks in flight are disowned, and the next ones go out at once. */
static void restart_checks(struct pool *pool, struct backend *backend, msec_t now)
{
    for (int frontend = 0; frontend < MAX_PORTS; frontend++) {
        struct backend_port *port = &backend->ports[frontend];
        port->check_serial = 0;
        port->check_at = now;
        if (pool->settings.health.type != HEALTH_NONE)
            continue;
        /* No check would ever take back what the earlier ones found. */
        port->health = (struct health){0};
        port->cause[0] = '\0';
        port->since = now;
    }
}

void pool_configure(struct pool *pool, const struct balance_settings *settings, msec_t now)
{
    POOL_LOCK(pool);
    struct balance_settings old = pool->settings;
    pool->settings = *settings;
    set_extra_ports(pool, now);
    list_for_each (link, &pool->backends) {
        struct backend *backend = backend_of(link);
        if (settings->health.type != old.health.type ||
            settings->health.interval != old.health.interval)
            restart_checks(pool, backend, now);
        if (settings->rebalance.window != old.rebalance.window)
            backend->share.rate = 0;
    }
    pool_wake(pool);
}

void pool_set_duties(struct pool *pool, bool watch_only, bool takes_clients)
{
    POOL_LOCK(pool);
    pool->watch_only = watch_only;
    pool->takes_clients = takes_clients;
}

void pool_set_spread(struct pool *pool, const struct spread_duty *duty, msec_t now)
{
    POOL_LOCK(pool);
    pool->duty = *duty;
    list_for_each (link, &pool->backends) {
        struct backend *backend = backend_of(link);
        backend->host = duty_kind_of(duty, &backend->address.ip);
        if (backend->rank == RANK_ACTIVE && backend_is_delegated(pool, backend, OWN_PORT))
            backend_set_rank(pool, backend, RANK_HEALTHY, "the holder steers its clients", now);
    }
    pool_wake(pool);
}

bool pool_is_delegated(struct pool *pool, const struct endpoint *address)
{
    POOL_LOCK(pool);
    const struct backend *backend = pool_find(pool, address);
    return backend && backend_is_delegated(pool, backend, OWN_PORT);
}

static bool slot_is_taken(const struct pool *pool, unsigned slot)
{
    list_for_each (link, &pool->backends) {
        if (backend_is_member(pool, backend_of(link)) && backend_of(link)->slot == slot)
            return true;
    }
    return false;
}

/* Slots go round, so that a search under way does not take a new backend for one it has tried. */
static void assign_slot(struct pool *pool, struct backend *backend, msec_t now)
{
    if (backend_is_member(pool, backend))
        return;
    do
        backend->slot = pool->next_slot++ % SLOTS;
    while (slot_is_taken(pool, backend->slot));
    /* One that nothing held was not checked, so what was known of it is stale. */
    for (int frontend = 0; frontend < MAX_PORTS && backend->refs == 0; frontend++)
        backend_port_init(&backend->ports[frontend], now);
}

static void unlist_backend(struct pool *pool, struct backend *backend, msec_t now)
{
    backend->listed = false;
    backend->grace_ends_at = now + REMOVAL_GRACE;
    affinity_forget_backend(&pool->affinity, backend);
    if (pool->last_dialled == backend)
        pool->last_dialled = NULL;
    log_transition("backend", &backend->address,
                   health_state_name(backend->ports[OWN_PORT].health.state), "removed",
                   "it left the routes");
    if (backend == pool->standby)
        backend_set_rank(pool, backend, RANK_STANDBY, "it left the routes", now);
    else
        backend->rank = RANK_UNCHECKED;
}

static size_t index_of(struct backend *const *listed, size_t count, const struct backend *backend)
{
    size_t index = 0;

    while (index < count && listed[index] != backend)
        index++;
    return index;
}

/* The turn stays with its backend, or passes to the next of the old ones that is left. */
static size_t carry_turn(struct pool *pool, size_t turn, struct backend *const *listed,
                         size_t count)
{
    for (size_t i = 0; i < pool->listed_count; i++) {
        size_t index = index_of(listed, count, pool->listed[(turn + i) % pool->listed_count]);
        if (index < count)
            return index;
    }
    return count > 0 ? rng_below(&pool->rng, count) : 0;
}

int pool_set_listed(struct pool *pool, const struct address_list *set, msec_t now)
{
    struct backend *listed[MAX_BACKENDS];

    POOL_LOCK(pool);
    for (size_t i = 0; i < set->count; i++) {
        listed[i] = pool_obtain(pool, &set->items[i], now);
        if (!listed[i]) {
            collect_all(pool);
            return -ENOMEM;
        }
    }
    for (int frontend = 0; frontend < MAX_PORTS; frontend++)
        pool->frontends[frontend].turn =
            carry_turn(pool, pool->frontends[frontend].turn, listed, set->count);
    for (size_t i = 0; i < pool->listed_count; i++) {
        if (index_of(listed, set->count, pool->listed[i]) == set->count)
            unlist_backend(pool, pool->listed[i], now);
    }
    for (size_t i = 0; i < set->count; i++) {
        if (!listed[i]->listed) {
            assign_slot(pool, listed[i], now);
            listed[i]->listed = true;
            backend_set_rank(pool, listed[i], RANK_UNCHECKED, "it joined the routes", now);
        }
        pool->listed[i] = listed[i];
    }
    pool->listed_count = set->count;
    collect_all(pool);
    pool_wake(pool);
    return 0;
}

void pool_get_listed(struct pool *pool, struct address_list *listed)
{
    POOL_LOCK(pool);
    listed->count = pool->listed_count;
    for (size_t i = 0; i < pool->listed_count; i++)
        listed->items[i] = pool->listed[i]->address;
}

int pool_set_standby(struct pool *pool, const struct endpoint *server, msec_t now)
{
    POOL_LOCK(pool);
    struct backend *old = pool->standby, *standby = server ? pool_obtain(pool, server, now) : NULL;
    if (server && !standby)
        return -ENOMEM;
    if (standby)
        assign_slot(pool, standby, now);
    if (standby && !standby->listed)
        standby->rank = RANK_STANDBY;
    pool->standby = standby;
    if (old && old != standby && !old->listed) {
        old->rank = RANK_UNCHECKED;
        old->grace_ends_at = now + REMOVAL_GRACE;
        pool_collect(pool, old);
    }
    pool_wake(pool);
    return 0;
}

const char *drain_cause(unsigned drains)
{
    if (drains & DRAIN_MAINTENANCE)
        return "its host is in maintenance";
    return drains & DRAIN_CLUSTER ? "cplb drain --cluster" : "cplb drain";
}

void backend_set_drains(struct pool *pool, struct backend *backend, unsigned drains, msec_t now)
{
    const char *state = health_state_name(backend->ports[OWN_PORT].health.state);
    const struct endpoint *address = &backend->address;
    unsigned before = backend->drains;

    backend->drains = drains;
    if (backend->drained == (drains != 0))
        return;
    backend->drained = drains != 0;
    backend->drained_at = now;
    if (backend->drained) {
        log_transition("backend", address, state, "drained", drain_cause(drains));
        affinity_forget_backend(&pool->affinity, backend);
        if (backend->rank == RANK_ACTIVE)
            backend_set_rank(pool, backend, RANK_HEALTHY, "it is drained", now);
    } else {
        log_transition("backend", address, "drained", state,
                       before == DRAIN_LOCAL ? "cplb undrain"
                                             : "the cluster has put it back in service");
        pool_collect(pool, backend);
    }
    pool->rebalancer.step_at = now;
    pool_wake(pool);
}

int pool_set_drained(struct pool *pool, const struct endpoint *address, bool drained, msec_t now)
{
    POOL_LOCK(pool);
    struct backend *backend = pool_find(pool, address);
    if (!backend || !(backend->listed || backend->drained))
        return -ENOENT;
    backend_set_drains(pool, backend,
                       drained ? backend->drains | DRAIN_LOCAL : backend->drains & ~DRAIN_LOCAL,
                       now);
    return 0;
}

void pool_get_drained(struct pool *pool, struct address_list *drained)
{
    drained->count = 0;
    POOL_LOCK(pool);
    list_for_each (link, &pool->backends) {
        if (backend_of(link)->drained)
            address_list_add(drained, &backend_of(link)->address, 1);
    }
}

void backend_note_host(struct pool *pool, struct backend *backend, bool alive, const char *cause,
                       msec_t now)
{
    for (int frontend = 0; frontend < MAX_PORTS; frontend++) {
        if (!frontend_exists(pool, frontend))
            continue;
        struct backend_port *port = &backend->ports[frontend];
        enum health_state before = port->health.state;
        health_note_host(&port->health, alive, now);
        backend_note_state(pool, backend, frontend, before, cause, now);
    }
    if (!alive)
        backend_note_event(pool, backend, RANK_CHECK_OR_DIAL_FAILED, cause, now);
}

/* Only a check that begins after a report on a host can confirm or overturn it. */
static void check_afresh(struct backend *backend, msec_t now)
{
    for (int frontend = 0; frontend < MAX_PORTS; frontend++) {
        backend->ports[frontend].check_serial = 0;
        backend->ports[frontend].check_at = now;
    }
}

void pool_note_host(struct pool *pool, const struct ip *host, bool alive, msec_t now)
{
    bool died = false;

    POOL_LOCK(pool);
    list_for_each (link, &pool->backends) {
        struct backend *backend = backend_of(link);
        if (!ip_equal(&backend->address.ip, host) ||
            backend->ports[OWN_PORT].health.host_dead != alive)
            continue;
        backend_note_host(pool, backend, alive, "its host stopped answering its peers", now);
        check_afresh(backend, now);
        died = !alive;
    }
    if (died) {
        list_for_each (link, &pool->backends)
            check_afresh(backend_of(link), now);
    }
    pool_wake(pool);
}

void pool_note_refusals(struct pool *pool, const struct endpoint *address, double share,
                        const char *cause, msec_t now)
{
    static const char *const names[] = {"normal", "overloaded"};

    POOL_LOCK(pool);
    struct backend *backend = pool_find(pool, address);
    if (share < 0)
        text_copy(pool->metrics_problem, sizeof(pool->metrics_problem), cause ? cause : "");
    if (share < 0 || !backend)
        return;
    bool before = backend->share.overloaded;
    share_note_refusals(&backend->share, share, now);
    if (backend->share.overloaded != before)
        log_transition("load of", address, names[before], names[!before],
                       TEXT("%.1f%% of its answers are 429 or 5xx", share * 100));
}

bool pool_is_failing(struct pool *pool, const struct endpoint *address)
{
    POOL_LOCK(pool);
    const struct backend *backend = pool_find(pool, address);
    return backend && backend_is_member(pool, backend) &&
           !health_is_good(&backend->ports[OWN_PORT].health);
}

/* Stricter than the election's "can serve", which takes a backend to work until it fails. */
void pool_check_readiness(struct pool *pool, struct readiness *readiness)
{
    const struct backend *example = NULL;
    bool unchecked = false;

    POOL_LOCK(pool);
    list_for_each (link, &pool->backends) {
        const struct backend *backend = backend_of(link);
        const struct health *health = &backend->ports[OWN_PORT].health;
        if (!backend_is_member(pool, backend))
            continue;
        if (health->state == HEALTH_UP ||
            (pool->settings.health.type == HEALTH_NONE && health_is_good(health)))
            return;
        unchecked |= health->state == HEALTH_UNCHECKED;
        example = example ? example : backend;
    }
    if (unchecked)
        readiness_pend(readiness, "no backend has passed a check yet");
    else if (example)
        readiness_fail(readiness, "no backend is up (%s: %s)", ENDPOINT_TEXT(&example->address),
                       example->ports[OWN_PORT].cause);
    else
        readiness_fail(readiness, "no backend is known");
}
