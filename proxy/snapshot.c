#include "proxy/snapshot.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "proxy/sockets.h"

struct saved_connections {
    json_t *connections;
    struct fd_store *fd_store;
};

/* Sets a field, or drops the whole object. */
static void set_field(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(*object, key, value) < 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void snapshot_describe_connection(struct relay *relay, struct connection *connection, void *list)
{
    struct endpoint service = connection->flow.service;
    if (!ip_is_set(&service.ip))
        service = socket_local_address(connection->client.fd);
    struct endpoint backend = {0};
    if (connection->backend) {
        backend = *backend_address(connection->backend);
        backend.port = connection->extra_port ? connection->extra_port : backend.port;
    }
    struct address_text backend_text = endpoint_format(&backend);
    // clang-format off
    json_list_add(list, json_pack("{ss ss ss? sI sI sI sI}",
        "client", ENDPOINT_TEXT(&connection->flow.client),
        "service", ENDPOINT_TEXT(&service),
        "backend", connection->backend ? backend_text.text : NULL,
        "ageMs", (json_int_t)(relay->now - connection->accepted_at),
        "idleMs", (json_int_t)(relay->now - connection->active_at),
        "bytesFromClient", (json_int_t)connection->upstream.delivered,
        "bytesToClient", (json_int_t)connection->downstream.delivered));
    // clang-format on
}

static const char *const counter_names[RELAY_COUNTERS] = {
    [CLIENTS_ACCEPTED] = "accepted",       [CLIENTS_REFUSED] = "refused",
    [CLIENTS_FAILED] = "failed",           [BYTES_FROM_CLIENTS] = "bytesFromClients",
    [BYTES_TO_CLIENTS] = "bytesToClients",
};

json_t *snapshot_counters(struct workers *workers)
{
    uint64_t sums[RELAY_COUNTERS];
    workers_sum_counters(workers, sums);
    json_t *counters = json_object();
    for (size_t i = 0; i < RELAY_COUNTERS; i++)
        set_field(&counters, counter_names[i], json_integer((json_int_t)sums[i]));
    return counters;
}

void snapshot_restore_counters(struct workers *workers, const json_t *saved)
{
    for (size_t i = 0; i < RELAY_COUNTERS; i++)
        workers->inherited[i] = json_number_at(saved, counter_names[i]);
}

static bool endpoint_at(struct endpoint *endpoint, const json_t *object, const char *key)
{
    return endpoint_parse(endpoint, json_text_at(object, key), 0, NULL) >= 0;
}

static struct pending *restore_pending(const json_t *saved)
{
    AUTO_FREE void *bytes = NULL;
    size_t size;
    return json_to_bytes(&bytes, &size, saved) < 0 ? NULL : pending_new(bytes, size);
}

static json_t *save_pipe(const struct pipe *pipe, struct fd_store *fd_store)
{
    return json_pack("{sI so so}", "size", (json_int_t)pipe->size, "read",
                     fd_store_give(fd_store, pipe->read_fd), "write",
                     fd_store_give(fd_store, pipe->write_fd));
}

static struct pipe *restore_pipe(struct fd_budget *budget, const json_t *saved)
{
    int read_fd = fd_store_adopt(json_object_get(saved, "read"));
    int write_fd = fd_store_adopt(json_object_get(saved, "write"));
    if (read_fd >= 0 && write_fd >= 0)
        return pipe_adopt(budget, read_fd, write_fd, json_number_at(saved, "size"));
    fd_close(&read_fd);
    fd_close(&write_fd);
    return NULL;
}

/* A stream with the socket that it reads. What is false or absent is left out. */
static json_t *save_stream(const struct stream *stream, struct fd_store *fd_store)
{
    json_t *saved = json_pack("{sI}", "delivered", (json_int_t)stream->delivered);
    if (stream->from->fd >= 0)
        set_field(&saved, "socket", fd_store_give(fd_store, stream->from->fd));
    if (stream->from->failed)
        set_field(&saved, "failed", json_true());
    if (stream->from->hung_up)
        set_field(&saved, "hungUp", json_true());
    if (stream->fin_received)
        set_field(&saved, "ended", json_true());
    if (stream->fin_sent)
        set_field(&saved, "finished", json_true());
    const struct pending *pending = stream->pending;
    if (pending)
        set_field(&saved, "parcel",
                  json_from_bytes(pending->bytes + pending->sent, pending->size - pending->sent));
    if (stream->pipe)
        set_field(&saved, "pipe", save_pipe(stream->pipe, fd_store));
    return saved;
}

/* Returns whether no byte was lost. */
static bool restore_stream(struct stream *stream, struct fd_budget *budget, const json_t *saved)
{
    const json_t *socket = json_object_get(saved, "socket");
    const json_t *pending = json_object_get(saved, "parcel");
    const json_t *pipe = json_object_get(saved, "pipe");
    stream->from->fd = socket ? fd_store_adopt(socket) : -1;
    stream->from->failed = json_flag_at(saved, "failed");
    stream->from->hung_up = json_flag_at(saved, "hungUp");
    stream->delivered = json_number_at(saved, "delivered");
    stream->fin_received = json_flag_at(saved, "ended");
    stream->fin_sent = json_flag_at(saved, "finished");
    stream->pending = pending ? restore_pending(pending) : NULL;
    stream->pipe = pipe ? restore_pipe(budget, pipe) : NULL;
    return (!socket || stream->from->fd >= 0) && (!pending || stream->pending) &&
           (!pipe || stream->pipe);
}

static void save_connection(UNUSED struct relay *relay, struct connection *connection,
                            void *context)
{
    struct saved_connections *saving = context;
    // clang-format off
    json_t *saved = json_pack("{ss si sb sb sb sI sI so so}",
        "client", ENDPOINT_TEXT(&connection->flow.client),
        "extraPort", connection->extra_port,
        "toVirtualIP", connection->to_virtual_ip,
        "offeredH2", connection->hello.verdict == HELLO_H2,
        "clientSpokeLast", connection->client_spoke_last,
        "acceptedAt", (json_int_t)connection->accepted_at,
        "activeAt", (json_int_t)connection->active_at,
        "upstream", save_stream(&connection->upstream, saving->fd_store),
        "downstream", save_stream(&connection->downstream, saving->fd_store));
    // clang-format on
    if (ip_is_set(&connection->flow.service.ip))
        set_field(&saved, "service", json_string(ENDPOINT_TEXT(&connection->flow.service)));
    if (connection->backend)
        set_field(&saved, "backend",
                  json_string(ENDPOINT_TEXT(backend_address(connection->backend))));
    json_list_add(&saving->connections, saved);
}

json_t *snapshot_save_connections(struct workers *workers, struct fd_store *fd_store)
{
    struct saved_connections saving = {.connections = json_array(), .fd_store = fd_store};
    workers_visit(workers, save_connection, &saving);
    return saving.connections;
}

/* Returns whether it can go on. */
static bool restore_connection(struct connection *connection, struct relay_shared *shared,
                               const json_t *saved)
{
    struct stream *up = &connection->upstream, *down = &connection->downstream;
    bool whole = restore_stream(up, &shared->budget, json_object_get(saved, "upstream"));
    whole &= restore_stream(down, &shared->budget, json_object_get(saved, "downstream"));
    whole &= endpoint_at(&connection->flow.client, saved, "client");
    connection->server.nagle = true;
    /* An older version may have put this off, or asked for fewer probes. */
    socket_keep_alive(connection->client.fd);
    if (connection->server.fd >= 0)
        socket_keep_alive(connection->server.fd);
    connection->extra_port = json_number_at(saved, "extraPort");
    connection->to_virtual_ip = endpoint_at(&connection->flow.service, saved, "service") &&
                                json_flag_at(saved, "toVirtualIP");
    connection->client_spoke_last = json_flag_at(saved, "clientSpokeLast");
    connection->accepted_at = json_number_at(saved, "acceptedAt");
    connection->active_at = json_number_at(saved, "activeAt");
    /* A hello that was half read counts as one that must never be reset to rebalance. */
    if (up->delivered > 0 || stream_holds_bytes(up))
        connection->hello.verdict = json_flag_at(saved, "offeredH2") ? HELLO_H2 : HELLO_OTHER;

    struct endpoint backend;
    if (connection->server.fd >= 0 && endpoint_at(&backend, saved, "backend"))
        connection->backend =
            pool_adopt(shared->pool, &backend, connection->extra_port, clock_now());
    return whole && connection->client.fd >= 0 &&
           (connection->server.fd < 0 || connection->backend);
}

/* Without memory for a connection, its descriptors still have to go. */
static void abandon_stream(const json_t *saved)
{
    const json_t *pipe = json_object_get(saved, "pipe");
    int fds[] = {
        fd_store_adopt(json_object_get(saved, "socket")),
        fd_store_adopt(json_object_get(pipe, "read")),
        fd_store_adopt(json_object_get(pipe, "write")),
    };
    socket_reset_on_close(fds[0]);
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        fd_close(&fds[i]);
}

size_t snapshot_restore_connections(struct workers *workers, const json_t *saved)
{
    struct list connections;
    list_init(&connections);
    size_t index, lost = 0;
    const json_t *item;
    json_array_foreach (saved, index, item) {
        struct connection *connection = connection_new();
        if (!connection) {
            abandon_stream(json_object_get(item, "upstream"));
            abandon_stream(json_object_get(item, "downstream"));
            lost++;
            continue;
        }
        if (!restore_connection(connection, &workers->shared, item)) {
            connection->client.failed = connection->server.failed = true;
            lost++;
        }
        fd_budget_force(&workers->shared.budget, FD_CONNECTION);
        list_append(&connections, &connection->link);
    }
    workers_adopt(workers, &connections);
    if (lost > 0)
        log_warning("%zu connections could not be taken over, and were reset", lost);
    return lost;
}
