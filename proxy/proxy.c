#include "proxy/proxy.h"

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "proxy/keepalive.h"
#include "proxy/reset.h"
#include "proxy/snapshot.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAVED_VERSION = 1,
    DEFAULT_MAX_WORKERS = 4,
    OLD_LISTENER_LIFETIME = 2000,
    LISTENER_POLL_INTERVAL = 10,
};

struct proxy_config {
    struct worker_settings worker; /* owns the VIPs, and the listener unless the other has it */
    size_t worker_count;
    unsigned max_connections;
    enum algorithm algorithm;
};

struct proxy {
    struct workers workers;
    struct proxy_config config;
    struct proxy_config next; /* all zero, except between proxy_prepare and its end */
    struct endpoint listen;   /* the listener's address, also after it has closed */

    /* The redirect to a new port changes on another thread, a little before or after our commit.
     * So the next listener and the one that was replaced are served too, by polling. */
    struct listener *old_listener; /* or NULL */
    msec_t old_listener_until;
    struct timer *listener_timer;

    struct timer *stop_timer;
    struct graceful_stop stop;
    task_fn stopped; /* NULL unless it is stopping */
    void *stopped_context;

    struct timer *lost_timer;
    struct lost_flows lost; /* empty while the workers are not running */
};

/* A share of the clients goes to fewer workers, which then find more to do each time they wake. */
static size_t worker_count(const struct proxy_settings *settings)
{
    if (settings->balance.workers > 0)
        return MIN(settings->balance.workers, MAX_WORKERS);
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof(cores), &cores) < 0)
        return DEFAULT_MAX_WORKERS;
    int count = settings->spread ? (CPU_COUNT(&cores) + 1) / 2 : CPU_COUNT(&cores);
    return MIN(count, DEFAULT_MAX_WORKERS);
}

/* The clients in its queue are served, not reset. */
static void close_listener(struct proxy *proxy, struct listener **listener)
{
    if (*listener)
        workers_accept_queued(&proxy->workers, *listener);
    listener_free(*listener);
    *listener = NULL;
}

static bool has_next_listener(const struct proxy *proxy)
{
    const struct listener *next = proxy->next.worker.listener;
    return next && next != proxy->config.worker.listener;
}

static void poll_listeners(void *context)
{
    struct proxy *proxy = context;
    if (clock_now() >= proxy->old_listener_until)
        close_listener(proxy, &proxy->old_listener);
    if (proxy->old_listener)
        workers_accept_queued(&proxy->workers, proxy->old_listener);
    if (has_next_listener(proxy))
        workers_accept_queued(&proxy->workers, proxy->next.worker.listener);
    if (proxy->old_listener || has_next_listener(proxy))
        timer_after(proxy->listener_timer, LISTENER_POLL_INTERVAL);
}

static bool is_at(const struct listener *listener, const struct endpoint *wanted)
{
    return listener && ip_equal(&wanted->ip, &listener->address.ip) &&
           (!wanted->port || wanted->port == listener->address.port);
}

static int prepare_listener(struct proxy *proxy, const struct endpoint *listen, struct error *error)
{
    struct listener *current = proxy->config.worker.listener, **next = &proxy->next.worker.listener;
    if (is_at(current, listen)) {
        *next = current;
        return 0;
    }
    timer_after(proxy->listener_timer, 0);
    if (proxy->old_listener && proxy->old_listener->address.port == listen->port)
        close_listener(proxy, &proxy->old_listener);
    return listener_new(next, listen, current, error);
}

