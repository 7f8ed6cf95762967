/*
 * The TCP proxy: a listener, and worker threads that move bytes to the backends that a pool picks.
 *
 * Call everything here on the loop that was given to proxy_new. Calls that reach the workers wait
 * for them, which takes one bounded iteration of their work.
 */
#pragma once

#include "backends/host_probe.h"
#include "backends/pool.h"
#include "base/fd_store.h"
#include "base/http/tunnel.h"
#include "base/loop.h"

struct proxy;

/* All of it is copied. */
struct proxy_settings {
    struct endpoint listen; /* no address: all of them, IPv6 too where it exists; port 0: any */
    /* Connections to these are reported as flows. */
    const struct ip *virtual_ips;
    size_t virtual_ip_count;
    struct balance_settings balance;
    bool spread; /* it carries only this node's share of the clients */
};

struct proxy_events {
    void *context;
    /* On a worker, for each connection to a VIP, restored ones too. May be NULL. */
    void (*flow_changed)(void *context, const struct flow *flow, bool open);
};

/*
 * Binds the port and starts the workers, but serves nobody before proxy_serve. `saved` is from
 * proxy_save, or NULL; its listener is taken over. The pool must outlive the proxy.
 */
int proxy_new(struct proxy **proxy, uv_loop_t *loop, struct pool *pool,
              const struct proxy_settings *settings, const struct proxy_events *events,
              const json_t *saved, struct error *error);
/* Starts accepting, and takes over the saved connections, which cannot be undone. Returns how
 * many of them it had to reset. */
size_t proxy_serve(struct proxy *proxy, const json_t *saved);
/* Resets the connections that are left. */
void proxy_free(struct proxy *proxy);

/*
 * A change of settings has two steps. The first does all that can fail; if it succeeds, one of the
 * other two follows, before any save or graceful stop. Meanwhile the old settings hold, and a new
 * port is served as well as the old. Connections stay open, but for those to a VIP that has gone.
 */
int proxy_prepare(struct proxy *proxy, const struct proxy_settings *settings, struct error *error);
void proxy_commit(struct proxy *proxy);
void proxy_cancel(struct proxy *proxy);
struct endpoint proxy_address(const struct proxy *proxy);

/* The forward proxy for dials from now on; NULL for none. It is copied. */
void proxy_set_tunnel(struct proxy *proxy, const struct tunnel *tunnel);

/* Carries out what the pool asks for, and returns how many connections it reset. */
size_t proxy_reset(struct proxy *proxy, const struct reset_request *request);
/* As in keepalive.h. */
void proxy_send_keepalives(struct proxy *proxy, const struct endpoint *backend);
void proxy_collect_keepalives(struct proxy *proxy, const struct endpoint *backend,
                              struct probe_answers *answers);
/* The connections to a backend that offered h2; with `only_vips`, those that came by a VIP. */
size_t proxy_count_resumable(struct proxy *proxy, const struct endpoint *backend, bool only_vips);
/* Resets that connection, if it is here, by the next turn of the loop. */
void proxy_reset_flow(struct proxy *proxy, const struct flow *flow);
/*
 * Closes the listener, lets busy connections finish within `grace`, resets the rest spread over it,
 * and calls `done` from a later turn of the loop once none is left. `done` may free the proxy.
 */
void proxy_graceful_stop(struct proxy *proxy, msec_t grace, task_fn done, void *context);

/* Adds "proxy". */
int proxy_describe(struct proxy *proxy, json_t *status);
/* [{"client", "service", "backend", "ageMs", "idleMs", "bytesFromClient", "bytesToClient"}] */
json_t *proxy_describe_connections(struct proxy *proxy);

/* Stops moving bytes until the exec or proxy_resume. On failure returns NULL, and goes on. */
json_t *proxy_save(struct proxy *proxy, struct fd_store *fd_store);
void proxy_resume(struct proxy *proxy);
