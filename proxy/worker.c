#include "proxy/worker.h"

#include "proxy/admission.h"
#include "proxy/dial.h"
#include "proxy/round.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <stdlib.h>

enum {
    CHORES_INTERVAL = 250,
    RUSH_CLIENTS = 64, /* within that interval */
};

static struct dial *first_dial(const struct worker *worker)
{
    if (list_is_empty(&worker->dials))
        return NULL;
    return CONTAINER_OF(worker->dials.next, struct dial, link);
}

static void on_idle(uv_idle_t *idle);

/* Tells the loop when to come back. A worker without connections sleeps for good. */
static void schedule(struct worker *worker)
{
    if (worker->running && rounds_have_work(worker))
        uv_idle_start(&worker->idle, on_idle);
    else
        uv_idle_stop(&worker->idle);

    if (worker->chores_at == NEVER && (!list_is_empty(&worker->connections) ||
                                       worker->conveyor.pipes.spares || worker->entrance_muted))
        worker->chores_at = worker->now + CHORES_INTERVAL;
    const struct dial *dial = first_dial(worker);
    msec_t deadline = MIN(worker->chores_at, dial ? dial->deadline : NEVER);
    if (worker->running && deadline < worker->timer_deadline) {
        worker->timer_deadline = deadline;
        timer_at(worker->timer, deadline);
    }
}

static void on_events(void *context, UNUSED int events)
{
    rounds_run(context);
    schedule(context);
}

static void on_idle(uv_idle_t *idle)
{
    on_events(CONTAINER_OF(idle, struct worker, idle), UV_READABLE);
}

bool worker_is_rushed(const struct worker *worker, const struct connection *connection)
{
    return worker->recent_clients > RUSH_CLIENTS &&
           connection->accepted_at > worker->chores_at - CHORES_INTERVAL;
}

static void do_chores(struct worker *worker)
{
    /* Those whose keepalive was put off came last, and many have gone by now. */
    struct list *link = worker->connections.previous;
    for (unsigned i = 0; i < worker->recent_clients && link != &worker->connections; i++) {
        connection_keep_alive(CONTAINER_OF(link, struct connection, link));
        link = link->previous;
    }
    worker->recent_clients = 0;

    pipes_trim(&worker->conveyor.pipes);
    capacity_refresh(&worker->shared->capacity);
    admission_retry(worker);
    worker->chores_at = NEVER;
}

static void on_timer(void *context)
{
    struct worker *worker = context;
    worker->now = clock_now();
    worker->timer_deadline = NEVER;

    struct dial *dial;
    while ((dial = first_dial(worker)) && dial->deadline <= worker->now) {
        struct connection *connection = dial->connection;
        connection_dialled(worker, connection, dial_handle_deadline(worker, dial));
    }
    if (worker->chores_at <= worker->now)
        do_chores(worker);
    schedule(worker);
}

struct call {
    struct worker *worker;
    worker_fn task;
    void *context;
    int result;
};

static void run_call(void *context)
{
    struct call *call = context;
    call->worker->called = false;
    call->worker->now = clock_now();
    call->task(call->worker, call->context);
    schedule(call->worker);
}

void worker_call(struct worker *worker, worker_fn task, void *context)
{
    worker->called = true;
    loop_thread_call(worker->thread, run_call, &(struct call){worker, task, context});
}

static void set_running(struct worker *worker, void *context)
{
    worker->running = *(bool *)context;
    watch_set(worker->watch, worker->running ? UV_READABLE : 0);
    worker->timer_deadline = NEVER;
    timer_at(worker->timer, NEVER);
}

void worker_set_running(struct worker *worker, bool running)
{
    worker_call(worker, set_running, &running);
}

static void open_handles(void *context)
{
    struct call *call = context;
    struct worker *worker = call->worker;
    uv_loop_t *loop = loop_thread_loop(worker->thread);
    rounds_prepare(worker);
    batch_open(&worker->conveyor.batch);
    uv_idle_init(loop, &worker->idle);
    call->result = timer_new(&worker->timer, loop, on_timer, worker);
    if (call->result == 0)
        call->result = watch_new(&worker->watch, loop, worker->poller.fd, on_events, worker);
    if (call->result == 0)
        watch_set(worker->watch, 0);
}

static void close_handles(void *context)
{
    struct worker *worker = context;
    list_for_each (link, &worker->connections)
        connection_reset(worker, CONTAINER_OF(link, struct connection, link));
    pipes_close_spares(&worker->conveyor.pipes);
    batch_close(&worker->conveyor.batch);
    watch_free(worker->watch);
    timer_free(worker->timer);
    uv_close((uv_handle_t *)&worker->idle, NULL);
}

static int start(struct worker *worker, struct error *error)
{
    int result = poller_init(&worker->poller);
    if (result < 0)
        return error_system(error, result, "cannot start a worker");
    worker->seat.epoll_fd = worker->poller.fd;
    worker->conveyor.buffer = malloc(BUFFER_SIZE);
    if (!worker->conveyor.buffer)
        return error_no_memory(error);

    struct loop_thread *thread;
    result = loop_thread_start(&thread, "cplb-proxy", error);
    if (result < 0)
        return result;
    worker->thread = thread;
    struct call call = {.worker = worker};
    loop_thread_call(thread, open_handles, &call);
    return call.result < 0 ? error_system(error, call.result, "cannot start a worker") : 0;
}

int worker_new(struct worker **made, struct shared *shared, struct error *error)
{
    struct worker *worker = calloc(1, sizeof(*worker));
    if (!worker)
        return error_no_memory(error);
    worker->shared = shared;
    worker->conveyor.can_cap = sockets_can_cap_receive_buffer(RECEIVE_BUFFER_CAP);
    worker->conveyor.pipes.capacity = &shared->capacity;
    worker->timer_deadline = worker->chores_at = NEVER;
    list_init(&worker->connections);
    list_init(&worker->arrivals);
    list_init(&worker->backlog);
    list_init(&worker->dials);

    int result = start(worker, error);
    if (result < 0) {
        worker_free(worker);
        return result;
    }
    *made = worker;
    return 0;
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    if (worker->thread) {
        loop_thread_call(worker->thread, close_handles, worker);
        loop_thread_stop(worker->thread);
    }
    poller_deinit(&worker->poller);
    free(worker->conveyor.buffer);
    free(worker);
}
