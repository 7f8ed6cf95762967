/*
 * What a pool wants done, for its checker, or for a test that plays one in virtual time.
 *
 * A round is: schedule_advance, every probe (probe_schedule.h), every reset, every check, and then
 * a wait for schedule_deadline, the end of a check or the async.
 */
#pragma once

#include "backends/health.h"
#include "backends/pool.h"
#include "base/loop.h"

/* It holds nothing: the result for a backend that has gone meanwhile is ignored. */
struct check {
    uint64_t serial;
    struct endpoint backend;
    uint16_t port;
    struct endpoint address;
    struct health_settings how; /* never HEALTH_NONE */
    bool repeat;                /* its silence would reset connections: see repeats.h */
    bool repeat_answered;       /* for whoever sends it to fill in */
};

/* `async` is sent from any thread when the schedule may have changed. */
void schedule_attach(struct pool *pool, struct async *async);
/* Takes back the warnings too, since nothing keeps them current. */
void schedule_detach(struct pool *pool);

void schedule_advance(struct pool *pool, msec_t now);
msec_t schedule_deadline(struct pool *pool);

/* A check replaces any of the same backend and port that is still in flight. */
bool schedule_next_check(struct pool *pool, struct check *check, msec_t now);
void schedule_check_ended(struct pool *pool, const struct check *check, enum check_result result,
                          const char *cause, msec_t now);

/* The reset holds its backend until schedule_reset_ended. */
bool schedule_next_reset(struct pool *pool, struct reset_request *request, msec_t now);
void schedule_reset_ended(struct pool *pool, const struct reset_request *request, size_t closed,
                          msec_t now);

/* Whether some backend answers this node, ready or not; `cause` says why either way. */
bool schedule_can_serve(struct pool *pool, bool holder, struct error *cause);
