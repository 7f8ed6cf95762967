/* What checks, dials and the peers' heartbeats say of one port of one backend. Pure. */
#pragma once

#include "base/settings.h"

enum health_state { HEALTH_UNCHECKED, HEALTH_UP, HEALTH_UNREADY, HEALTH_DOWN };

/* From best to worst. */
enum check_result {
    CHECK_READY,
    CHECK_ALIVE,       /* it answered, but would not say whether it is ready */
    CHECK_UNREADY,     /* it answered that it is not */
    CHECK_SILENT,      /* it took the connection and gave no answer */
    CHECK_UNREACHABLE, /* no connection */
    CHECK_SKIPPED,     /* for a reason of this host's own; never given to health_note_check */
};

/* Zeroed, it is unchecked. */
struct health {
    enum health_state state;
    bool host_dead, readiness_unknown;
    bool repeat_answered; /* of the last check, which shows that it lives whatever that found */
    bool mute; /* from `fall` unanswered checks in a row until more than `rise` are answered */
    unsigned answers; /* in a row, ready or not */

    /* Runs of checks: each is a subset of the one before, apart from `passes`. */
    unsigned passes, failures, silences, misses;
    msec_t passing_since, last_pass_began;
    msec_t silent_since, last_silence_began;
    msec_t host_died_at;

    unsigned dial_failures;
    msec_t dial_failed_at;
};

/* At most so many go with a check whose silence would reset connections. */
enum { CHECK_REPEATS = 20 };

/* How long failed dials outweigh checks that pass, if no further dial settles it. */
#define DIAL_MEMORY SECONDS(10)

void health_note_check(struct health *health, const struct health_settings *settings,
                       enum check_result result, msec_t began, msec_t now);
void health_note_dial(struct health *health, const struct health_settings *settings, bool connected,
                      msec_t now);
void health_note_host(struct health *health, bool alive, msec_t now);

/* Up or unchecked. */
bool health_is_good(const struct health *health);
/* Down, and only a dial can show that it is back. */
bool health_is_half_open(const struct health *health, const struct health_settings *settings);
/* Down for its open connections too, as far as its own results go. */
bool health_is_lost(const struct health *health, const struct health_settings *settings);
/* Whether `reference` shows that the fault is with `lost`, not with this node or with all. */
bool health_confirms_loss(const struct health *reference, const struct health *lost);
/* False once `fall` checks in a row could not even connect. */
bool health_is_reachable(const struct health *health, const struct health_settings *settings);
/*
 * Whether it answers at all, ready or not. A `holder` says no one check later than the other nodes,
 * and yes sooner, so that when the servers hang for all, no peer ever looks better off than it.
 */
bool health_is_answering(const struct health *health, const struct health_settings *settings,
                         bool holder);

const char *health_state_name(enum health_state state);
