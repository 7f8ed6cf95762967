/*
 * A worker is a thread with a libuv loop, which watches an epoll of the worker's own. It works in
 * iterations, each of them bounded:
 *
 *   1. up to EVENTS_PER_ITERATION events, whose small messages move at once;
 *   2. the dials of the clients that the last iteration accepted;
 *   3. the run queue, in turns, until BYTE_BUDGET of bulk has moved;
 *   4. up to CLIENTS_PER_ITERATION new clients.
 *
 * So a small request waits for at most one budget of other people's bulk, or one pause
 * (coalescing.h), however many downloads there are. A worker without connections sleeps for good.
 */
#include "proxy/worker.h"

#include "base/events.h"
#include "base/loop.h"
#include "proxy/conntrack.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    EVENTS_PER_ITERATION = 128,
    CLIENTS_PER_ITERATION = 32,
    TURNS_PER_ITERATION = 64,
    BYTE_BUDGET = 1 << 20, /* the turn that passes it is the last */
    HOUSEKEEPING_INTERVAL = 250,
};

#define FULL_WARNING "proxy-full"
#define FULL_WARNING_LIFETIME SECONDS(30)

struct worker {
    struct relay relay;
    struct worker_settings settings;

    struct acceptor acceptor;
    bool accept_paused; /* until the next housekeeping */
    msec_t accepted_at, warned_at;

    struct loop_thread *thread;
    struct watch *watch;
    uv_idle_t idle;      /* keeps the loop from sleeping while a queue has work */
    struct timer *timer; /* for dials, housekeeping and the end of a pause */
    msec_t timer_deadline, housekeeping_at;
    bool running;

    struct coalescing coalescing;
    bool can_pause;
    msec_t pause_until; /* NEVER unless it is pausing */
};

/* Accepting. */

static bool is_time_to_warn(struct worker *worker)
{
    if (worker->relay.now - worker->warned_at < SECONDS(1))
        return false;
    worker->warned_at = worker->relay.now;
    return true;
}

static void warn_of_limit(struct fd_budget *budget)
{
    long most = budget->max_connections;
    warning_raise_for(FULL_WARNING, FULL_WARNING_LIFETIME,
                      "the proxy is refusing clients at its limit of %ld connections; raise %s",
                      most,
                      most < budget->room ? "cplb.maxConnections"
                                          : "the descriptor limit (LimitNOFILE or `ulimit -n`)");
}

static void refuse(struct worker *worker, int fd)
{
    worker->relay.counters[CLIENTS_REFUSED]++;
    socket_reset_on_close(fd);
    close(fd);
}

static void find_service(const struct worker_settings *settings, struct connection *connection)
{
    if (settings->virtual_ip_count == 0 && settings->extra_port_count == 0 && !settings->next)
        return;
    struct endpoint service =
        socket_original_address(connection->client.fd, &connection->flow.client.ip);
    connection->flow.service = service;
    bool several_vips = false;
    for (; settings; settings = settings->next) {
        several_vips |= settings->virtual_ip_count > 1;
        for (size_t i = 0; i < settings->virtual_ip_count; i++)
            connection->to_virtual_ip |= ip_equal(&settings->virtual_ips[i], &service.ip);
        for (size_t i = 0; i < settings->extra_port_count; i++)
            if (settings->extra_ports[i] == service.port)
                connection->extra_port = service.port;
    }
    if (several_vips && connection->to_virtual_ip)
        connection->flow.client.port =
            conntrack_client_port(connection->client.fd, &connection->flow.client);
}

static void add_client(struct worker *worker, int fd, const struct endpoint *client)
{
    struct relay *relay = &worker->relay;
    struct fd_budget *budget = &relay->shared->budget;
    if (!fd_budget_reserve(budget, FD_CONNECTION)) {
        if (is_time_to_warn(worker))
            warn_of_limit(budget);
        refuse(worker, fd);
        return;
    }
    struct connection *connection = connection_new();
    if (!connection) {
        fd_budget_release(budget, FD_CONNECTION);
        refuse(worker, fd);
        return;
    }
    connection->client.fd = fd;
    connection->client.writable = true;
    connection->flow.client = *client;
    connection->accepted_at = connection->active_at = relay->now;
    find_service(&worker->settings, connection);

    relay->counters[CLIENTS_ACCEPTED]++;
    connection_open(relay, connection);
}

/* Returns 0, or the shortage that stopped it. */
static int accept_up_to(struct worker *worker, struct listener *listener, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct endpoint client;
        int fd = listener_accept(listener, &client);
        if (fd >= 0)
            add_client(worker, fd, &client);
        else if (fd == -EAGAIN)
            break;
        else if (fd != -ECONNABORTED)
            return fd;
    }
    return 0;
}

