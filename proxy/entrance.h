/*
 * The one listening socket, at which the workers take turns.
 *
 * Only the worker whose turn it is hears of a client, so one thread wakes. It passes the turn to a
 * worker with fewer connections, which spreads those that last for days more evenly than a hash
 * would, and lets workers come and go without losing a queued client. Any thread may call these.
 */
#pragma once

#include "base/settings.h"

#include <stdatomic.h>

struct entrance;

/* A worker, as the listener sees it. */
struct seat {
    int epoll_fd; /* gets a level-triggered event with the data POLLER_LISTENER */
    atomic_size_t connections;
};

/* `replaced` is a listener that is about to close and may hold the same port, or NULL. */
int entrance_open(struct entrance **entrance, const struct endpoint *address,
                  const struct entrance *replaced, struct error *error);
/* Takes over a listening socket, and closes it on failure. */
int entrance_adopt(struct entrance **entrance, int fd, struct error *error);
void entrance_free(struct entrance *entrance);
int entrance_fd(const struct entrance *entrance);

int entrance_join(struct entrance *entrance, struct seat *seat, struct error *error);
/* Does nothing for a seat that has not joined. */
void entrance_leave(struct entrance *entrance, struct seat *seat);
void entrance_vacate(struct entrance *entrance);
/* If it is this seat's turn and another has fewer connections, the turn goes there. */
void entrance_pass_turn(struct entrance *entrance, struct seat *seat);
/* The seat keeps its turn but hears of no clients, who wait in the queue. */
int entrance_mute(struct entrance *entrance, struct seat *seat, bool muted);

/* A non-blocking socket, or a negative errno. */
int entrance_accept(struct entrance *entrance, struct endpoint *client);
size_t entrance_queue_length(const struct entrance *entrance);
