#include "proxy/reset.h"

#include "base/packet.h"
#include "base/sock_diag.h"
#include "proxy/sockets.h"

#include <stdlib.h>

enum { STOP_STEP = 25, BUSY_WITHIN = 1000 };

/* The quietest of the connections that `covers` accepts, across all workers. */
struct reset_selection {
    bool (*covers)(struct relay *relay, const struct connection *connection, const void *rule);
    const void *rule;
    msec_t *activity; /* when each was last active */
    size_t count, capacity;
    msec_t threshold; /* those last active before it go, and `ties` of those at it */
    size_t ties, limit, reset;
};

static void note_activity(struct relay *relay, struct connection *connection, void *context)
{
    struct reset_selection *selection = context;
    if (selection->count < selection->capacity &&
        selection->covers(relay, connection, selection->rule))
        selection->activity[selection->count++] = connection->active_at;
}

static int compare_times(const void *a, const void *b)
{
    msec_t first = *(const msec_t *)a, second = *(const msec_t *)b;
    return (first > second) - (first < second);
}

/* Without memory it finds none, and the caller's next turn tries again. */
static void list_candidates(struct workers *workers, struct reset_selection *selection)
{
    selection->capacity = workers->shared.budget.used[FD_CONNECTION];
    selection->activity = calloc(selection->capacity + 1, sizeof(msec_t));
    if (selection->activity)
        workers_visit(workers, note_activity, selection);
}

/* A slow reader can take long over what is left in the kernel, while nothing passes here. */
static bool is_still_delivering(const struct connection *connection)
{
    return socket_has_bytes_on_their_way(connection->client.fd) ||
           socket_has_bytes_on_their_way(connection->server.fd);
}

static void reset_if_selected(struct relay *relay, struct connection *connection, void *context)
{
    struct reset_selection *selection = context;
    bool tied = connection->active_at == selection->threshold;
    if (selection->reset == selection->limit || connection->active_at > selection->threshold ||
        (tied && selection->ties == 0) || !selection->covers(relay, connection, selection->rule))
        return;
    if (is_still_delivering(connection)) {
        connection->active_at = relay->now;
        if (!selection->covers(relay, connection, selection->rule))
            return;
    }
    selection->ties -= tied;
    selection->reset++;
    connection_reset(relay, connection);
}

/* Follows list_candidates. A connection that has spoken since is spared. */
static size_t reset_quietest(struct workers *workers, struct reset_selection *selection,
                             size_t limit)
{
    selection->limit = MIN(limit, selection->count);
    if (selection->limit > 0) {
        qsort(selection->activity, selection->count, sizeof(msec_t), compare_times);
        selection->threshold = selection->activity[selection->limit - 1];
        for (size_t i = 0; i < selection->limit; i++)
            selection->ties += selection->activity[i] == selection->threshold;
        workers_visit(workers, reset_if_selected, selection);
    }
    free(selection->activity);
    return selection->reset;
}

static bool request_covers(struct relay *relay, const struct connection *connection,
                           const void *rule)
{
    const struct reset_request *request = rule;
    if (connection->backend != request->backend)
        return false;
    struct reset_candidate candidate = {
        .backend = connection->backend,
        .client = connection->flow.client.ip,
        .port = connection->extra_port,
        .offered_h2 = connection->hello.verdict == HELLO_H2,
        .to_virtual_ip = connection->to_virtual_ip,
        .age = relay->now - connection->accepted_at,
        .quiet = connection_quiet_for(connection, relay->now),
    };
    return pool_reset_covers(relay->shared->pool, request, &candidate, relay->now);
}

static void reset_if_covered(struct relay *relay, struct connection *connection, void *context)
{
    struct reset_selection *selection = context;
    const struct reset_request *request = selection->rule;
    if (request_covers(relay, connection, request)) {
        selection->reset++;
        connection_reset(relay, connection);
    } else if (request->kind == RESET_DOWN &&
               (request->all_ports || connection->extra_port == request->port)) {
        connection_avoid(relay, connection, request->backend);
    }
}