/* The client stays queued and the listener readable, so going on would be to spin. */
static void pause_accepting(struct worker *worker, int shortage)
{
    fd_budget_close_spares(&worker->relay.shared->budget);
    listener_set_paused(worker->settings.listener, &worker->acceptor, true);
    worker->accept_paused = true;
    if (is_time_to_warn(worker))
        warning_raise_for(FULL_WARNING, FULL_WARNING_LIFETIME,
                          "the proxy cannot accept clients: %s", strerror(-shortage));
}

/*
 * The queue's length is asked for, since an accept that finds nobody costs nearly as much as one
 * that does. If epoll had more events than one iteration takes, the listener's may be among
 * those left, behind thousands of busy sockets, so the queue is looked at without it.
 */
static void accept_clients(struct worker *worker, bool has_event, bool events_left)
{
    struct listener *listener = worker->settings.listener;
    if (!listener || !(has_event || (events_left && !worker->accept_paused &&
                                     listener_has_turn(listener, &worker->acceptor))))
        return;

    /* However many clients come, the calls that depend on this are made once a millisecond. */
    bool clock_moved = worker->accepted_at != worker->relay.now;
    worker->accepted_at = worker->relay.now;
    if (clock_moved)
        fd_budget_refresh(&worker->relay.shared->budget);

    size_t count = listener_queue_length(listener);
    if (has_event && count == 0)
        count = 1; /* or a kernel that does not tell the length would have us spin */
    int result = accept_up_to(worker, listener, MIN(count, CLIENTS_PER_ITERATION));
    if (result < 0)
        pause_accepting(worker, result);
    else if (clock_moved)
        listener_pass_turn(listener, &worker->acceptor);
}

/* One iteration. */

static struct connection *dequeue(struct list *queue)
{
    struct list *link = queue->next;
    list_remove(link);
    return CONTAINER_OF(link, struct connection, queue);
}

/* Returns whether all that waited have had their turn within the budget. */
static bool serve_run_queue(struct relay *relay)
{
    /* One that queues again waits for the next iteration, when it will have more to move. */
    struct list *last = relay->run_queue.previous;
    bool served_all = list_is_empty(&relay->run_queue);
    for (int turn = 0; !served_all && turn < TURNS_PER_ITERATION; turn++) {
        served_all = relay->run_queue.next == last;
        connection_move_bytes(relay, dequeue(&relay->run_queue), true);
        if (relay->load.bulk_bytes >= BYTE_BUDGET)
            return false;
    }
    return served_all;
}

/* Returns whether to pause before the next. */
static bool iterate(struct worker *worker)
{
    struct relay *relay = &worker->relay;
    struct epoll_event events[EVENTS_PER_ITERATION];
    int count = epoll_wait(relay->poller.fd, events, EVENTS_PER_ITERATION, 0);
    relay->now = clock_now();
    relay->load = (struct iteration_load){0};
    relay->buffers.overflowed = false;

    bool clients_wait = false;
    for (int i = 0; i < count; i++) {
        struct sock *sock = poller_deliver(&relay->poller, &events[i]);
        if (sock)
            connection_handle_event(relay, sock);
        clients_wait |= events[i].data.u64 == POLLER_LISTENER;
    }
    while (!list_is_empty(&relay->dial_queue))
        connection_dial(relay, dequeue(&relay->dial_queue));
    bool caught_up = serve_run_queue(relay) && !relay->buffers.overflowed;
    accept_clients(worker, clients_wait, count == EVENTS_PER_ITERATION);

    return worker->can_pause && coalescing_should_pause(&worker->coalescing, relay->load,
                                                        !caught_up || clients_wait, relay->now);
}

/* The loop. */

static void on_idle(uv_idle_t *idle);

/* Tells the loop when to come back. Every callback ends with this. */
static void schedule(struct worker *worker)
{
    struct relay *relay = &worker->relay;
    bool active = worker->running && worker->pause_until == NEVER;
    watch_set(worker->watch, active ? UV_READABLE : 0);
    if (active && (!list_is_empty(&relay->dial_queue) || !list_is_empty(&relay->run_queue)))
        uv_idle_start(&worker->idle, on_idle);
    else
        uv_idle_stop(&worker->idle);

    if (worker->housekeeping_at == NEVER && (!list_is_empty(&relay->connections) ||
                                             relay->buffers.spare_pipes || worker->accept_paused))
        worker->housekeeping_at = relay->now + HOUSEKEEPING_INTERVAL;
    const struct dial *dial = dialer_first(&relay->dialer);
    msec_t deadline = MIN(worker->housekeeping_at, dial ? dial->deadline : NEVER);
    deadline = MIN(deadline, worker->pause_until);
    if (worker->running && deadline < worker->timer_deadline) {
        worker->timer_deadline = deadline;
        timer_at(worker->timer, deadline);
    }
}

