/*
 * The health of one port of one backend. `rise` and `fall` count results in a row, as in HAProxy.
 *
 *   state      new connections   entered on
 *   unchecked  yes               the start; with checks off, it stands in for `up`
 *   up         yes               one pass while unchecked, or else `rise` passes
 *   unready    as a last resort  an answer of "not ready"; from `up`, only after `fall` failures
 *   down       as a last resort  `fall` unanswered checks and failed dials together; one unanswered
 *                                check while unchecked; a report that the host is dead
 *
 * A backend that is down for its dials alone is half-open: one dial per interval may bring it back.
 *
 * There is no timer here. check_schedule.c times the checks, and a check that passes DIAL_MEMORY
 * after the last failed dial forgets the dials.
 *
 * Each kind of result is cleared only by its like: a check that passes does not excuse dials that
 * fail, nor a dial that connects a /readyz that fails. A check that began before a host was
 * reported dead is ignored. Being down resets no connection: that takes health_is_lost, and another
 * backend for which health_confirms_loss, or else the verdict of host_probe.c.
 */
#include "backends/health.h"

static enum health_state good_state(const struct health_settings *settings)
{
    return settings->type == HEALTH_NONE ? HEALTH_UNCHECKED : HEALTH_UP;
}

static void note_pass(struct health *health, const struct health_settings *settings, msec_t began,
                      msec_t now)
{
    /* Where checks saw the fault too, they can be trusted to see its end. */
    if (health->failures > 0 || now - health->dial_failed_at >= DIAL_MEMORY)
        health->dial_failures = 0;
    health->failures = health->silences = health->misses = 0;
    if (health->passes++ == 0)
        health->passing_since = now;
    health->last_pass_began = began;

    if (health->dial_failures >= settings->fall)
        return;
    if (health->state == HEALTH_UNCHECKED || health->passes >= settings->rise ||
        settings->type == HEALTH_NONE)
        health->state = good_state(settings);
}

static void note_failure(struct health *health, const struct health_settings *settings,
                         enum check_result result, msec_t began, msec_t now)
{
    health->passes = 0;
    health->failures++;
    health->misses = result == CHECK_UNREACHABLE ? health->misses + 1 : 0;
    if (result == CHECK_UNREADY) {
        health->silences = 0;
        if (health->state != HEALTH_UP || health->failures >= settings->fall)
            health->state = HEALTH_UNREADY;
        return;
    }

    if (health->silences++ == 0)
        health->silent_since = now;
    health->last_silence_began = began;
    if (health->state == HEALTH_UNCHECKED ||
        health->silences + health->dial_failures >= settings->fall)
        health->state = HEALTH_DOWN;
    else if (health->state == HEALTH_UP && health->failures >= settings->fall)
        health->state = HEALTH_UNREADY;
}

static void note_answer(struct health *health, const struct health_settings *settings,
                        enum check_result result)
{
    health->answers = result <= CHECK_UNREADY ? health->answers + 1 : 0;
    if (result == CHECK_SILENT && health->silences >= settings->fall)
        health->mute = true;
    else if (health->answers > settings->rise)
        health->mute = false;
}

void health_note_check(struct health *health, const struct health_settings *settings,
                       enum check_result result, msec_t began, msec_t now)
{
    if (health->host_dead && began < health->host_died_at)
        return;
    if (result != CHECK_UNREACHABLE)
        health->host_dead = false;
    if (result > CHECK_ALIVE) {
        note_failure(health, settings, result, began, now);
    } else {
        health->readiness_unknown = result == CHECK_ALIVE;
        note_pass(health, settings, began, now);
    }
    note_answer(health, settings, result);
}

void health_note_dial(struct health *health, const struct health_settings *settings, bool connected,
                      msec_t now)
{
    if (!connected) {
        health->dial_failures++;
        health->dial_failed_at = now;
        if (health_is_good(health) && health->silences + health->dial_failures >= settings->fall)
            health->state = HEALTH_DOWN;
        return;
    }
    health->dial_failures = 0;
    if (!health_is_half_open(health, settings))
        return;
    health->failures = health->silences = health->misses = 0;
    health->state = good_state(settings);
}

void health_note_host(struct health *health, bool alive, msec_t now)
{
    /* The run of passes stays, so that a single check undoes a wrong report. */
    if (!alive && !health->host_dead) {
        health->host_died_at = now;
        health->state = HEALTH_DOWN;
    }
    health->host_dead = !alive;
}

bool health_is_good(const struct health *health)
{
    return health->state == HEALTH_UP || health->state == HEALTH_UNCHECKED;
}

bool health_is_half_open(const struct health *health, const struct health_settings *settings)
{
    return health->state == HEALTH_DOWN && !health->host_dead &&
           (settings->type == HEALTH_NONE || health->passes >= settings->rise);
}

bool health_is_lost(const struct health *health, const struct health_settings *settings)
{
    /* Dials alone are not enough: a server that has closed its listener may still be answering. */
    return health->host_dead || (health->silences >= settings->fall && !health->repeat_answered);
}

bool health_confirms_loss(const struct health *reference, const struct health *lost)
{
    if (!health_is_good(reference) || reference->passes == 0 || reference->dial_failures > 0)
        return false;
    if (lost->host_dead)
        return reference->last_pass_began >= lost->host_died_at;
    /*
     * After an outage of all, the first to recover says nothing of the others until they have
     * failed again with it well.
     */
    return reference->last_pass_began >= lost->silent_since &&
           reference->passing_since <= lost->last_silence_began;
}

bool health_is_reachable(const struct health *health, const struct health_settings *settings)
{
    return !health->host_dead && health->misses < settings->fall;
}

bool health_is_answering(const struct health *health, const struct health_settings *settings,
                         bool holder)
{
    return health_is_reachable(health, settings) &&
           (holder ? health->silences <= settings->fall : !health->mute);
}

const char *health_state_name(enum health_state state)
{
    static const char *const names[] = {"unchecked", "up", "unready", "down"};

    return names[state];
}
