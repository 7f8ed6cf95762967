/*
 * A client, its backend, and the two streams between them. connection.c has its states.
 *
 * A connection belongs to one worker's relay, and both are touched on that worker's thread alone.
 */
#pragma once

#include "proxy/coalescing.h"
#include "proxy/dial.h"

/* What all workers have in common. */
struct relay_shared {
    struct pool *pool;
    struct fd_budget budget;
    void (*flow_changed)(void *context, const struct flow *flow, bool open); /* may be NULL */
    void *context;
};

enum relay_counter {
    CLIENTS_ACCEPTED,
    CLIENTS_REFUSED,
    CLIENTS_FAILED,
    BYTES_FROM_CLIENTS,
    BYTES_TO_CLIENTS,
    RELAY_COUNTERS,
};

/* The connections of one worker, and what they share. */
struct relay {
    struct relay_shared *shared;
    struct poller poller;
    struct io_buffers buffers;
    struct dialer dialer;

    struct list connections;
    atomic_size_t connection_count; /* for any thread to read */
    struct list dial_queue;         /* they dial in the next iteration */
    struct list run_queue;          /* they have bytes to move, and wait for their turn */

    uint64_t counters[RELAY_COUNTERS];
    struct iteration_load load; /* the worker sets these two as an iteration begins */
    msec_t now;
};

struct connection {
    struct sock client, server;
    struct stream upstream, downstream; /* from the client; to it */
    struct list queue;                  /* in the dial queue or the run queue, or neither */
    msec_t accepted_at, active_at;
    struct backend *backend; /* NULL until a dial has won */
    struct dial *dial;       /* NULL unless it is dialling */
    struct list link;        /* among all of its relay's connections */
    struct flow flow;        /* the service is unset where nothing depends on it */
    uint16_t extra_port;     /* or 0 */
    struct client_hello hello;
    bool to_virtual_ip;
    bool client_spoke_last;
    bool keepalive_hastened; /* on the server's socket */
};

/* What it is given must outlive it. Call relay_deinit also after a failure. */
int relay_init(struct relay *relay, struct relay_shared *shared, const struct endpoint *listen,
               const struct tunnel *tunnel);
/* It must have no connection left. */
void relay_deinit(struct relay *relay);

/* It owns no socket and belongs to no relay yet. */
struct connection *connection_new(void);
/* Takes it from its relay. A dial is given up, and begins again with the next. */
void connection_detach(struct relay *relay, struct connection *connection);
/* Since the last byte either way; 0 while bytes wait for a slow reader. */
msec_t connection_quiet_for(const struct connection *connection, msec_t now);

/* Each of the rest may free the connection. */

/* Hands over one that was detached. */
void connection_attach(struct relay *relay, struct connection *connection);
/* The same for one that this process has not seen, whose flow is reported. */
void connection_open(struct relay *relay, struct connection *connection);
/* For one that was taken from the dial queue. */
void connection_dial(struct relay *relay, struct connection *connection);
/* Bulk moves only in its turn, once it was taken from the run queue; an event just queues it. */
void connection_move_bytes(struct relay *relay, struct connection *connection, bool with_bulk);
void connection_handle_event(struct relay *relay, struct sock *sock);
void connection_handle_deadline(struct relay *relay, struct dial *dial);
/* If it is dialling that backend, it goes on to another. */
void connection_avoid(struct relay *relay, struct connection *connection,
                      const struct backend *backend);
void connection_reset(struct relay *relay, struct connection *connection);
