/* What the files that make up a member ask of each other. Each *_run returns its next deadline. */
#pragma once

#include "vrrp/member.h"

static inline bool is_master(const struct member *member)
{
    return member->machine.role == ROLE_MASTER;
}

/* member.c: the role */
void member_wake(struct member *member, msec_t now);
void member_advertise(struct member *member, msec_t now);
void member_claim(struct member *member, enum vrrp_reason reason, const struct ip *other,
                  msec_t now, const char *cause, ...) PRINTF_LIKE(5, 6);
/* Without a `holder`, it resigns. */
void member_yield(struct member *member, enum vrrp_reason reason, const struct ip *holder,
                  msec_t now, const char *cause, ...) PRINTF_LIKE(5, 6);

/* roster.c: the table of peers, and their comings and goings */
struct peer *roster_find(struct member *member, const struct ip *address);
/* Finds or adds; NULL if the table is full of peers that matter more. */
struct peer *roster_admit(struct member *member, const struct ip *address, msec_t now);
void roster_configure(struct member *member, msec_t now);
void roster_note_alive(struct member *member, struct peer *peer, msec_t now);
void roster_disconnect(struct member *member, struct peer *peer, enum contact contact, msec_t now);
/* Greets a peer that is out of touch, and probes it unless that was done within `spacing`. */
void roster_knock(struct member *member, struct peer *peer, msec_t spacing, msec_t now);
/*
 * A node that was cut off may be back without knowing it, and would take the clients from the real
 * holder. So it calls the peers that it has lost before it claims or announces. An answer holds it
 * back until their heartbeats have had time to arrive.
 */
void roster_call_lost(struct member *member, msec_t spacing, msec_t now);
/* Whether every other peer fell silent together with this one. */
bool roster_seems_cut_off(const struct member *member, const struct peer *lost);
uint8_t roster_witnesses(const struct member *member, msec_t now);
msec_t roster_run(struct member *member, msec_t now);

/* heartbeat.c: the channel's messages */
struct heartbeat heartbeat_compose(const struct member *member, msec_t now);
void heartbeat_send_all(struct member *member, msec_t now);
msec_t heartbeat_run(struct member *member, msec_t now);

/* succession.c: a backup's decisions */
bool succession_preempts(const struct member *member, const struct peer *holder, msec_t now);
/* The best present backup that has all of `flags`, or NULL. */
const struct peer *succession_best_peer(const struct member *member, unsigned flags, msec_t now);
bool succession_is_candidate(const struct peer *peer, msec_t now);
void succession_on_master(struct member *member, struct peer *peer, uint8_t priority,
                          msec_t interval, msec_t now);
void succession_on_loss(struct member *member, const struct peer *peer, enum vrrp_reason reason,
                        msec_t now);
msec_t succession_run(struct member *member, msec_t now);

/* contest.c: two masters */
void contest_on_rival(struct member *member, struct peer *peer, msec_t now);
void contest_on_resignation(struct member *member, struct peer *peer, msec_t now);
bool contest_is_open(const struct member *member);
/* Such a rival serves nobody, so each of its announcements is undone at once. */
bool contest_rival_is_deaf(const struct member *member, msec_t now);
msec_t contest_run(struct member *member, msec_t now);

/* handover.c: planned moves. The first two return whether they changed the role. */
bool handover_on_master(struct member *member, const struct peer *peer, msec_t now);
bool handover_on_offer(struct member *member, const struct peer *peer, msec_t now);
void handover_end(struct member *member, const char *failure, msec_t now);
msec_t handover_run(struct member *member, msec_t now);

/* announcer.c: when to tell the neighbours */
void announcer_start(struct member *member, bool urgent, msec_t now);
void announcer_hold(struct member *member, msec_t now);
void announcer_on_claimant(struct member *member, msec_t now);
msec_t announcer_run(struct member *member, msec_t now);
