/*
 * Finds a backend for a connection.
 *
 * A failed attempt is followed by the next backend at once, and one that is unanswered for
 * RACE_DELAY is raced against the next. The first to connect wins. A socket takes no byte before it
 * has connected, so the client's bytes reach the winner alone.
 *
 * The functions that return an int give 0 once the connection has its server and backend,
 * -EINPROGRESS while the dial goes on, and otherwise the reason why no backend is left.
 */
#pragma once

#include "proxy/connection.h"

enum { RACE_DELAY = 100, DIAL_TIMEOUT = 5000 };

struct dial {
    struct list link; /* among its worker's dials, which are in the order of their deadlines */
    msec_t deadline;
    struct connection *connection;
    struct pool_search search;
    struct list attempts; /* oldest first */
    int last_error;
};

int dial_start(struct worker *worker, struct connection *connection);
/* For an event on a side whose role is SIDE_ATTEMPT. */
int dial_handle(struct worker *worker, struct side *side);
struct connection *dial_connection_of(struct side *side);
int dial_handle_deadline(struct worker *worker, struct dial *dial);
/* Stops waiting for a backend that is known to be dead. */
int dial_avoid(struct worker *worker, struct dial *dial, const struct backend *backend);
/* Does nothing for a connection that is not dialling. */
void dial_cancel(struct worker *worker, struct connection *connection);
