#include "proxy/round.h"

#include "proxy/admission.h"

#include <sys/prctl.h>
#include <time.h>

enum {
    BULK_PER_ROUND = 1 << 20, /* the turn that passes it is the last */
    TURNS_PER_ROUND = 64,

    /* Milliseconds. */
    STINT = 2,           /* no round begins later, so that the loop gets to its timers */
    NEXT_EVENT_WAIT = 5, /* longer than most kernels' tick, so that no clock is reprogrammed */
};

void rounds_prepare(struct worker *worker)
{
    enum { MICROSECOND = 1000 };
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    /* Without high-resolution timers, a pause would last a whole tick. */
    struct timespec step;
    worker->pace.never_waits =
        clock_getres(CLOCK_MONOTONIC, &step) < 0 || step.tv_nsec > MICROSECOND;
}

static struct connection *dequeue(struct list *queue)
{
    struct list *link = queue->next;
    list_remove(link);
    return CONTAINER_OF(link, struct connection, queue);
}

bool rounds_have_work(const struct worker *worker)
{
    return !list_is_empty(&worker->arrivals) || !list_is_empty(&worker->backlog);
}

/* Returns whether all that waited have had their turn. */
static bool serve_backlog(struct worker *worker)
{
    /* One that queues again waits for the next round, when it will have more to move at once. */
    struct list *last = worker->backlog.previous;
    size_t ration = worker->pace.round.bytes + BULK_PER_ROUND;
    for (int turn = 0; turn < TURNS_PER_ROUND && worker->pace.round.bytes < ration; turn++) {
        if (list_is_empty(&worker->backlog))
            return true;
        bool is_last = worker->backlog.next == last;
        connection_take_turn(worker, dequeue(&worker->backlog));
        if (is_last)
            return true;
    }
    return false;
}

static void begin_arrivals(struct worker *worker)
{
    list_for_each (link, &worker->arrivals) {
        struct connection *connection = CONTAINER_OF(link, struct connection, queue);
        if (connection->client.readable ||
            !pace_awaits_first_bytes(&worker->pace, connection->accepted_at)) {
            list_remove(link);
            connection_begin(worker, connection);
        }
    }
}

/* Returns the microseconds to pause for. */
static long run_round(struct worker *worker, int timeout)
{
    struct epoll_event events[EVENTS_PER_ROUND];
    int count = epoll_wait(worker->poller.fd, events, EVENTS_PER_ROUND, timeout);
    worker->now = clock_now();
    pace_begin_round(&worker->pace, worker->now);

    bool clients_wait = false;
    for (int i = 0; i < count; i++)
        clients_wait |= events[i].data.u64 == POLLER_LISTENER;
    connections_handle(worker, events, MAX(count, 0));
    begin_arrivals(worker);
    worker->conveyor.overflowed = false;
    bool caught_up = serve_backlog(worker) && !worker->conveyor.overflowed;
    admission_run(worker, clients_wait);
    return pace_end_round(&worker->pace, caught_up);
}

static void set_gathering(struct worker *worker, bool gathering)
{
    list_for_each (link, &worker->backlog) {
        struct connection *connection = CONTAINER_OF(link, struct connection, queue);
        stream_set_gathering(&connection->upstream, gathering);
        stream_set_gathering(&connection->downstream, gathering);
    }
}

static void gather(struct worker *worker, long microseconds)
{
    set_gathering(worker, true);
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
    set_gathering(worker, false);
}

void rounds_run(struct worker *worker)
{
    long pause = run_round(worker, 0);
    msec_t until = worker->now + STINT;
    for (;;) {
        if (pause > 0)
            gather(worker, pause);
        bool queued = rounds_have_work(worker);
        if (worker->called || worker->now >= until || !(queued || pace_is_busy(&worker->pace)))
            return;
        /* Waiting here for what is about to come saves a call to the loop's epoll. */
        pause = run_round(worker, queued ? 0 : NEXT_EVENT_WAIT);
    }
}
