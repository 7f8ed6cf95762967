/*
 * Each backend is level or shedding, and apart from that normal, overloaded or derated.
 *
 *   level -> shedding       it is past the tolerance and, unless it is overloaded, also more than
 *                           REBALANCE_MIN_EXCESS above its fair share; or it is to be emptied
 *   shedding -> level       it is within the tolerance, or empty
 *   any -> overloaded       it refuses OVERLOADED_FROM of its requests
 *   overloaded -> derated   it refuses less than RELIEVED_BELOW, or the reading has expired
 *   derated -> normal       a window later; until then it has OVERLOADED_WEIGHT
 *
 * A step runs about every BUSY_STEP while any backend sheds, and else every IDLE_STEP. A backend
 * with too few connections that may be reset waits RETRY_AFTER. For STEER_FOR after a reset, new
 * connections go to the least loaded backend. A reading of refusals expires after REFUSALS_LAST.
 *
 * Shedding starts well past the tolerance and stops at it, and only what a backend that is not
 * overloaded has room for is shed. So no reset makes another one necessary. All backends together
 * lose at most REBALANCE_RESETS_A_SECOND.
 */
#include "backends/rebalance.h"

#include <math.h>

#define BUSY_STEP 250 /* on average */
#define IDLE_STEP SECONDS(1)
#define RETRY_AFTER SECONDS(1)
#define STEER_FOR SECONDS(30) /* the longest that client-go waits before it reconnects */
#define REFUSALS_LAST MINUTES(2)
#define VACATE_WINDOW SECONDS(4) /* an operator is waiting */

#define OVERLOADED_FROM 0.02
#define RELIEVED_BELOW 0.01
#define OVERLOADED_WEIGHT 0.5
/* The rest of the window is for connections that are too young or busy at their turn.
 */
#define WINDOW_USED 0.75

/* Over the serving backends. */
struct totals {
    size_t members, connections, most;
    size_t not_overloaded;
    size_t full_weight_members, full_weight_connections; /* neither overloaded nor derated */
    double weight;
};

void share_note_refusals(struct share *share, double refusals, msec_t now)
{
    share->refusals = refusals;
    share->refusals_expire_at = now + REFUSALS_LAST;
    share->overloaded = refusals >= (share->overloaded ? RELIEVED_BELOW : OVERLOADED_FROM);
}

static bool is_derated(const struct share *share, msec_t now)
{
    return share->overloaded || now < share->derated_until;
}

static double weight_of(const struct share *share, msec_t now)
{
    return is_derated(share, now) ? OVERLOADED_WEIGHT : 1;
}

double share_load(const struct share *share, size_t connections, msec_t now)
{
    return (double)(connections + 1) / weight_of(share, now);
}

static struct totals add_up(struct share *const *shares, size_t count, msec_t now)
{
    struct totals totals = {0};

    for (size_t i = 0; i < count; i++) {
        const struct share *share = shares[i];
        if (share->role != SHARE_SERVING)
            continue;
        totals.members++;
        totals.connections += share->connections;
        totals.most = MAX(totals.most, share->connections);
        totals.weight += weight_of(share, now);
        totals.not_overloaded += !share->overloaded;
        if (!is_derated(share, now)) {
            totals.full_weight_members++;
            totals.full_weight_connections += share->connections;
        }
    }
    return totals;
}

static double fair_share(const struct share *share, const struct totals *totals, size_t returning,
                         msec_t now)
{
    double connections = (double)(totals->connections + returning);
    double weighted = connections * weight_of(share, now) / totals->weight;

    if (share->overloaded)
        return weighted;
    if (is_derated(share, now))
        return connections / (double)totals->members;
    /* Nothing is shed to fill up a backend that has just been relieved. */
    return fmax(weighted,
                (double)totals->full_weight_connections / (double)totals->full_weight_members);
}

static size_t excess_of(const struct share *share, double fair, double tolerance)
{
    /* The small term keeps 83.33 * 1.2 from rounding down to 99. */
    size_t limit = (size_t)fmax(floor(fair * (1 + tolerance) + 1e-6), ceil(fair));
    bool started = share->excess > 0 || share->overloaded ||
                   (double)share->connections > fair + REBALANCE_MIN_EXCESS;

    return started && share->connections > limit ? share->connections - limit : 0;
}

