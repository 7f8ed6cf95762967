/*
 * The backends, what is known of them, and the choice among them.
 *
 * Any thread may call any function: one lock guards it all, and is never held across a call that
 * can block. A connection that succeeds costs no system call here. The pool is told the time, and a
 * checker (checker.h) brings it the results of health checks and carries out what it decides.
 *
 * The listed backends are those that `cplb routes list` shows. Others stay known while they are
 * drained, have connections or are the standby. A `port` below is one of the extra ports, or 0 for
 * the backend's own.
 */
#pragma once

#include "base/address_list.h"
#include "base/readiness.h"
#include "base/spread.h"

#include <jansson.h>

struct pool;
/* Valid while a dial or a connection holds it, even once it is not listed. */
struct backend;

/* It lists no backend yet. `seed` decides where the rotation starts, ties and jitter. */
int pool_new(struct pool **pool, const struct balance_settings *settings, uint64_t seed);
/* Free its checker first. Backends that are still held go with it. */
void pool_free(struct pool *pool);
void pool_configure(struct pool *pool, const struct balance_settings *settings, msec_t now);

/*
 * Takes a list that address_list_filter has left, or an empty one, at once for all threads. Without
 * memory it keeps the old list. Open connections are left alone.
 */
int pool_set_listed(struct pool *pool, const struct address_list *set, msec_t now);
void pool_get_listed(struct pool *pool, struct address_list *listed);
/* Whether it is listed or the standby, and unready or down. */
bool pool_is_failing(struct pool *pool, const struct endpoint *address);
/* An agent's configured server, the last resort while it is not listed; NULL for none. */
int pool_set_standby(struct pool *pool, const struct endpoint *server, msec_t now);
/* -ENOENT unless it is listed or drained. A drain outlasts the backend's absence from the list. */
int pool_set_drained(struct pool *pool, const struct endpoint *address, bool drained, msec_t now);
void pool_get_drained(struct pool *pool, struct address_list *drained);
/*
 * `watch_only`: another program picks the backends, so status and warnings speak only of their
 * health. `takes_clients`: a client that is reset comes back through this node; if not, no skew is
 * evened out.
 */
void pool_set_duties(struct pool *pool, bool watch_only, bool takes_clients);
/* With spread, a backend that another node serves is tried only when this node's own are not good.
 */
void pool_set_spread(struct pool *pool, const struct spread_duty *duty, msec_t now);
bool pool_is_delegated(struct pool *pool, const struct endpoint *address);
void pool_summarise(struct pool *pool, struct backend_summary *summary, msec_t now);
/* What the heartbeats say of a peer's host. Checks overrule it if it is wrong. */
void pool_note_host(struct pool *pool, const struct ip *host, bool alive, msec_t now);
/* From a server's metrics: the share of its recent answers that were 429 or 5xx, from 0 to 1. It
 * counts for two minutes. Negative: the metrics could not be read, and `cause` says why. */
void pool_note_refusals(struct pool *pool, const struct endpoint *address, double share,
                        const char *cause, msec_t now);

/* One client connection's search for a backend. Fill in the first three and zero the rest. */
struct pool_search {
    struct ip client;
    uint16_t port;
    int ifindex;     /* by which it came; needed only for an extra port */
    uint8_t waiting; /* dials that have not ended */
    uint64_t tried[2];
};

/*
 * The best backend that this search has not tried, and the address to dial; NULL when none is
 * left. Call it again after a failure, or to race a slow dial. A dial to a good backend is never
 * raced against a bad one, so NULL is final only when no dial is waiting. Each backend that it
 * returns must come back through pool_dial_ended.
 */
struct backend *pool_pick(struct pool *pool, struct pool_search *search, struct endpoint *address,
                          msec_t now);

/*
 * `result` is 0 if the dial connected: the connection then holds the backend until pool_release.
 * Otherwise the hold ends here, and `result` is the dial's negative errno, or
 *   -ETIME      a dial that began later won the race;
 *   -ECANCELED  it was given up for a reason that says nothing of the backend.
 * Errors of this host's own (EMFILE, ENOMEM, ...) are recognised and not held against it.
 */
void pool_dial_ended(struct pool *pool, struct backend *backend, struct pool_search *search,
                     int result, msec_t now);
void pool_release(struct pool *pool, struct backend *backend, uint16_t port);
/* Holds the backend of a connection taken over in an upgrade, listed or not; NULL without memory.
 */
struct backend *pool_adopt(struct pool *pool, const struct endpoint *address, uint16_t port,
                           msec_t now);
/* With its own port, whichever was dialled. It never changes, so this takes no lock. */
const struct endpoint *backend_address(const struct backend *backend);

enum reset_kind {
    RESET_DOWN,    /* the backend is dead: reset them all, and fail the dials that wait for it */
    RESET_REMOVED, /* its grace period is over */
    RESET_SHED,    /* rebalancing or a drain */
};

/* Reset up to `limit` of the connections that pool_reset_covers, the quietest first. */
struct reset_request {
    enum reset_kind kind;
    const struct backend *backend;
    size_t limit;   /* SIZE_MAX except for RESET_SHED */
    bool all_ports; /* or else only `port` */
    uint16_t port;
    msec_t min_age, min_quiet; /* for RESET_SHED */
};

struct reset_candidate {
    const struct backend *backend;
    struct ip client;
    uint16_t port;
    bool offered_h2, to_virtual_ip;
    msec_t age, quiet; /* since it was accepted; since the last byte either way */
};

/* Cheap enough to ask of every connection. */
bool pool_reset_covers(struct pool *pool, const struct reset_request *request,
                       const struct reset_candidate *candidate, msec_t now);

/* Ready if some backend is up, or with health checks off, is not known to be down. */
void pool_check_readiness(struct pool *pool, struct readiness *readiness);

/* Adds "backends" and, unless it is watch-only, "formerBackends", "rebalance" and any "standby". */
int pool_describe(struct pool *pool, json_t *status, msec_t now);

/* The list, states, drains and affinity, for an upgrade; NULL without memory. */
json_t *pool_save(struct pool *pool);
/* Into a new pool, before pool_set_listed and pool_adopt. It skips what it cannot read. */
int pool_restore(struct pool *pool, const json_t *saved, msec_t now);
/* After it: drains these, listed or not. */
int pool_restore_drained(struct pool *pool, const struct address_list *drained, msec_t now);
