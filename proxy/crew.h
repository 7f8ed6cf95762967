/* The workers as one, seen from the daemon's thread. */
#pragma once

#include "proxy/worker.h"

struct crew {
    struct shared shared;
    struct worker *workers[MAX_WORKERS];
    size_t count;
    struct counters inherited; /* from workers that have gone, and from before an upgrade */
    bool running;
};

/* Adds paused workers until there are `count`. After a failure, crew_shrink removes them. */
int crew_grow(struct crew *crew, size_t count, struct error *error);
/* Those that stay take over the connections of those that go, which must have left the listener. */
void crew_shrink(struct crew *crew, size_t count);
void crew_set_running(struct crew *crew, bool running);
void crew_configure(struct crew *crew, const struct worker_settings *settings);
/* Runs `task` on each worker in turn. */
void crew_call(struct crew *crew, worker_fn task, void *context);

/* `visit` runs on each connection's worker, and may reset that connection. */
typedef void (*visit_fn)(struct worker *worker, struct connection *connection, void *context);
void crew_visit(struct crew *crew, visit_fn visit, void *context);

/* Deals out a list of connections, by their `link`, and calls `take` with each on its worker. */
void crew_deal(struct crew *crew, struct list *connections,
               void (*take)(struct worker *worker, struct connection *connection));

/* 0 if every worker batches through io_uring, or else the errno for which one does not. */
int crew_batch_refusal(const struct crew *crew);
struct counters crew_counters(struct crew *crew);
size_t crew_connection_count(const struct crew *crew);