size_t reset_for_pool(struct workers *workers, const struct reset_request *request)
{
    struct reset_selection selection = {.covers = request_covers, .rule = request};
    if (request->limit == SIZE_MAX) {
        workers_visit(workers, reset_if_covered, &selection);
        return selection.reset;
    }
    list_candidates(workers, &selection);
    return reset_quietest(workers, &selection, request->limit);
}

struct resumable_count {
    const struct endpoint *backend;
    bool only_vips;
    size_t count;
};

static void count_if_resumable(UNUSED struct relay *relay, struct connection *connection,
                               void *context)
{
    struct resumable_count *counting = context;
    counting->count += connection->backend && connection->hello.verdict == HELLO_H2 &&
                       (connection->to_virtual_ip || !counting->only_vips) &&
                       endpoint_equal(backend_address(connection->backend), counting->backend);
}

size_t reset_count_resumable(struct workers *workers, const struct endpoint *backend,
                             bool only_vips)
{
    struct resumable_count counting = {backend, only_vips};
    workers_visit(workers, count_if_resumable, &counting);
    return counting.count;
}

static int compare_flows(const void *a, const void *b)
{
    const struct flow *first = a, *second = b;
    int order = endpoint_compare(&first->client, &second->client);
    return order ? order : endpoint_compare(&first->service, &second->service);
}

static void reset_if_lost(struct relay *relay, struct connection *connection, void *context)
{
    const struct lost_flows *lost = context;
    if (bsearch(&connection->flow, lost->flows, lost->count, sizeof(struct flow), compare_flows))
        connection_reset(relay, connection);
}

void lost_flows_reset(struct workers *workers, struct lost_flows *lost)
{
    if (lost->count == 0)
        return;
    qsort(lost->flows, lost->count, sizeof(struct flow), compare_flows);
    workers_visit(workers, reset_if_lost, lost);
    lost->count = 0;
}

static void reset_if_vip_removed(struct relay *relay, struct connection *connection, void *context)
{
    struct reset_selection *selection = context;
    const struct worker_settings *settings = selection->rule;
    if (!connection->to_virtual_ip ||
        ip_among(&connection->flow.service.ip, settings->virtual_ips, settings->virtual_ip_count))
        return;
    /* A client on this host may have the VIP as its source, where no reset can reach it now. */
    if (ip_equal(&connection->flow.client.ip, &connection->flow.service.ip))
        sock_diag_destroy(&connection->flow.client, &connection->flow.service);
    selection->reset++;
    connection_reset(relay, connection);
}

size_t reset_for_removed_vips(struct workers *workers, const struct worker_settings *settings)
{
    struct reset_selection selection = {.rule = settings};
    workers_visit(workers, reset_if_vip_removed, &selection);
    return selection.reset;
}

/* A client that spoke last may be waiting for a slow answer, and gets most of the grace. */
static bool is_idle(struct relay *relay, const struct connection *connection, const void *rule)
{
    const struct graceful_stop *stop = rule;
    if (connection->client_spoke_last && stop->deadline - relay->now > stop->grace / 4)
        return false;
    return connection_quiet_for(connection, relay->now) >= BUSY_WITHIN;
}

static void reset_any(struct relay *relay, struct connection *connection, UNUSED void *context)
{
    connection_reset(relay, connection);
}

msec_t graceful_stop_advance(struct graceful_stop *stop, struct workers *workers, msec_t now)
{
    msec_t left = stop->deadline - now;
    if (left <= 0) {
        workers_visit(workers, reset_any, NULL);
        return NEVER;
    }
    struct reset_selection idle = {.covers = is_idle, .rule = stop};
    list_candidates(workers, &idle);
    stop->credit += (double)idle.count * MIN(STOP_STEP, left) / (double)left;
    stop->credit -= (double)reset_quietest(workers, &idle, (size_t)stop->credit);
    return workers->shared.budget.used[FD_CONNECTION] == 0 ? NEVER : now + MIN(STOP_STEP, left);
}