/* The rate is set by the greatest excess, so that it does not tail off as that shrinks. */
static void add_credit(struct share *share, size_t excess, msec_t window, msec_t elapsed,
                       struct rng *rng)
{
    if (share->excess == 0 || excess == 0) {
        share->rate = 0;
        share->credit = excess > 0 ? rng_fraction(rng) : 0;
        elapsed = 0;
    }
    share->excess = excess;
    share->rate = fmax(share->rate, (double)excess / (WINDOW_USED * (double)MAX(window, 1)));

    double rate = share->rate * (share->overloaded ? REBALANCE_OVERLOAD_SPEEDUP : 1);
    share->credit = fmin(share->credit + rate * (double)elapsed, 1 + rate * 2 * RETRY_AFTER);
}

/* From a random place, so that no backend uses up the allowance each time. */
static void grant(struct rebalancer *rebalancer, struct share *const *shares, size_t count,
                  struct rng *rng, msec_t now)
{
    size_t first = rng_below(rng, count);

    for (size_t i = 0; i < count; i++) {
        struct share *share = shares[(first + i) % count];
        if (now < share->retry_at)
            continue;
        share->due = MIN(share->excess, (size_t)fmin(share->credit, rebalancer->allowance));
        rebalancer->allowance -= (double)share->due;
    }
}

void rebalancer_step(struct rebalancer *rebalancer, const struct rebalance_settings *settings,
                     struct share *const *shares, size_t count, struct rng *rng, msec_t now)
{
    /* Time lost to a stall is not made up for in a burst. */
    msec_t elapsed = MIN(now - rebalancer->stepped_at, 2 * BUSY_STEP);
    rebalancer->stepped_at = now;
    rebalancer->allowance =
        fmod(rebalancer->allowance, 1) + (double)elapsed * REBALANCE_RESETS_A_SECOND / SECONDS(1);
    if (!rebalancer_is_steering(rebalancer, now))
        rebalancer->returning = 0;

    for (size_t i = 0; i < count; i++) {
        shares[i]->overloaded &= now < shares[i]->refusals_expire_at;
        if (shares[i]->overloaded)
            shares[i]->derated_until = now + settings->window;
    }
    struct totals totals = add_up(shares, count, now);
    rebalancer->all_overloaded = totals.members > 0 && totals.not_overloaded == 0;
    rebalancer->skew =
        totals.most ? (double)(totals.most * totals.members) / (double)totals.connections - 1 : 0;

    bool busy = false;
    for (size_t i = 0; i < count; i++) {
        struct share *share = shares[i];
        size_t excess = 0;
        bool vacated = share->role == SHARE_VACATED;
        if (vacated || (share->role == SHARE_LEAVING && totals.members > 0))
            excess = share->connections;
        else if (share->role == SHARE_SERVING && settings->enabled && totals.not_overloaded > 0)
            excess = excess_of(share, fair_share(share, &totals, rebalancer->returning, now),
                               settings->tolerance);
        add_credit(share, excess, vacated ? VACATE_WINDOW : settings->window, elapsed, rng);
        share->due = 0;
        busy |= excess > 0;
    }
    if (busy)
        grant(rebalancer, shares, count, rng, now);
    rebalancer->step_at =
        now + (busy ? BUSY_STEP / 2 + (msec_t)rng_below(rng, BUSY_STEP) : IDLE_STEP);
}

void rebalancer_note_reset(struct rebalancer *rebalancer, struct share *share, size_t asked,
                           size_t closed, msec_t now)
{
    share->credit = fmax(share->credit - (double)closed, 0);
    /* Each attempt looks at every connection, so one that finds too few is not repeated at once. */
    if (closed < asked)
        share->retry_at = now + RETRY_AFTER;
    share->none_eligible = closed == 0;
    if (closed == 0)
        return;
    rebalancer->closed += closed;
    rebalancer->returning += closed;
    rebalancer->steer_until = now + STEER_FOR;
}

void rebalancer_note_arrivals(struct rebalancer *rebalancer, size_t count)
{
    rebalancer->returning -= MIN(count, rebalancer->returning);
}

bool rebalancer_is_steering(const struct rebalancer *rebalancer, msec_t now)
{
    return now < rebalancer->steer_until;
}
