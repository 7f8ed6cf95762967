#include "backends/repeats.h"

#include <stdlib.h>

/* In sixtieths of the timeout: 250 ms for the check itself, and then one every 50 ms. */
enum { TICKS = 60, FIRST_TICK = 5 };

struct repeats {
    struct http_client *client;
    struct http_request request;
    struct timer *timer;
    msec_t began;
    bool answered;
    size_t sent;
    struct repeat {
        struct repeats *repeats;
        struct http_transfer *transfer; /* NULL once it has ended */
    } items[CHECK_REPEATS];
};

static void cancel_all(struct repeats *repeats)
{
    timer_at(repeats->timer, NEVER);
    while (repeats->sent > 0)
        http_cancel(repeats->items[--repeats->sent].transfer);
}

static void on_done(void *context, const struct http_result *result)
{
    struct repeat *repeat = context;

    repeat->transfer = NULL;
    if (result->outcome != HTTP_ANSWERED && result->outcome != HTTP_TLS_FAILED &&
        result->status == 0)
        return;
    repeat->repeats->answered = true;
    cancel_all(repeat->repeats);
}

static void schedule_next(struct repeats *repeats)
{
    msec_t tick = FIRST_TICK + (msec_t)repeats->sent;

    if (repeats->sent < CHECK_REPEATS)
        timer_at(repeats->timer, repeats->began + repeats->request.timeout * tick / TICKS);
}

static void send_next(void *context)
{
    struct repeats *repeats = context;
    struct repeat *repeat = &repeats->items[repeats->sent++];

    repeat->repeats = repeats;
    repeats->request.context = repeat;
    if (http_get(&repeat->transfer, repeats->client, &repeats->request, NULL) < 0)
        repeat->transfer = NULL;
    schedule_next(repeats);
}

struct repeats *repeats_new(uv_loop_t *loop, struct http_client *client,
                            const struct http_request *request)
{
    struct repeats *repeats = malloc(sizeof(*repeats));
    if (!repeats)
        return NULL;
    *repeats = (struct repeats){client, *request, .began = clock_now()};
    repeats->request.on_body = NULL; /* the context changes, so no callback of the check may stay */
    repeats->request.on_done = on_done;
    if (timer_new(&repeats->timer, loop, send_next, repeats) < 0) {
        free(repeats);
        return NULL;
    }
    schedule_next(repeats);
    return repeats;
}

void repeats_free(struct repeats *repeats)
{
    if (!repeats)
        return;
    cancel_all(repeats);
    timer_free(repeats->timer);
    free(repeats);
}

bool repeats_answered(const struct repeats *repeats)
{
    return repeats && repeats->answered;
}