static void on_events(void *context, UNUSED int events)
{
    struct worker *worker = context;
    if (iterate(worker)) {
        /* By the loop's own clock, so that it sleeps for just that long. */
        uv_loop_t *loop = worker->idle.loop;
        uv_update_time(loop);
        worker->pause_until = (msec_t)uv_now(loop) + COALESCING_PAUSE;
    }
    schedule(worker);
}

static void on_idle(uv_idle_t *idle)
{
    on_events(CONTAINER_OF(idle, struct worker, idle), UV_READABLE);
}

static void do_housekeeping(struct worker *worker)
{
    struct listener *listener = worker->settings.listener;
    io_buffers_trim(&worker->relay.buffers);
    fd_budget_refresh(&worker->relay.shared->budget);
    if (worker->accept_paused)
        worker->accept_paused =
            listener && listener_set_paused(listener, &worker->acceptor, false) < 0;
    worker->housekeeping_at = NEVER;
}

static void on_timer(void *context)
{
    struct worker *worker = context;
    struct relay *relay = &worker->relay;
    relay->now = clock_now();
    worker->timer_deadline = worker->pause_until = NEVER;

    struct dial *dial;
    while ((dial = dialer_first(&relay->dialer)) && dial->deadline <= relay->now)
        connection_handle_deadline(relay, dial);
    if (worker->housekeeping_at <= relay->now)
        do_housekeeping(worker);
    schedule(worker);
}

/* The thread. */

typedef void (*worker_fn)(struct worker *worker, void *context);

struct worker_task {
    struct worker *worker;
    worker_fn run;
    void *context;
    int result;
};

static void run_task(void *context)
{
    struct worker_task *task = context;
    task->worker->relay.now = clock_now();
    task->run(task->worker, task->context);
    schedule(task->worker);
}

static void run_on(struct worker *worker, worker_fn run, void *context)
{
    loop_thread_call(worker->thread, run_task, &(struct worker_task){worker, run, context});
}

static void open_handles(void *context)
{
    struct worker_task *task = context;
    struct worker *worker = task->worker;
    uv_loop_t *loop = loop_thread_loop(worker->thread);
    uv_idle_init(loop, &worker->idle);
    int result = timer_new(&worker->timer, loop, on_timer, worker);
    if (result == 0)
        result = watch_new(&worker->watch, loop, worker->relay.poller.fd, on_events, worker);
    if (result == 0)
        schedule(worker);
    task->result = result;
}

static void close_handles(void *context)
{
    struct worker *worker = context;
    list_for_each (link, &worker->relay.connections)
        connection_reset(&worker->relay, CONTAINER_OF(link, struct connection, link));
    watch_free(worker->watch);
    timer_free(worker->timer);
    uv_close((uv_handle_t *)&worker->idle, NULL);
}

static void worker_free(struct worker *worker)
{
    if (worker->thread) {
        loop_thread_call(worker->thread, close_handles, worker);
        loop_thread_stop(worker->thread);
    }
    relay_deinit(&worker->relay);
    free(worker);
}

/* Without them, a pause would last a whole tick. */
static bool has_high_resolution_timers(void)
{
    enum { MICROSECOND = 1000 };
    struct timespec step;
    return clock_getres(CLOCK_MONOTONIC, &step) == 0 && step.tv_nsec <= MICROSECOND;
}

/* It is not running yet, and has no settings. */
static int start_worker(struct worker *worker, struct relay_shared *shared, struct error *error)
{
    struct relay *relay = &worker->relay;
    int result = relay_init(relay, shared, &worker->settings.listen, &worker->settings.tunnel);
    if (result < 0)
        return error_system(error, result, "cannot start a worker");
    worker->acceptor = (struct acceptor){relay->poller.fd, &relay->connection_count};
    worker->timer_deadline = worker->housekeeping_at = worker->pause_until = NEVER;
    worker->can_pause = has_high_resolution_timers();

    struct loop_thread *thread;
    result = loop_thread_start(&thread, "cplb-proxy", error);
    if (result < 0)
        return result;
    worker->thread = thread;
    struct worker_task task = {.worker = worker};
    loop_thread_call(thread, open_handles, &task);
    return task.result < 0 ? error_system(error, task.result, "cannot start a worker") : 0;
}

/* All workers, from the daemon's thread. */

