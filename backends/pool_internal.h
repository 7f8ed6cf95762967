/*
 * The inside of a pool, for the files of this folder alone. Everything here needs its lock.
 *
 * A backend is freed once it is neither listed, the standby, drained nor held. Affinity entries
 * and `last_dialled` hold nothing: they are dropped when their backend leaves the list.
 */
#pragma once

#include "backends/affinity.h"
#include "backends/health.h"
#include "backends/host_probe.h"
#include "backends/pool_cluster.h"
#include "backends/rank.h"
#include "backends/rebalance.h"
#include "base/address_list.h"
#include "base/loop.h"
#include "base/spread.h"

#include <pthread.h>

enum {
    OWN_PORT = 0, /* the index of the backends' own port */
    MAX_PORTS = 1 + MAX_EXTRA_PORTS,
    MAX_MEMBERS = MAX_BACKENDS + 1, /* the listed ones and the standby */
    SLOTS = 128,                    /* the bits of pool_search.tried */
    CAUSE_SIZE = 256,
};

/* One port of one backend. */
struct backend_port {
    struct health health;
    msec_t since;
    char cause[CAUSE_SIZE];

    size_t dials, connections;
    size_t remote_connections; /* through the other nodes, as they last said */
    uint64_t connections_total, dial_failures_total;
    msec_t half_open_at, slow_until, reset_at;
    msec_t losing_since; /* the first race lost since a dial connected, or 0 */
    bool reset_due;      /* a probe has just found its host dead */

    uint64_t check_serial; /* of the check in flight, or 0 */
    msec_t check_began, check_at;
    msec_t check_took; /* negative until one has ended */
};

struct backend {
    struct list link;
    struct endpoint address;
    size_t refs;
    bool listed, drained;
    unsigned drains;      /* why it is drained: enum drain_reason */
    unsigned slot;        /* its bit in pool_search.tried, while it is a member */
    enum host_kind host;  /* by the pool's duty */
    uint64_t tiebreak;    /* a random order within a rank */
    msec_t grace_ends_at; /* when it is not listed */
    msec_t drained_at;
    enum rank rank;
    msec_t ranked_at;
    struct share share;
    struct host_probe probe;
    size_t next_reference; /* where among the listed ones its probe looks for one */
    struct backend_port ports[MAX_PORTS];
};

/* One port of all backends. */
struct frontend {
    uint16_t port; /* 0 for OWN_PORT, and for an index that is not in use */
    size_t turn;   /* the index of the listed backend that is next */
};

struct pool {
    pthread_mutex_t lock;
    struct balance_settings settings;
    struct rng rng;
    struct async *checker; /* sent when there may be something new to do; may be NULL */

    struct list backends; /* all that exist */
    struct backend *listed[MAX_BACKENDS];
    size_t listed_count;
    struct backend *standby;      /* may be listed as well */
    struct backend *last_dialled; /* failover: it took the last dial while none was active */
    unsigned next_slot;
    struct frontend frontends[MAX_PORTS];
    struct affinity affinity; /* of OWN_PORT alone */

    uint64_t last_check_serial;
    msec_t next_probe_at; /* as schedule_next_probe last found it */
    struct rebalancer rebalancer;
    bool takes_clients, watch_only;
    struct spread_duty duty;
    bool vacating; /* see pool_set_vacating */
    char metrics_problem[CAUSE_SIZE];
};

static inline void pool_unlock(struct pool **pool)
{
    pthread_mutex_unlock(&(*pool)->lock);
}

/* Holds the pool's lock until the end of the block. */
#define POOL_LOCK(locked)                                                                          \
    struct pool *lock_holder __attribute__((cleanup(pool_unlock))) = (locked);                     \
    pthread_mutex_lock(&lock_holder->lock)

static inline struct backend *backend_of(const struct list *link)
{
    return CONTAINER_OF(link, struct backend, link);
}

static inline bool pool_fails_over(const struct pool *pool)
{
    return pool->settings.algorithm == ALGORITHM_FAILOVER;
}

static inline bool frontend_exists(const struct pool *pool, int frontend)
{
    return frontend == OWN_PORT || pool->frontends[frontend].port != 0;
}

/* Whether new connections may be sent to it. */
static inline bool backend_is_member(const struct pool *pool, const struct backend *backend)
{
    return backend->listed || backend == pool->standby;
}

/* Whether spread gives its share of that port to another node. */
static inline bool backend_is_delegated(const struct pool *pool, const struct backend *backend,
                                        int frontend)
{
    if (backend->host == HOST_OWN)
        return pool->duty.standing_by && frontend == OWN_PORT;
    return pool->duty.on && (!pool->duty.serves_others || backend->host == HOST_MEMBER);
}

/* Whether maintenance, of its host or of this one, moves its connections. */
static inline bool backend_is_vacated(const struct pool *pool, const struct backend *backend)
{
    return pool->vacating || backend->drains & DRAIN_MAINTENANCE;
}

void pool_wake(struct pool *pool);
/* The index for a port; negative if it is not balanced. */
int pool_find_frontend(const struct pool *pool, uint16_t port);
struct backend *pool_find(const struct pool *pool, const struct endpoint *address);
/* Finds or makes it. A new one must be listed, held or collected. */
struct backend *pool_obtain(struct pool *pool, const struct endpoint *address, msec_t now);
/* Frees it if nothing needs it any more. */
void pool_collect(struct pool *pool, struct backend *backend);
struct endpoint backend_port_address(const struct pool *pool, const struct backend *backend,
                                     int frontend);
size_t backend_connections(const struct backend *backend);

/* It may free the backend. */
void backend_set_drains(struct pool *pool, struct backend *backend, unsigned drains, msec_t now);
/* The gravest of the reasons, as a cause. */
const char *drain_cause(unsigned drains);
/* Logs and acts on it, if the port's state differs from `before`. */
void backend_note_state(struct pool *pool, struct backend *backend, int frontend,
                        enum health_state before, const char *cause, msec_t now);
/* For all of its ports. */
void backend_note_host(struct pool *pool, struct backend *backend, bool alive, const char *cause,
                       msec_t now);
/* Brings the next check forward as far as their least spacing allows. */
void backend_port_hasten_check(struct backend_port *port, msec_t now);
void backend_note_event(struct pool *pool, struct backend *backend, enum rank_event event,
                        const char *cause, msec_t now);
/* The backend of rank `active`, or NULL. */
struct backend *pool_active(const struct pool *pool);
/* Whether some listed backend is fit for new connections on its own port. */
bool pool_has_good_backend(const struct pool *pool);