static int prepare(struct proxy *proxy, const struct proxy_settings *settings, struct error *error)
{
    const struct balance_settings *balance = &settings->balance;
    proxy->next = (struct proxy_config){
        .worker.extra_port_count = balance->extra_port_count,
        .worker.virtual_ip_count = settings->virtual_ip_count,
        .worker.virtual_ips = calloc(settings->virtual_ip_count + 1, sizeof(struct ip)),
        .worker_count = worker_count(settings),
        .max_connections = balance->max_connections,
        .algorithm = balance->algorithm,
    };
    struct worker_settings *next = &proxy->next.worker;
    if (!next->virtual_ips)
        return error_no_memory(error);
    for (size_t i = 0; i < settings->virtual_ip_count; i++)
        next->virtual_ips[i] = settings->virtual_ips[i];
    memcpy(next->extra_ports, balance->extra_ports, sizeof(next->extra_ports));

    int result = prepare_listener(proxy, &settings->listen, error);
    if (result < 0)
        return result;
    next->listen = socket_local_address(next->listener->fd);
    return workers_prepare(&proxy->workers, proxy->next.worker_count, next->listener, error);
}

static void show_next(struct proxy *proxy, const struct worker_settings *next)
{
    proxy->config.worker.next = next;
    workers_configure(&proxy->workers, &proxy->config.worker);
}

int proxy_prepare(struct proxy *proxy, const struct proxy_settings *settings, struct error *error)
{
    if (proxy->stopped)
        return error_set(error, -ESHUTDOWN, "the proxy is stopping");
    int result = prepare(proxy, settings, error);
    if (result < 0)
        proxy_cancel(proxy);
    else
        show_next(proxy, &proxy->next.worker);
    return result;
}

void proxy_cancel(struct proxy *proxy)
{
    if (has_next_listener(proxy))
        close_listener(proxy, &proxy->next.worker.listener);
    show_next(proxy, NULL);
    free(proxy->next.worker.virtual_ips);
    proxy->next = (struct proxy_config){0};
    workers_trim(&proxy->workers, proxy->workers.count);
}

static void retire_listener(struct proxy *proxy, struct listener *listener)
{
    close_listener(proxy, &proxy->old_listener);
    proxy->old_listener = listener;
    proxy->old_listener_until = clock_now() + OLD_LISTENER_LIFETIME;
    timer_after(proxy->listener_timer, 0);
    /* On the same port it would keep clients from the new one. */
    if (listener->address.port == proxy->listen.port)
        close_listener(proxy, &proxy->old_listener);
}

/*
 * Conntrack gives a reset the VIP as its source, though the address has gone. It is due even if a
 * peer still holds the VIP: the client gets served there, and this node could not tell it later.
 */
static void reset_clients_of_removed_vips(struct proxy *proxy)
{
    size_t count = reset_for_removed_vips(&proxy->workers, &proxy->config.worker);
    if (count > 0)
        log_info("reset %zu connection%s to a VIP that has left the spec", count,
                 text_plural(count));
}

void proxy_commit(struct proxy *proxy)
{
    struct worker_settings old = proxy->config.worker;
    bool replaces_listener = old.listener && has_next_listener(proxy);
    struct proxy_config *config = &proxy->config;
    *config = proxy->next;
    config->worker.tunnel = old.tunnel;
    proxy->listen = config->worker.listener->address;

    if (replaces_listener)
        listener_set_acceptors(old.listener, NULL, 0);
    fd_budget_configure(&proxy->workers.shared.budget, config->max_connections,
                        config->worker_count);
    workers_commit(&proxy->workers, config->worker_count, &config->worker);
    proxy->next = (struct proxy_config){0};
    if (replaces_listener)
        retire_listener(proxy, old.listener);
    free(old.virtual_ips);
    if (proxy->workers.running)
        reset_clients_of_removed_vips(proxy);
}

/* While the workers are not running their connections are saved, and must stay as they are. */
size_t proxy_reset(struct proxy *proxy, const struct reset_request *request)
{
    return proxy->workers.running ? reset_for_pool(&proxy->workers, request) : 0;
}

void proxy_send_keepalives(struct proxy *proxy, const struct endpoint *backend)
{
    if (proxy->workers.running)
        keepalive_send(&proxy->workers, backend);
}

