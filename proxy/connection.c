/*
 * The states of a connection, which its fields show:
 *
 *   queued    In the dial queue for one iteration, in which the client's first bytes may come.
 *             They are read ahead, and go out with the last ACK of the backend's handshake.
 *   dialling  `dial` is set (dial.h). A client that fails meanwhile ends it.
 *   relaying  `backend` is set. Each stream moves bytes until its FIN, and passes that on.
 *
 * It is closed once both FINs have passed. Any failure, and any decision of ours, resets both
 * sockets. An upgrade or a change of worker turns one that is dialling into one that is queued.
 *
 * Timers: a dial has RACE_DELAY and DIAL_TIMEOUT. After that nothing times out, since a watch may
 * be quiet for hours; TCP keepalive on both sockets finds a dead peer.
 *
 * Invariants:
 *   - It holds one FD_CONNECTION, and its backend's count, until it is closed.
 *   - Its flow is reported once as open and once as closed, in each process.
 *   - A FIN is passed on only after every byte before it, so a loss never looks like an end.
 *   - Epoll is edge-triggered, so one whose stream has work is in the run queue.
 */
#include "proxy/connection.h"

#include "base/log.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int relay_init(struct relay *relay, struct relay_shared *shared, const struct endpoint *listen,
               const struct tunnel *tunnel)
{
    *relay = (struct relay){
        .shared = shared,
        .dialer = {shared->pool, &shared->budget, &relay->poller, listen, tunnel},
    };
    list_init(&relay->dialer.dials);
    list_init(&relay->connections);
    list_init(&relay->dial_queue);
    list_init(&relay->run_queue);
    int result = poller_init(&relay->poller);
    return result < 0 ? result : io_buffers_init(&relay->buffers, &shared->budget);
}

void relay_deinit(struct relay *relay)
{
    poller_deinit(&relay->poller);
    io_buffers_deinit(&relay->buffers);
}

struct connection *connection_new(void)
{
    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return NULL;
    struct sock *client = &connection->client, *server = &connection->server;
    *connection = (struct connection){
        .client = {.fd = -1, .role = SOCK_ROLE_CLIENT},
        .server = {.fd = -1, .role = SOCK_ROLE_SERVER},
        .upstream = {.from = client, .to = server, .hello = &connection->hello},
        .downstream = {.from = server, .to = client},
    };
    list_init(&connection->queue);
    list_init(&connection->link);
    return connection;
}

static void report_flow(struct relay *relay, const struct connection *connection, bool open)
{
    const struct relay_shared *shared = relay->shared;
    if (connection->to_virtual_ip && shared->flow_changed)
        shared->flow_changed(shared->context, &connection->flow, open);
}

static void leave_relay(struct relay *relay, struct connection *connection)
{
    dial_free(connection->dial);
    connection->dial = NULL;
    list_remove(&connection->queue);
    list_remove(&connection->link);
    relay->connection_count--;
}

static void close_connection(struct relay *relay, struct connection *connection)
{
    /* The counts come first, so that a client that sees the end finds its place free. */
    leave_relay(relay, connection);
    if (connection->backend)
        pool_release(relay->shared->pool, connection->backend, connection->extra_port);
    fd_budget_release(&relay->shared->budget, FD_CONNECTION);
    report_flow(relay, connection, false);

    poller_close(&relay->poller, &connection->client);
    poller_close(&relay->poller, &connection->server);
    stream_discard(&connection->upstream, &relay->buffers);
    stream_discard(&connection->downstream, &relay->buffers);
    free(connection);
}

void connection_reset(struct relay *relay, struct connection *connection)
{
    socket_reset_on_close(connection->client.fd);
    if (connection->server.fd >= 0)
        socket_reset_on_close(connection->server.fd);
    close_connection(relay, connection);
}

void connection_attach(struct relay *relay, struct connection *connection)
{
    list_append(&relay->connections, &connection->link);
    relay->connection_count++;

    int result = poller_add(&relay->poller, &connection->client);
    if (result == 0 && connection->backend)
        result = poller_add(&relay->poller, &connection->server);
    if (result < 0) {
        log_warning("cannot watch the connection of %s: %s",
                    ENDPOINT_TEXT(&connection->flow.client), strerror(-result));
        relay->counters[CLIENTS_FAILED]++;
        connection_reset(relay, connection);
        return;
    }
    list_append(connection->backend ? &relay->run_queue : &relay->dial_queue, &connection->queue);
}

void connection_detach(struct relay *relay, struct connection *connection)
{
    leave_relay(relay, connection);
    poller_remove(&relay->poller, &connection->client);
    poller_remove(&relay->poller, &connection->server);
}

void connection_open(struct relay *relay, struct connection *connection)
{
    report_flow(relay, connection, true);
    connection_attach(relay, connection);
}

msec_t connection_quiet_for(const struct connection *connection, msec_t now)
{
    if (stream_holds_bytes(&connection->upstream) || stream_holds_bytes(&connection->downstream))
        return 0;
    return MAX(now - connection->active_at, 0);
}

static void count_delivery(struct relay *relay, struct connection *connection,
                           struct stream *stream)
{
    size_t size = stream->uncounted;
    if (size == 0)
        return;
    stream->uncounted = 0;
    connection->active_at = relay->now;
    connection->client_spoke_last = stream == &connection->upstream;
    relay->counters[connection->client_spoke_last ? BYTES_FROM_CLIENTS : BYTES_TO_CLIENTS] += size;
    if (stream->bulk)
        relay->load.bulk_bytes += size;
    else
        relay->load.small_messages = true;
}

