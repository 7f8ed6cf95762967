/*
 * When a backup takes over. Every node ranks the backups by the same heartbeats, and each waits one
 * step for every backup ahead of it. So the VIP moves once, and still moves if the first fails too.
 */
#include "vrrp/member_parts.h"

enum { RANK_STEP = 150 };

struct candidate {
    bool can_serve;
    uint8_t priority;
    const struct ip *address;
};

static bool is_ahead(struct candidate a, struct candidate b)
{
    if (a.can_serve != b.can_serve)
        return a.can_serve;
    if (a.priority != b.priority)
        return a.priority > b.priority;
    return ip_compare(a.address, b.address) > 0;
}

static struct candidate peer_candidate(const struct peer *peer)
{
    return (struct candidate){peer_has_flag(peer, FLAG_CAN_SERVE), peer->report.priority,
                              &peer->address};
}

bool succession_is_candidate(const struct peer *peer, msec_t now)
{
    return peer_is_present(peer, now) && peer->report.role == ROLE_BACKUP &&
           !peer_has_flag(peer, FLAG_RETIRED) && !peer_has_flag(peer, FLAG_UNHEARD);
}

const struct peer *succession_best_peer(const struct member *member, unsigned flags, msec_t now)
{
    const struct peer *best = NULL;

    for_each_peer (peer, member)
        if (succession_is_candidate(peer, now) && (peer->report.flags & flags) == flags &&
            (!best || is_ahead(peer_candidate(peer), peer_candidate(best))))
            best = peer;
    return best;
}

/* The daemon that has just lost the VIPs, by a restart for one, is not waited for. */
static unsigned rank(const struct member *member, msec_t now)
{
    struct candidate self = {member->can_serve, member->machine.priority, &member->link.source};
    unsigned ahead = 0;

    for_each_peer (peer, member)
        ahead += succession_is_candidate(peer, now) && is_ahead(peer_candidate(peer), self) &&
                 !(member->vacancy.open && ip_equal(&peer->address, &member->vacancy.holder));
    return ahead;
}

struct ip member_next(const struct member *member, msec_t now)
{
    const struct peer *best = succession_best_peer(member, 0, now);

    if (member->machine.role == ROLE_BACKUP && !member->retired && rank(member, now) == 0)
        return member->link.source;
    return best ? best->address : (struct ip){0};
}

/* An operator's handover binds the nodes that were running when it was made. */
static bool may_preempt(const struct member *member, const struct peer *holder, msec_t now)
{
    bool pinned = holder->contact == CONTACT_CONNECTED && peer_has_flag(holder, FLAG_PINNED) &&
                  holder->heard_at - holder->report.tenure >= member->tenure.running_since;

    return (member->settings.preempt || member->settings.priority == PRIORITY_OWNER) &&
           member->can_serve && !member->retired && !pinned &&
           (holder->contact != CONTACT_CONNECTED || peer_is_present(holder, now));
}

bool succession_preempts(const struct member *member, const struct peer *holder, msec_t now)
{
    return peer_is_present(holder, now) && holder->report.role == ROLE_MASTER &&
           holder->report.priority < member->machine.priority && may_preempt(member, holder, now);
}

/* A master on the channel is not preempted but asked to hand over, which breaks no connection. */
void succession_on_master(struct member *member, struct peer *peer, uint8_t priority,
                          msec_t interval, msec_t now)
{
    struct machine *machine = &member->machine;

    machine->preempt = peer->contact != CONTACT_CONNECTED && may_preempt(member, peer, now);
    if (machine_on_advert(machine, &peer->address, priority, interval, now) == MACHINE_FOLLOW)
        member->excused = false;
    member->holder = peer->address;
    member->vacancy.open = false;
}

bool member_misses_adverts(const struct member *member, msec_t now)
{
    const struct peer *holder = member_find_peer(member, &member->holder);

    return holder && peer_is_present(holder, now) && holder->report.role == ROLE_MASTER &&
           now - MAX(holder->advert_at, holder->master_since) >
               2 * member->machine.master_interval + DOUBT_TIME;
}

