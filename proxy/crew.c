#include "proxy/crew.h"

int crew_grow(struct crew *crew, size_t count, struct error *error)
{
    for (; crew->count < count; crew->count++) {
        int result = worker_new(&crew->workers[crew->count], &crew->shared, error);
        if (result < 0)
            return result;
    }
    return 0;
}

static void add_counters(struct worker *worker, void *context)
{
    struct counters *sum = context;
    sum->accepted += worker->counters.accepted;
    sum->refused += worker->counters.refused;
    sum->failed += worker->counters.failed;
    sum->bytes_from_clients += worker->counters.bytes_from_clients;
    sum->bytes_to_clients += worker->counters.bytes_to_clients;
}

static void give_up_connections(struct worker *worker, void *orphans)
{
    list_for_each (link, &worker->connections) {
        connection_detach(worker, CONTAINER_OF(link, struct connection, link));
        list_append(orphans, link);
    }
}

void crew_shrink(struct crew *crew, size_t count)
{
    struct list orphans;
    list_init(&orphans);
    while (crew->count > count) {
        struct worker *worker = crew->workers[--crew->count];
        worker_set_running(worker, false);
        if (count > 0)
            worker_call(worker, give_up_connections, &orphans);
        worker_call(worker, add_counters, &crew->inherited);
        worker_free(worker);
    }
    crew_deal(crew, &orphans, connection_attach);
}

void crew_set_running(struct crew *crew, bool running)
{
    crew->running = running;
    for (size_t i = 0; i < crew->count; i++)
        worker_set_running(crew->workers[i], running);
}

static void take_settings(struct worker *worker, void *settings)
{
    worker->settings = *(const struct worker_settings *)settings;
}

void crew_configure(struct crew *crew, const struct worker_settings *settings)
{
    crew_call(crew, take_settings, (void *)settings);
}

void crew_call(struct crew *crew, worker_fn task, void *context)
{
    for (size_t i = 0; i < crew->count; i++)
        worker_call(crew->workers[i], task, context);
}

struct visit {
    visit_fn visit;
    void *context;
};

static void visit_connections(struct worker *worker, void *context)
{
    const struct visit *visit = context;
    list_for_each (link, &worker->connections)
        visit->visit(worker, CONTAINER_OF(link, struct connection, link), visit->context);
}

void crew_visit(struct crew *crew, visit_fn visit, void *context)
{
    for (size_t i = 0; i < crew->count; i++) {
        if (crew->workers[i]->seat.connections > 0)
            worker_call(crew->workers[i], visit_connections, &(struct visit){visit, context});
    }
}

struct deal {
    struct list *connections;
    void (*take)(struct worker *worker, struct connection *connection);
    size_t workers_left;
};

static void take_share(struct worker *worker, void *context)
{
    struct deal *deal = context;
    size_t index = 0;
    list_for_each (link, deal->connections) {
        if (index++ % deal->workers_left == 0) {
            list_remove(link);
            deal->take(worker, CONTAINER_OF(link, struct connection, link));
        }
    }
    deal->workers_left--;
}

void crew_deal(struct crew *crew, struct list *connections,
               void (*take)(struct worker *worker, struct connection *connection))
{
    if (!list_is_empty(connections))
        crew_call(crew, take_share, &(struct deal){connections, take, crew->count});
}

int crew_batch_refusal(const struct crew *crew)
{
    int refusal = 0;
    for (size_t i = 0; i < crew->count && refusal == 0; i++)
        refusal = crew->workers[i]->conveyor.batch.refusal;
    return refusal;
}

struct counters crew_counters(struct crew *crew)
{
    struct counters sum = crew->inherited;
    crew_call(crew, add_counters, &sum);
    return sum;
}

size_t crew_connection_count(const struct crew *crew)
{
    return crew->shared.capacity.used[CLAIM_CONNECTION];
}