enum close_mode {
    KEEP_OPEN,
    CLOSE_WITH_FIN,
    CLOSE_WITH_RESET
}; /* the later outweighs the earlier */

static enum close_mode close_mode_of(const struct stream *stream)
{
    /* What a peer sent before it failed is passed on first, as far as the other takes it now. */
    if (stream->from->failed)
        return stream_has_work(stream) ? KEEP_OPEN : CLOSE_WITH_RESET;
    /* A server that has answered and closed forgets the connection after a minute, and resets a
     * keepalive. A slow client must get the whole answer all the same. */
    if (stream->from->reset_after_fin && stream_is_at_end(stream))
        return socket_has_bytes_on_their_way(stream->to->fd) ? CLOSE_WITH_FIN : CLOSE_WITH_RESET;
    return KEEP_OPEN;
}

static bool has_ended_cleanly(const struct stream *stream)
{
    return stream_is_at_end(stream) && !stream->from->failed;
}

static void pass_on_fin(struct stream *stream)
{
    if (has_ended_cleanly(stream) && !stream->fin_sent)
        stream_send_fin(stream);
}

/* Closes the connection if it is over, and otherwise sees that it is woken when it can go on. */
static void close_or_rearm(struct relay *relay, struct connection *connection)
{
    struct stream *up = &connection->upstream, *down = &connection->downstream;
    enum close_mode mode = CLOSE_WITH_FIN;
    if (!has_ended_cleanly(up) || !has_ended_cleanly(down)) {
        pass_on_fin(up);
        pass_on_fin(down);
        enum close_mode up_mode = close_mode_of(up), down_mode = close_mode_of(down);
        mode = MAX(up_mode, down_mode);
    }
    if (mode == KEEP_OPEN && (poller_update(&relay->poller, up->from, !up->to->writable) < 0 ||
                              poller_update(&relay->poller, down->from, !down->to->writable) < 0))
        mode = CLOSE_WITH_RESET;

    if (mode == CLOSE_WITH_RESET)
        connection_reset(relay, connection);
    else if (mode == CLOSE_WITH_FIN)
        close_connection(relay, connection);
    else if ((stream_has_work(up) || stream_has_work(down)) && list_is_empty(&connection->queue))
        list_append(&relay->run_queue, &connection->queue);
}

void connection_move_bytes(struct relay *relay, struct connection *connection, bool with_bulk)
{
    struct stream *streams[] = {&connection->upstream, &connection->downstream};
    for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
        if (stream_has_work(streams[i]) && (with_bulk || !streams[i]->bulk))
            stream_step(streams[i], &relay->buffers);
        count_delivery(relay, connection, streams[i]);
    }
    close_or_rearm(relay, connection);
}

/* Carries on after a call to the dial, given its result. */
static void follow_dial(struct relay *relay, struct connection *connection, int result)
{
    if (result == -EINPROGRESS)
        return;
    if (result < 0) {
        log_warning("no backend took the connection of %s: %s",
                    ENDPOINT_TEXT(&connection->flow.client), strerror(-result));
        relay->counters[CLIENTS_FAILED]++;
        connection_reset(relay, connection);
        return;
    }
    connection->backend = connection->dial->backend;
    dial_free(connection->dial);
    connection->dial = NULL;
    socket_keep_alive(connection->server.fd); /* the client's socket inherits it */
    connection_move_bytes(relay, connection, false);
}

void connection_dial(struct relay *relay, struct connection *connection)
{
    stream_read_ahead(&connection->upstream, &relay->buffers);
    bool gave_up = connection->client.failed && !connection->upstream.pending;
    if (gave_up || connection->server.failed) {
        connection_reset(relay, connection);
        return;
    }
    struct pool_search search = {
        .client = connection->flow.client.ip,
        .port = connection->extra_port,
    };
    if (search.port)
        search.ifindex = socket_arrival(connection->client.fd, search.client.family);
    follow_dial(relay, connection,
                dial_start(&connection->dial, &relay->dialer, &connection->upstream, &search));
}

static struct connection *owner_of(const struct dial *dial)
{
    return CONTAINER_OF(dial->upstream, struct connection, upstream);
}

void connection_handle_event(struct relay *relay, struct sock *sock)
{
    if (sock->role == SOCK_ROLE_ATTEMPT) {
        struct connection *connection = owner_of(dial_of(sock)); /* the event may free the socket */
        follow_dial(relay, connection, dial_handle_event(sock));
        return;
    }
    struct connection *connection = sock->role == SOCK_ROLE_CLIENT
                                        ? CONTAINER_OF(sock, struct connection, client)
                                        : CONTAINER_OF(sock, struct connection, server);
    if (connection->backend)
        connection_move_bytes(relay, connection, false);
    else if (connection->dial && (sock->failed || sock->reset_after_fin))
        connection_reset(relay, connection);
}

void connection_handle_deadline(struct relay *relay, struct dial *dial)
{
    follow_dial(relay, owner_of(dial), dial_handle_deadline(dial));
}

void connection_avoid(struct relay *relay, struct connection *connection,
                      const struct backend *backend)
{
    if (connection->dial)
        follow_dial(relay, connection, dial_avoid(connection->dial, backend));
}