void succession_on_loss(struct member *member, const struct peer *peer, enum vrrp_reason reason,
                        msec_t now)
{
    bool resigned = reason == VRRP_RESIGNED;

    if (member->machine.role != ROLE_BACKUP)
        return;
    if (!ip_equal(&member->holder, &peer->address) && (!resigned || ip_is_set(&member->holder)))
        return;
    if (resigned) {
        machine_on_advert(&member->machine, &peer->address, PRIORITY_RESIGN, 0, now);
        member->holder = (struct ip){0};
    }
    if (!member->vacancy.open)
        member->vacancy = (struct vacancy){true, reason, peer->address, now};
}

/* Whether another node knows better: it is master, or still hears the one that this node lost. */
static bool is_contradicted(const struct member *member, msec_t now)
{
    const struct vacancy *vacancy = &member->vacancy;

    for_each_peer (peer, member) {
        if (!peer_is_present(peer, now) || ip_equal(&peer->address, &vacancy->holder))
            continue;
        if (peer->report.role == ROLE_MASTER)
            return true;
        if (vacancy->reason != VRRP_RESIGNED && peer_has_flag(peer, FLAG_HEARS_HOLDER))
            return true;
    }
    return false;
}

/* When to take over ahead of VRRP's timer. Any heartbeat can change the answer. */
static msec_t early_claim_at(struct member *member, msec_t now)
{
    struct vacancy *vacancy = &member->vacancy;
    const struct peer *lost = member_find_peer(member, &vacancy->holder);

    /* Backups that keepalived has left do not all know each other, so the RFC's skew decides. */
    if (!vacancy->open || member->detect_after == NEVER || !lost || !peer_is_cplb(lost))
        return NEVER;
    if (is_contradicted(member, now) ||
        (vacancy->reason == VRRP_HOST_DEAD && roster_seems_cut_off(member, lost))) {
        vacancy->since = NEVER;
        return NEVER;
    }
    vacancy->since = MIN(vacancy->since, now);
    return vacancy->since + rank(member, now) * RANK_STEP;
}

static void claim_vacancy(struct member *member, msec_t now)
{
    struct vacancy vacancy = member->vacancy;
    const struct peer *lost = member_find_peer(member, &vacancy.holder);
    struct address_text name = ip_format(&vacancy.holder);

    if (vacancy.reason == VRRP_HOST_DEAD && lost)
        member_claim(member, vacancy.reason, &vacancy.holder, now,
                     "%s was silent for %s and answered no probe", name.text,
                     DURATION_TEXT(now - peer_last_sign(lost)));
    else if (vacancy.reason == VRRP_RESIGNED)
        member_claim(member, vacancy.reason, &vacancy.holder, now, "%s resigned", name.text);
    else
        member_claim(member, vacancy.reason, &vacancy.holder, now, "the daemon on %s died",
                     name.text);
}

static void claim_on_timer(struct member *member, msec_t now)
{
    struct ip holder = member->holder;
    struct peer *peer = roster_find(member, &holder);
    msec_t down_interval = machine_down_interval(&member->machine);

    if (member->vacancy.open) {
        claim_vacancy(member, now);
    } else if (!peer) {
        member_claim(member, VRRP_TIMEOUT, &holder, now, "no master was heard for %s",
                     DURATION_TEXT(down_interval));
    } else if (now - peer->advert_at < down_interval) {
        member_claim(member, VRRP_PREEMPTED, &holder, now, "preempted %s, of priority %u",
                     IP_TEXT(&holder), peer->advert_priority);
    } else {
        if (!peer_is_present(peer, now))
            roster_disconnect(member, peer, CONTACT_NONE, now);
        member_claim(member, VRRP_TIMEOUT, &holder, now, "no advert from %s for %s",
                     IP_TEXT(&holder), DURATION_TEXT(down_interval));
    }
}

msec_t succession_run(struct member *member, msec_t now)
{
    if (member->machine.role != ROLE_BACKUP || member->retired)
        return NEVER;

    msec_t early = early_claim_at(member, now);
    msec_t timer = member->machine.deadline + rank(member, now) * RANK_STEP;
    bool knock = now >= timer - KNOCK_LEAD;

    if (knock && !member->knocked)
        roster_call_lost(member, 0, now);
    member->knocked = knock;
    if (now >= early)
        claim_vacancy(member, now);
    else if (now >= timer)
        claim_on_timer(member, now);
    else
        return MIN(early, knock ? timer : timer - KNOCK_LEAD);
    return NEVER;
}