void proxy_collect_keepalives(struct proxy *proxy, const struct endpoint *backend,
                              struct probe_answers *answers)
{
    if (proxy->workers.running)
        keepalive_collect(&proxy->workers, backend, answers);
}

size_t proxy_count_resumable(struct proxy *proxy, const struct endpoint *backend, bool only_vips)
{
    return proxy->workers.running ? reset_count_resumable(&proxy->workers, backend, only_vips) : 0;
}

static void on_stop_timer(void *context)
{
    struct proxy *proxy = context;
    msec_t next = graceful_stop_advance(&proxy->stop, &proxy->workers, clock_now());
    if (next == NEVER)
        proxy->stopped(proxy->stopped_context);
    else
        timer_at(proxy->stop_timer, next);
}

static void reset_lost_flows(void *context)
{
    struct proxy *proxy = context;
    lost_flows_reset(&proxy->workers, &proxy->lost);
}

static int restore(struct proxy *proxy, const json_t *saved, struct error *error)
{
    json_int_t version = json_number_at(saved, "version");
    const char *listen = json_string_value(json_object_get(saved, "listen"));
    if (version != SAVED_VERSION || !listen)
        return error_set(error, -EPROTO, "cannot read the proxy's saved state of version %lld",
                         version);
    snapshot_restore_counters(&proxy->workers, json_object_get(saved, "counters"));

    /* If this fails, the listener counts as one on another address, and is replaced. */
    struct endpoint address = {0};
    endpoint_parse(&address, listen, 0, NULL);
    int fd = fd_store_take(json_object_get(saved, "listener"));
    if (fd < 0)
        return error_system(error, fd, "cannot take over the listener");
    return listener_adopt(&proxy->config.worker.listener, fd, &address, error);
}

static int start(struct proxy *proxy, uv_loop_t *loop, const struct proxy_settings *settings,
                 const json_t *saved, struct error *error)
{
    if (timer_new(&proxy->stop_timer, loop, on_stop_timer, proxy) < 0 ||
        timer_new(&proxy->lost_timer, loop, reset_lost_flows, proxy) < 0 ||
        timer_new(&proxy->listener_timer, loop, poll_listeners, proxy) < 0)
        return error_no_memory(error);
    int result = saved ? restore(proxy, saved, error) : 0;
    if (result == 0)
        result = proxy_prepare(proxy, settings, error);
    if (result == 0)
        proxy_commit(proxy);
    return result;
}

int proxy_new(struct proxy **made, uv_loop_t *loop, struct pool *pool,
              const struct proxy_settings *settings, const struct proxy_events *events,
              const json_t *saved, struct error *error)
{
    struct proxy *proxy = calloc(1, sizeof(*proxy));
    if (!proxy)
        return error_no_memory(error);
    proxy->workers.shared.pool = pool;
    proxy->workers.shared.flow_changed = events->flow_changed;
    proxy->workers.shared.context = events->context;
    fd_budget_init(&proxy->workers.shared.budget);

    int result = start(proxy, loop, settings, saved, error);
    if (result < 0) {
        proxy_free(proxy);
        return result;
    }
    *made = proxy;
    return 0;
}

size_t proxy_serve(struct proxy *proxy, const json_t *saved)
{
    size_t lost =
        snapshot_restore_connections(&proxy->workers, json_object_get(saved, "connections"));
    workers_set_running(&proxy->workers, true);
    return lost;
}

void proxy_free(struct proxy *proxy)
{
    if (!proxy)
        return;
    proxy_cancel(proxy);
    timer_free(proxy->stop_timer);
    timer_free(proxy->lost_timer);
    timer_free(proxy->listener_timer);
    struct listener *listener = proxy->config.worker.listener;
    if (listener)
        listener_set_acceptors(listener, NULL, 0);
    workers_trim(&proxy->workers, 0);
    listener_free(listener);
    listener_free(proxy->old_listener);
    free(proxy->config.worker.virtual_ips);
    fd_budget_deinit(&proxy->workers.shared.budget);
    free(proxy);
}

