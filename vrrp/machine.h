/*
 * The state machine of RFC 3768 and RFC 9568, section 6, and nothing more. It is pure: each call
 * takes the time and returns what to do, and `deadline` says when to call machine_on_timer.
 */
#pragma once

#include "base/settings.h"

/* These values are also those of the peer protocol. Fault is the RFC's Initialize. */
enum role { ROLE_FAULT, ROLE_BACKUP, ROLE_MASTER };

enum machine_action {
    MACHINE_NOTHING,
    MACHINE_ADVERTISE,
    MACHINE_CLAIM,  /* now master: add the addresses, announce them and advertise */
    MACHINE_FOLLOW, /* the sender is the master; if this node was, drop the addresses */
    MACHINE_DEFEND, /* the sender is a lesser master: advertise and announce */
};

struct machine {
    uint8_t version, priority;
    bool preempt;
    msec_t interval;
    struct ip address;

    enum role role;
    msec_t master_interval;
    msec_t deadline; /* of the master-down timer or the advert timer, by role */
};

const char *role_name(enum role role);

void machine_configure(struct machine *machine, const struct instance_settings *settings,
                       msec_t now);
void machine_start(struct machine *machine, const struct ip *address, msec_t now);
void machine_stop(struct machine *machine);

enum machine_action machine_on_advert(struct machine *machine, const struct ip *source,
                                      uint8_t priority, msec_t interval, msec_t now);
enum machine_action machine_on_timer(struct machine *machine, msec_t now);

/* The two transitions, for a caller that knows more than the adverts tell. */
void machine_claim(struct machine *machine, msec_t now);
void machine_follow(struct machine *machine, msec_t now);

msec_t machine_down_interval(const struct machine *machine);
/* Whether the RFC prefers that master to this one. */
bool machine_is_outranked(const struct machine *machine, const struct ip *source, uint8_t priority);
