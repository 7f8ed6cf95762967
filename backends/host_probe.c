/*
 * However slow a server is, its kernel answers at once. A round begins when the host has been
 * silent for a little over the checks' interval, takes a step every 50 ms, and ends at any answer.
 *
 *   phase            steps    sends
 *   idle             1        a keepalive, which is all that a slow server gets
 *   testing network  up to 5  pings to references, until one shows that this node is not cut off
 *   waiting          23       20 pings; at the end, pings to references again
 *
 * Keepalives go on throughout, because a full accept queue drops SYNs. They alone would not do on a
 * lossy network, because Linux answers only two a second on each connection.
 *
 * The wait is over a second long and counts from the reference's answer: when this node's network
 * comes back, ARP may take that much longer to find one host than another. It is counted in steps,
 * so a stall of this process is not held against the host.
 */
#include "backends/host_probe.h"

#include "base/util.h"

#define STEP 50
/* The kernel sends no keepalive on a connection that it has heard from within this. */
#define LEAST_IDLE SECONDS(1)
/* So that a check which is about on time starts no round. */
#define CHECK_JITTER 100
/* The kernel's times are in its own ticks. */
#define KERNEL_TICK 20

/* The spec's defaults. Whoever raises them has asked for patience. */
#define MAX_TIMEOUT SECONDS(3)
enum { MAX_FALL = 2 };

enum { REFERENCE_STEPS = 5, WAITING_STEPS = 23, PINGS = 20, STEPS_PER_KEEPALIVE = 4 };

bool host_probe_is_allowed(const struct health_settings *settings)
{
    return settings->type != HEALTH_NONE && settings->timeout <= MAX_TIMEOUT &&
           settings->fall <= MAX_FALL;
}

static msec_t usual_silence(const struct health_settings *settings)
{
    return MAX(settings->interval, LEAST_IDLE) + CHECK_JITTER;
}

msec_t host_probe_deadline(const struct host_probe *probe, const struct health_settings *settings)
{
    if (probe->phase != PROBE_IDLE)
        return probe->next_step_at;
    return MAX(probe->next_step_at, probe->heard_at + usual_silence(settings));
}

static void enter(struct host_probe *probe, enum host_probe_phase phase)
{
    probe->phase = phase;
    probe->step = 0;
    probe->network_works = false;
}

static struct probe_actions end_round(struct host_probe *probe, msec_t rest_until, bool dead)
{
    enter(probe, PROBE_IDLE);
    probe->next_step_at = rest_until;
    return (struct probe_actions){.ended = true, .dead = dead};
}

struct probe_actions host_probe_step(struct host_probe *probe,
                                     const struct health_settings *settings,
                                     const struct probe_answers *answers, msec_t now)
{
    msec_t rest_until = now + usual_silence(settings);

    if (probe->phase == PROBE_IDLE)
        probe->began_at = probe->next_step_at = now;
    probe->heard_at = MAX(probe->heard_at, answers->heard_at);
    if (probe->began_at - probe->heard_at < LEAST_IDLE + KERNEL_TICK)
        return end_round(probe, now, false);
    if (!answers->askable)
        return end_round(probe, rest_until, false);

    probe->next_step_at = MAX(probe->next_step_at + STEP, now + STEP / 2);
    if (probe->phase == PROBE_IDLE) {
        enter(probe, PROBE_TESTING_NETWORK);
        return (struct probe_actions){.keepalive = true};
    }
    if (probe->phase == PROBE_TESTING_NETWORK) {
        if (answers->reference_answered)
            enter(probe, PROBE_WAITING);
        else if (probe->step++ < REFERENCE_STEPS)
            return (struct probe_actions){.ping_reference = true};
        else
            return end_round(probe, rest_until, false);
    } else {
        probe->network_works |= answers->reference_answered;
    }

    unsigned step = probe->step++;
    if (step == WAITING_STEPS)
        return end_round(probe, rest_until, probe->network_works);
    return (struct probe_actions){
        .keepalive = step % STEPS_PER_KEEPALIVE == 0,
        .ping = step < PINGS,
        .ping_reference = step >= WAITING_STEPS - REFERENCE_STEPS && !probe->network_works,
    };
}