struct endpoint proxy_address(const struct proxy *proxy)
{
    return proxy->listen;
}

void proxy_set_tunnel(struct proxy *proxy, const struct tunnel *tunnel)
{
    proxy->config.worker.tunnel = tunnel ? *tunnel : (struct tunnel){.type = TUNNEL_NONE};
    workers_configure(&proxy->workers, &proxy->config.worker);
}

void proxy_reset_flow(struct proxy *proxy, const struct flow *flow)
{
    if (!proxy->workers.running)
        return;
    if (proxy->lost.count == 0)
        timer_after(proxy->lost_timer, 0);
    if (proxy->lost.count == ARRAY_SIZE(proxy->lost.flows))
        reset_lost_flows(proxy);
    proxy->lost.flows[proxy->lost.count++] = *flow;
}

void proxy_graceful_stop(struct proxy *proxy, msec_t grace, task_fn done, void *context)
{
    struct listener *listener = proxy->config.worker.listener;
    proxy->config.worker.listener = NULL;
    workers_configure(&proxy->workers, &proxy->config.worker);
    close_listener(proxy, &listener);
    close_listener(proxy, &proxy->old_listener);

    proxy->stopped = done;
    proxy->stopped_context = context;
    /* The first reset is due at once, so that a lone idle client does not hold up the stop. */
    proxy->stop = (struct graceful_stop){grace, .deadline = clock_now() + grace, .credit = 1};
    timer_after(proxy->stop_timer, 0);
}

int proxy_describe(struct proxy *proxy, json_t *status)
{
    static const char *const algorithms[] = {
        [ALGORITHM_ROUND_ROBIN] = "roundRobin",
        [ALGORITHM_LEAST_CONNECTIONS] = "leastConnections",
        [ALGORITHM_FAILOVER] = "failover",
    };
    struct workers *workers = &proxy->workers;
    struct fd_budget *budget = &workers->shared.budget;
    fd_budget_refresh(budget);
    // clang-format off
    json_t *description = json_pack("{ss ss sI sI sI sI sb ss}",
        "listen", ENDPOINT_TEXT(&proxy->listen),
        "algorithm", algorithms[proxy->config.algorithm],
        "workers", (json_int_t)workers->count,
        "connections", (json_int_t)budget->used[FD_CONNECTION],
        "maxConnections", (json_int_t)budget->max_connections,
        "pipes", (json_int_t)budget->used[FD_PIPE],
        "ioUring", false,
        "ioUringCause", "cplb does not use it");
    // clang-format on
    if (json_object_set_new(status, "proxy", description) < 0 ||
        json_object_update_new(description, snapshot_counters(workers)) < 0)
        return -ENOMEM;
    return 0;
}

json_t *proxy_describe_connections(struct proxy *proxy)
{
    json_t *connections = json_array();
    workers_visit(&proxy->workers, snapshot_describe_connection, &connections);
    return connections;
}

json_t *proxy_save(struct proxy *proxy, struct fd_store *fd_store)
{
    struct workers *workers = &proxy->workers;
    if (proxy->stopped)
        return NULL;
    close_listener(proxy, &proxy->old_listener);
    reset_lost_flows(proxy);
    workers_set_running(workers, false);
    // clang-format off
    json_t *saved = json_pack("{si ss so so so}",
        "version", SAVED_VERSION,
        "listen", ENDPOINT_TEXT(&proxy->listen),
        "listener", fd_store_keep(fd_store, proxy->config.worker.listener->fd),
        "counters", snapshot_counters(workers),
        "connections", snapshot_save_connections(workers, fd_store));
    // clang-format on
    if (!saved)
        proxy_resume(proxy);
    return saved;
}

void proxy_resume(struct proxy *proxy)
{
    workers_set_running(&proxy->workers, true);
}
