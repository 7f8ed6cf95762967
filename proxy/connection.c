#include "proxy/connection.h"

#include "base/log.h"
#include "proxy/dial.h"
#include "proxy/sockets.h"
#include "proxy/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct connection *connection_new(void)
{
    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return NULL;
    struct side *client = &connection->client, *server = &connection->server;
    *connection = (struct connection){
        .client = {.fd = -1, .role = SIDE_CLIENT},
        .server = {.fd = -1, .role = SIDE_SERVER},
        .upstream = {.from = client, .to = server, .hello = &connection->hello},
        .downstream = {.from = server, .to = client},
    };
    list_init(&connection->queue);
    list_init(&connection->link);
    return connection;
}

static void report_flow(struct worker *worker, const struct connection *connection, bool open)
{
    const struct proxy_events *events = &worker->shared->events;
    if (connection->to_virtual_ip && events->flow_changed)
        events->flow_changed(events->context, &connection->flow, open);
}

static void leave_worker(struct worker *worker, struct connection *connection)
{
    dial_cancel(worker, connection);
    list_remove(&connection->queue);
    list_remove(&connection->link);
    worker->seat.connections--;
}

static void close_connection(struct worker *worker, struct connection *connection)
{
    /* The books come first, so that a client that sees the end finds its place free. */
    leave_worker(worker, connection);
    if (connection->backend)
        pool_release(worker->shared->pool, connection->backend, connection->extra_port);
    capacity_release(&worker->shared->capacity, CLAIM_CONNECTION);
    report_flow(worker, connection, false);

    poller_close(&worker->poller, &connection->client);
    poller_close(&worker->poller, &connection->server);
    stream_discard(&connection->upstream, &worker->conveyor);
    stream_discard(&connection->downstream, &worker->conveyor);
    free(connection);
}

void connection_reset(struct worker *worker, struct connection *connection)
{
    socket_reset_on_close(connection->client.fd);
    if (connection->server.fd >= 0)
        socket_reset_on_close(connection->server.fd);
    close_connection(worker, connection);
}

void connection_attach(struct worker *worker, struct connection *connection)
{
    list_append(&worker->connections, &connection->link);
    worker->seat.connections++;
    worker->recent_clients++;

    int result = poller_add(&worker->poller, &connection->client);
    if (result == 0 && connection->backend)
        result = poller_add(&worker->poller, &connection->server);
    if (result < 0) {
        log_warning("cannot watch the connection of %s: %s",
                    ENDPOINT_TEXT(&connection->flow.client), strerror(-result));
        worker->counters.failed++;
        connection_reset(worker, connection);
        return;
    }
    connection_keep_alive(connection);
    list_append(connection->backend ? &worker->backlog : &worker->arrivals, &connection->queue);
}

void connection_detach(struct worker *worker, struct connection *connection)
{
    leave_worker(worker, connection);
    poller_remove(&worker->poller, &connection->client);
    poller_remove(&worker->poller, &connection->server);
}

void connection_open(struct worker *worker, struct connection *connection)
{
    report_flow(worker, connection, true);
    connection_attach(worker, connection);
}

void connection_keep_alive(struct connection *connection)
{
    if (connection->backend && !connection->kept_alive)
        socket_keep_alive(connection->server.fd);
    connection->kept_alive = connection->backend != NULL;
}

msec_t connection_quiet_for(const struct connection *connection, msec_t now)
{
    if (stream_holds_bytes(&connection->upstream) || stream_holds_bytes(&connection->downstream))
        return 0;
    return MAX(now - connection->active_at, 0);
}

static size_t count_delivery(struct worker *worker, struct connection *connection,
                             struct stream *stream)
{
    size_t size = stream->uncounted;
    stream->uncounted = 0;
    if (size > 0) {
        connection->active_at = worker->now;
        connection->client_spoke_last = stream == &connection->upstream;
    }
    return size;
}

static void count_deliveries(struct worker *worker, struct connection *connection)
{
    size_t up = count_delivery(worker, connection, &connection->upstream);
    size_t down = count_delivery(worker, connection, &connection->downstream);
    worker->counters.bytes_from_clients += up;
    worker->counters.bytes_to_clients += down;
    pace_count_bytes(&worker->pace, WAY_UP, up);
    pace_count_bytes(&worker->pace, WAY_DOWN, down);
}

enum fate { FATE_GO_ON, FATE_CLOSE, FATE_RESET }; /* the later outweighs the earlier */