static void run_on_each(struct workers *workers, worker_fn run, void *context)
{
    for (size_t i = 0; i < workers->count; i++)
        run_on(workers->threads[i], run, context);
}

static void take_settings(struct worker *worker, void *settings)
{
    worker->settings = *(const struct worker_settings *)settings;
}

void workers_configure(struct workers *workers, const struct worker_settings *settings)
{
    run_on_each(workers, take_settings, (void *)settings);
}

static void set_running(struct worker *worker, void *running)
{
    worker->running = *(bool *)running;
    worker->timer_deadline = NEVER;
    timer_at(worker->timer, NEVER);
}

void workers_set_running(struct workers *workers, bool running)
{
    workers->running = running;
    run_on_each(workers, set_running, &running);
}

static void accept_queued(struct worker *worker, void *listener)
{
    accept_up_to(worker, listener, listener_queue_length(listener));
}

void workers_accept_queued(struct workers *workers, struct listener *listener)
{
    if (workers->running && listener_queue_length(listener) > 0)
        run_on(workers->threads[0], accept_queued, listener);
}

struct connection_visit {
    visit_fn visit;
    void *context;
};

static void visit_connections(struct worker *worker, void *context)
{
    const struct connection_visit *visit = context;
    list_for_each (link, &worker->relay.connections)
        visit->visit(&worker->relay, CONTAINER_OF(link, struct connection, link), visit->context);
}

void workers_visit(struct workers *workers, visit_fn visit, void *context)
{
    struct connection_visit task = {visit, context};
    for (size_t i = 0; i < workers->count; i++) {
        if (workers->threads[i]->relay.connection_count > 0)
            run_on(workers->threads[i], visit_connections, &task);
    }
}

struct distribution {
    struct list *connections;
    void (*take)(struct relay *relay, struct connection *connection);
    size_t workers_left;
};

static void take_share(struct worker *worker, void *context)
{
    struct distribution *distribution = context;
    size_t index = 0;
    list_for_each (link, distribution->connections) {
        if (index++ % distribution->workers_left == 0) {
            list_remove(link);
            distribution->take(&worker->relay, CONTAINER_OF(link, struct connection, link));
        }
    }
    distribution->workers_left--;
}

void workers_adopt(struct workers *workers, struct list *connections)
{
    run_on_each(workers, take_share,
                &(struct distribution){connections, connection_open, workers->count});
}

static void add_counters(struct worker *worker, void *context)
{
    uint64_t *sums = context;
    for (size_t i = 0; i < RELAY_COUNTERS; i++)
        sums[i] += worker->relay.counters[i];
}

void workers_sum_counters(struct workers *workers, uint64_t sums[RELAY_COUNTERS])
{
    memcpy(sums, workers->inherited, sizeof(workers->inherited));
    run_on_each(workers, add_counters, sums);
}

int workers_prepare(struct workers *workers, size_t count, struct listener *listener,
                    struct error *error)
{
    while (workers->started < count) {
        struct worker *worker = calloc(1, sizeof(*worker));
        if (!worker)
            return error_no_memory(error);
        workers->threads[workers->started++] = worker;
        int result = start_worker(worker, &workers->shared, error);
        if (result < 0)
            return result;
    }
    for (size_t i = 0; i < count; i++) {
        int result = listener_register(listener, &workers->threads[i]->acceptor);
        if (result < 0)
            return error_system(error, result, "cannot watch the listener");
    }
    return 0;
}

static void give_up_connections(struct worker *worker, void *orphans)
{
    set_running(worker, &(bool){false});
    list_for_each (link, &worker->relay.connections) {
        connection_detach(&worker->relay, CONTAINER_OF(link, struct connection, link));
        list_append(orphans, link);
    }
}

void workers_commit(struct workers *workers, size_t count, const struct worker_settings *settings)
{
    workers->count = workers->started;
    workers_configure(workers, settings);
    workers_set_running(workers, workers->running);

    const struct acceptor *acceptors[MAX_WORKERS];
    for (size_t i = 0; i < count; i++)
        acceptors[i] = &workers->threads[i]->acceptor;
    listener_set_acceptors(settings->listener, acceptors, count);

    struct list orphans;
    list_init(&orphans);
    while (workers->count > count) {
        struct worker *worker = workers->threads[--workers->count];
        run_on(worker, give_up_connections, &orphans);
        run_on(worker, add_counters, workers->inherited);
    }
    run_on_each(workers, take_share, &(struct distribution){&orphans, connection_attach, count});
    workers_trim(workers, count);
}

void workers_trim(struct workers *workers, size_t count)
{
    workers->count = count;
    while (workers->started > count)
        worker_free(workers->threads[--workers->started]);
}
