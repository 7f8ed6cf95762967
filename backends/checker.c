#include "backends/checker.h"

#include "backends/check_schedule.h"
#include "backends/pinger.h"
#include "backends/probe_schedule.h"
#include "backends/prober.h"

#include <stdlib.h>

/* Longer than any round of a probe. */
#define PING_LIFETIME SECONDS(5)

struct checker {
    struct pool *pool;
    struct checker_events events;
    struct timer *timer;
    struct async *async;
    struct prober *prober;
    struct pinger pinger;
    const struct tunnel *tunnel;
    bool can_serve, holder;
};

static void on_check_ended(void *context, const struct check *check, enum check_result result,
                           const char *cause)
{
    struct checker *checker = context;

    schedule_check_ended(checker->pool, check, result, cause, clock_now());
    timer_after(checker->timer, 0);
}

static void step_probe(struct checker *checker, const struct endpoint *backend, msec_t now)
{
    const struct checker_events *events = &checker->events;
    struct probe_answers answers = {0};
    struct endpoint reference;

    if (events->collect_keepalives)
        events->collect_keepalives(events->context, backend, &answers);
    pinger_collect(&checker->pinger, backend, &answers, now);
    /* A forward proxy's kernel would answer in the host's place. */
    answers.askable &= !tunnel_leads_to(checker->tunnel, backend);

    struct probe_actions actions =
        schedule_probe_step(checker->pool, backend, &answers, &reference, now);
    /* The silence after a ping that never left proves nothing. */
    if (actions.ping && !pinger_send(&checker->pinger, backend, NULL, now))
        actions = schedule_probe_step(checker->pool, backend, &(struct probe_answers){0},
                                      &reference, now);
    if (actions.ping_reference && !tunnel_leads_to(checker->tunnel, &reference))
        pinger_send(&checker->pinger, backend, &reference, now);
    if (actions.keepalive)
        events->send_keepalives(events->context, backend);
    if (actions.ended)
        pinger_cancel(&checker->pinger, backend);
}

static void run_schedule(void *context)
{
    struct checker *checker = context;
    struct pool *pool = checker->pool;
    msec_t now = clock_now();

    schedule_advance(pool, now);

    struct endpoint probed;
    while (schedule_next_probe(pool, &probed, now))
        step_probe(checker, &probed, now);
    pinger_expire(&checker->pinger, now - PING_LIFETIME);

    struct reset_request request;
    while (schedule_next_reset(pool, &request, now))
        schedule_reset_ended(pool, &request,
                             checker->events.reset(checker->events.context, &request), now);

    /* The resets may have taken a while, and that is no part of a check's time. */
    now = clock_now();
    struct check check;
    while (schedule_next_check(pool, &check, now))
        prober_send(checker->prober, &check, now);
    prober_sweep(checker->prober, now);
    timer_at(checker->timer, schedule_deadline(pool));
    if (checker->events.ran)
        checker->events.ran(checker->events.context);

    struct error cause;
    bool can_serve = schedule_can_serve(pool, checker->holder, &cause);
    if (can_serve == checker->can_serve)
        return;
    checker->can_serve = can_serve;
    if (checker->events.can_serve_changed)
        checker->events.can_serve_changed(checker->events.context, can_serve, cause.message);
}

int checker_new(struct checker **made, uv_loop_t *loop, struct pool *pool,
                const struct checker_events *events, struct error *error)
{
    struct checker *checker = malloc(sizeof(*checker));
    if (!checker)
        return error_no_memory(error);
    *checker = (struct checker){.pool = pool, .events = *events, .can_serve = true};

    const struct prober_options options = {loop, on_check_ended, checker};
    int result = timer_new(&checker->timer, loop, run_schedule, checker);
    if (result >= 0)
        result = async_new(&checker->async, loop, run_schedule, checker);
    if (result < 0)
        error_system(error, result, "cannot start the health checks");
    else
        result = prober_new(&checker->prober, &options, error);
    if (result < 0) {
        checker_free(checker);
        return result;
    }
    *made = checker;
    return 0;
}

void checker_free(struct checker *checker)
{
    if (!checker)
        return;
    schedule_detach(checker->pool);
    pinger_expire(&checker->pinger, NEVER);
    prober_free(checker->prober);
    async_free(checker->async);
    timer_free(checker->timer);
    free(checker);
}

void checker_start(struct checker *checker, const struct ip *virtual_ips, size_t count)
{
    prober_set_virtual_ips(checker->prober, virtual_ips, count);
    schedule_attach(checker->pool, checker->async);
    timer_after(checker->timer, 0);
}

void checker_set_holder(struct checker *checker, bool holder)
{
    checker->holder = holder;
}

void checker_set_access(struct checker *checker, const struct credentials *credentials,
                        const struct tunnel *tunnel)
{
    checker->tunnel = tunnel;
    prober_set_access(checker->prober, credentials, tunnel);
}