static enum fate fate_of(const struct stream *stream)
{
    /* What a side sent before it failed is passed on first, as far as the other takes it now. */
    if (stream->from->failed)
        return stream_has_work(stream) ? FATE_GO_ON : FATE_RESET;
    /* A server that has answered and closed forgets the connection after a minute, and resets a
     * keepalive. A slow client must get the whole answer all the same. */
    if (stream->from->gone && stream_is_spent(stream))
        return socket_has_bytes_on_their_way(stream->to->fd) ? FATE_CLOSE : FATE_RESET;
    return FATE_GO_ON;
}

static bool has_ended_cleanly(const struct stream *stream)
{
    return stream_is_spent(stream) && !stream->from->failed;
}

static void pass_on_end(struct stream *stream)
{
    if (has_ended_cleanly(stream) && !stream->finished)
        stream_finish(stream);
}

/* Closes the connection if it is over, and otherwise sees that it is woken when it can go on. */
static void settle(struct worker *worker, struct connection *connection)
{
    struct stream *up = &connection->upstream, *down = &connection->downstream;
    enum fate fate = FATE_CLOSE;
    if (!has_ended_cleanly(up) || !has_ended_cleanly(down)) {
        pass_on_end(up);
        pass_on_end(down);
        enum fate upstream_fate = fate_of(up), downstream_fate = fate_of(down);
        fate = MAX(upstream_fate, downstream_fate);
    }
    if (fate == FATE_GO_ON && (poller_update(&worker->poller, up->from, !up->to->writable) < 0 ||
                               poller_update(&worker->poller, down->from, !down->to->writable) < 0))
        fate = FATE_RESET;

    if (fate == FATE_RESET)
        connection_reset(worker, connection);
    else if (fate == FATE_CLOSE)
        close_connection(worker, connection);
    else if ((stream_has_work(up) || stream_has_work(down)) && list_is_empty(&connection->queue))
        list_append(&worker->backlog, &connection->queue);
}

static bool may_step(const struct stream *stream, bool with_bulk)
{
    return stream_has_work(stream) && (with_bulk || !stream->bulk);
}

static void relay(struct worker *worker, struct connection *const *connections, size_t count,
                  bool with_bulk)
{
    struct stream *streams[2 * EVENTS_PER_ROUND];
    size_t stream_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (may_step(&connections[i]->upstream, with_bulk))
            streams[stream_count++] = &connections[i]->upstream;
        if (may_step(&connections[i]->downstream, with_bulk))
            streams[stream_count++] = &connections[i]->downstream;
    }
    streams_step(streams, stream_count, &worker->conveyor);

    for (size_t i = 0; i < count; i++) {
        connections[i]->roused = false;
        count_deliveries(worker, connections[i]);
        settle(worker, connections[i]);
    }
}

void connection_take_turn(struct worker *worker, struct connection *connection)
{
    relay(worker, &connection, 1, true);
}

void connection_dialled(struct worker *worker, struct connection *connection, int result)
{
    if (result == -EINPROGRESS)
        return;
    if (result < 0) {
        log_warning("no backend took the connection of %s: %s",
                    ENDPOINT_TEXT(&connection->flow.client), strerror(-result));
        worker->counters.failed++;
        connection_reset(worker, connection);
        return;
    }
    if (!worker_is_rushed(worker, connection))
        connection_keep_alive(connection);
    relay(worker, &connection, 1, false);
}

void connection_begin(struct worker *worker, struct connection *connection)
{
    stream_read_ahead(&connection->upstream, &worker->conveyor);
    bool gave_up = connection->client.failed && !connection->upstream.parcel;
    if (gave_up || connection->server.failed)
        connection_reset(worker, connection);
    else
        connection_dialled(worker, connection, dial_start(worker, connection));
}

static struct connection *connection_of(struct side *side)
{
    if (side->role == SIDE_ATTEMPT)
        return dial_connection_of(side);
    return side->role == SIDE_CLIENT ? CONTAINER_OF(side, struct connection, client)
                                     : CONTAINER_OF(side, struct connection, server);
}

void connections_handle(struct worker *worker, const struct epoll_event *events, size_t count)
{
    struct connection *roused[EVENTS_PER_ROUND];
    size_t roused_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct side *side = poller_deliver(&worker->poller, &events[i]);
        if (!side)
            continue;
        struct connection *connection = connection_of(side);
        pace_count_event(&worker->pace, &connection->heard_at);
        if (side->role == SIDE_ATTEMPT) {
            connection_dialled(worker, connection, dial_handle(worker, side));
        } else if (connection->dial && (side->failed || side->gone)) {
            connection_reset(worker, connection);
        } else if (connection->backend && !connection->roused) {
            connection->roused = true;
            roused[roused_count++] = connection;
        }
    }
    relay(worker, roused, roused_count, false);
}
