#include "paths/table.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    REPORT_REPEATS = 4,   /* of one that has changed, a tick or two apart */
    REPORT_INTERVALS = 2, /* between unchanged ones */
    HOLD_REPORTS = 10,
    REPORT_MARGIN = 700,
    REPORT_COST = 2, /* in checks: it shares the receiver's buffer with heartbeats */
    SUSPECT_MISSES = 2,
    RECHECK_SPACING = SECONDS(1),
    /* A change that all nodes share is seen up to an interval apart, and then is reported. */
    SETTLING_TIME = PATH_INTERVAL + REPORT_MARGIN,
    PROBES_PER_INTERVAL = 5,
    PROBE_INTERVALS = 2, /* for which a probe counts */
    MAX_RELAPSES = 2,
    RELAPSE_DELAY = MINUTES(10),
};

#define for_each_path_peer(peer, table)                                                            \
    for (struct path_peer *const *peer##_slot = (table)->peers, *(peer);                           \
         peer##_slot < (table)->peers + (table)->peer_count && ((peer) = *peer##_slot);            \
         peer##_slot++)

#define for_each_check(check, peer)                                                                \
    for (__typeof__ (&(peer)->checks[0])(check) = (peer)->checks;                                  \
         (check) < (peer)->checks + (peer)->report.target.count; (check)++)

/* Peers */

void path_table_clear(struct path_table *table)
{
    for_each_path_peer (peer, table)
        free(peer);
    table->peer_count = 0;
}

void path_table_free(struct path_table *table)
{
    if (table)
        path_table_clear(table);
    free(table);
}

struct path_peer *path_table_find(const struct path_table *table, const struct ip *address)
{
    for_each_path_peer (peer, table)
        if (ip_equal(&peer->address, address))
            return peer;
    return NULL;
}

struct path_peer *path_table_list(struct path_table *table, const struct ip *address,
                                  uint64_t session)
{
    struct path_peer *peer = path_table_find(table, address);
    if (!peer && table->peer_count < MAX_PEERS && (peer = calloc(1, sizeof(*peer))))
        table->peers[table->peer_count++] = peer;
    if (!peer)
        return NULL;
    if (peer->session != session)
        *peer = (struct path_peer){*address, session};
    peer->listed = true;
    return peer;
}

static void forget_stale(struct path_table *table, msec_t now)
{
    size_t kept = 0;
    for_each_path_peer (peer, table) {
        if (!peer->listed) {
            free(peer);
            continue;
        }
        peer->listed = false;
        table->peers[kept++] = peer;
        if (peer->heard_at && now - peer->heard_at > peer->report.hold_time) {
            peer->report = (struct path_report){0};
            peer->heard_at = 0;
        }
    }
    table->peer_count = kept;
}

static struct path_check *find_check(struct path_peer *peer, const struct endpoint *endpoint)
{
    for_each_check (check, peer)
        if (endpoint_equal(&check->endpoint, endpoint))
            return check;
    return NULL;
}

void path_peer_on_report(struct path_peer *peer, const struct path_report *report, msec_t now)
{
    const struct path_target *target = &report->target;
    if (peer->heard_at && report->made_at < peer->report.made_at)
        return;

    struct path_check checks[PATH_MAX_ENDPOINTS];
    for (size_t i = 0; i < target->count; i++) {
        const struct path_check *kept = find_check(peer, &target->endpoints[i]);
        checks[i] = kept ? *kept : (struct path_check){target->endpoints[i]};
    }
    memcpy(peer->checks, checks, target->count * sizeof(*checks));
    peer->report = *report;
    peer->heard_at = now;
    if (report->wants_report)
        peer->repeats = MAX(peer->repeats, 1);
}

/* Checks */

static bool can_check(const struct path_table *table, const struct path_peer *peer,
                      const struct path_check *check)
{
    const struct path_view *view = &table->view;
    return peer->on_link &&
           ip_is_set(check->endpoint.ip.family == AF_INET ? &view->ipv4 : &view->ipv6);
}

static bool is_made(const struct path_table *table, const struct path_peer *peer,
                    const struct path_check *check)
{
    return can_check(table, peer, check) && !check->unsent;
}

static bool has_failed(const struct path_check *check)
{
    return check->unanswered > PATH_FALL;
}

void path_table_recheck(struct path_table *table, const struct mac *mac, msec_t now)
{
    for_each_path_peer (peer, table)
        if (memcmp(&peer->report.target.mac, mac, sizeof(*mac)) == 0)
            peer->asked_at = now;
}

/* While a move is being decided, the checks go at full pace however many there are. */
static bool is_round_over(const struct path_table *table, msec_t began, msec_t now)
{
    bool deciding = table->uneven_since && now - table->uneven_since < SETTLING_TIME;
    msec_t interval = deciding ? PATH_INTERVAL : table->view.interval;
    return (now + table->view.phase) / interval != (began + table->view.phase) / interval;
}

static bool is_due(const struct path_table *table, const struct path_peer *peer,
                   const struct path_check *check, msec_t now)
{
    bool retry = check->unanswered > 0 && !has_failed(check) && !check->unsent && peer->present;
    return !check->sent_at || check->sent_at < peer->asked_at ||
           (retry ? now - check->sent_at >= PATH_TICK / 2
                  : is_round_over(table, check->sent_at, now));
}

/* While a peer's heartbeats are missing too, it is for the election to judge the silence. */
static int send_checks(struct path_table *table, struct path_peer *peer,
                       const struct path_actions *actions, int budget, msec_t now)
{
    for_each_check (check, peer) {
        if (budget <= 0 || !can_check(table, peer, check) || !is_due(table, peer, check, now))
            continue;
        if (check->unanswered == SUSPECT_MISSES && now - peer->asked_at >= RECHECK_SPACING)
            actions->missed(actions->context, peer);
        budget--;
        check->sent_at = now;
        check->unsent = actions->check(actions->context, peer, &check->endpoint) < 0;
        table->checks_sent += !check->unsent;
        if (!check->unsent && peer->present && !has_failed(check)) {
            check->unanswered++;
            check->failed_at = now;
        }
    }
    return budget;
}

void path_table_on_answer(struct path_table *table, const struct ip *address,
                          const struct endpoint *endpoint, bool accepted, msec_t sent_at)
{
    struct path_peer *peer = path_table_find(table, address);
    struct path_check *check = peer ? find_check(peer, endpoint) : NULL;
    if (!check)
        return;
    check->refused = !accepted;
    if (!accepted)
        return;
    check->passed_at = MAX(check->passed_at, sent_at);
    check->unanswered = 0;
    table->checks_passed++;
}

/* What this node's own checks say of a peer. */
static struct path_result result_of(const struct path_table *table, const struct path_peer *peer)
{
    struct path_result result = {REACH_FULL};
    if (peer->report.target.count == 0 || !is_made(table, peer, peer->checks))
        return (struct path_result){REACH_UNTESTED};

    /* A node's own address only stands in for the VIP, so the VIP's answer outweighs it. */
    const struct path_check *first = peer->checks, *vip = first + 1;
    bool has_vip = peer->report.target.holder_only && peer->report.target.count > 1 &&
                   is_made(table, peer, vip);
    if (has_failed(first) && (!has_vip || has_failed(vip)))
        return (struct path_result){REACH_NONE, first->endpoint, first->refused};
    for_each_check (check, peer) {
        if (!is_made(table, peer, check))
            continue;
        if (has_failed(check) && check != first && result.reach == REACH_FULL)
            result = (struct path_result){REACH_PARTIAL, check->endpoint, check->refused};
        else if (!has_failed(check) && !check->passed_at)
            return (struct path_result){REACH_PENDING};
    }
    result.vip_only = has_failed(first);
    return result;
}

/* Backups have no VIP to be checked at, so a pass there alone is no better than their failure. */
static enum reach rank_of(const struct path_result *result)
{
    return result->vip_only ? REACH_NONE : result->reach;
}

static struct path_result result_to_report(const struct path_table *table,
                                           const struct path_peer *peer)
{
    struct path_result result = result_of(table, peer);
    if (!reach_is_failure(result.reach))
        return result;
    enum reach best = REACH_UNTESTED;
    for_each_path_peer (other, table) {
        const struct path_result found = result_of(table, other);
        if (other != peer)
            best = MAX(best, rank_of(&found));
    }
    result.unconfirmed = reach_is_failure(best) && best <= result.reach;
    return result;
}

/* Probes */

static bool both_spread(const struct path_table *table, const struct path_peer *peer)
{
    return table->view.target.spreads && peer->report.target.spreads;
}

static msec_t probe_lifetime(const struct path_table *table)
{
    return PROBE_INTERVALS * table->view.interval;
}

static int send_probe(const struct path_table *table, struct path_peer *peer,
                      const struct path_actions *actions, int budget, msec_t now)
{
    if (!both_spread(table, peer) || !peer->on_link) {
        peer->probes_due = 0;
        return budget;
    }
    msec_t spacing = table->view.interval / PROBES_PER_INTERVAL - PATH_TICK / 2;
    if (budget <= 0 || now - peer->probe_sent_at < spacing)
        return budget;
    peer->probe_sent_at = now;
    /* A peer that was upgraded has heard none yet. */
    if (peer->report.hears_probes)
        peer->probes_due = now + table->view.interval;
    else if (!peer->probes_due)
        peer->probes_due = now + probe_lifetime(table) + REPORT_MARGIN;
    actions->probe(actions->context, peer);
    return budget - 1;
}

void path_table_on_probe(struct path_table *table, const struct mac *sender, msec_t now)
{
    for_each_path_peer (peer, table)
        if (memcmp(&peer->report.target.mac, sender, sizeof(*sender)) == 0)
            peer->probe_heard_at = now;
}

enum steering_path path_table_steering(const struct path_table *table, const struct path_peer *peer,
                                       msec_t now)
{
    if (!peer->heard_at)
        return STEERING_PENDING;
    if (!both_spread(table, peer) || peer->report.target.count == 0)
        return STEERING_UNWANTED;

    enum reach reach = result_of(table, peer).reach;
    if (reach == REACH_UNTESTED)
        return STEERING_UNTESTABLE;
    if (reach_is_failure(reach))
        return STEERING_CHECKS_FAIL;
    if (!peer->report.hears_probes && peer->probes_due && now >= peer->probes_due)
        return STEERING_PROBES_LOST;
    return reach == REACH_FULL && peer->report.hears_probes ? STEERING_WORKS : STEERING_PENDING;
}

/* Verdicts */

/* Within which every peer has checked again, and has reported. */
static msec_t round_time(const struct path_table *table)
{
    return table->view.interval + REPORT_MARGIN;
}

static enum reach best_of_peers(const struct path_table *table, const struct path_peer *except)
{
    enum reach best = REACH_UNTESTED;
    for_each_path_peer (peer, table)
        if (peer != except)
            best = MAX(best, rank_of(&peer->report.sender));
    return best;
}

enum reach path_table_best(const struct path_table *table, const struct path_peer *except)
{
    return MAX(rank_of(&table->verdict), best_of_peers(table, except));
}

bool path_table_doubts(const struct path_table *table, const struct path_peer *peer)
{
    enum reach verdict = peer->report.sender.reach;
    if (verdict == REACH_FULL)
        return false;
    return verdict == REACH_PENDING || table->verdict.reach == REACH_PENDING ||
           result_of(table, peer).reach == REACH_PENDING ||
           (reach_is_failure(verdict) && verdict < path_table_best(table, NULL));
}

static bool outweighs(const struct path_result *a, const struct path_result *b)
{
    return a->reach == b->reach ? b->unconfirmed : a->reach > b->reach;
}

static struct path_result judge_self(const struct path_table *table, msec_t now)
{
    const struct path_view *view = &table->view;
    struct path_result verdict = {REACH_UNTESTED};
    for_each_path_peer (peer, table)
        if (view->target.count > 0 && outweighs(&peer->report.receiver, &verdict))
            verdict = peer->report.receiver;
    if (verdict.reach == REACH_UNTESTED && table->asking_since &&
        now - table->asking_since < round_time(table))
        return (struct path_result){REACH_PENDING};
    if (!reach_is_failure(verdict.reach))
        return verdict;

    /* If its checkers fail as well at a node that is reachable, the fault is on their side. */
    bool may_fail = verdict.refused ? view->may_refuse && !table->was_reached : view->may_drop;
    if (best_of_peers(table, NULL) > verdict.reach ? verdict.unconfirmed : may_fail)
        return (struct path_result){REACH_UNTESTED};
    for (size_t i = 0; i < view->target.count; i++) {
        if (endpoint_equal(&view->target.endpoints[i], &verdict.endpoint)) {
            verdict.local_port = view->local_ports[i];
            return verdict;
        }
    }
    return (struct path_result){REACH_PENDING}; /* it is of an endpoint that this node had */
}

static void count_relapses(struct path_table *table, msec_t now)
{
    bool fails = reach_is_failure(table->verdict.reach);
    msec_t detection = round_time(table) + (msec_t)PATH_FALL * PATH_TICK;
    if (table->yields && table->view.holds_vip) {
        table->yielded_at = now;
    } else if (table->yielded_at && !fails) {
        table->relapses += now - table->yielded_at < round_time(table);
        table->yielded_at = 0;
    }

    if (fails || !table->view.holds_vip)
        table->serving_since = 0;
    else if (!table->serving_since)
        table->serving_since = now;
    else if (now - table->serving_since > 2 * detection)
        table->relapses = 0;
}

static bool is_uneven(const struct path_table *table)
{
    enum reach best = path_table_best(table, NULL);
    for_each_path_peer (peer, table)
        if (reach_is_failure(peer->report.sender.reach) && peer->report.sender.reach < best)
            return true;
    return reach_is_failure(table->verdict.reach) && table->verdict.reach < best;
}

/* Whether a peer's better verdict has outlasted new checks, for it may be a long round old. */
static bool is_peer_still_better(const struct path_table *table, msec_t now)
{
    if (now - table->worse_since >= SETTLING_TIME + PATH_FALL * PATH_TICK)
        return true; /* the other nodes' new checks would have failed by now */
    for_each_path_peer (peer, table) {
        const struct path_result found = result_of(table, peer);
        bool better = MIN(rank_of(&found), rank_of(&peer->report.sender)) > table->verdict.reach;
        for_each_check (check, peer)
            if (is_made(table, peer, check) && !has_failed(check))
                better &= check->passed_at >= table->worse_since;
        if (better)
            return true;
    }
    return false;
}

static void judge(struct path_table *table, msec_t now)
{
    if (table->view.target.count == 0 || table->peer_count == 0)
        table->asking_since = 0;
    else if (!table->asking_since)
        table->asking_since = now;
    table->verdict = judge_self(table, now);
    enum reach reach = table->verdict.reach;
    table->was_reached |= reach >= REACH_PARTIAL;
    if (!is_uneven(table))
        table->uneven_since = 0;
    else if (!table->uneven_since)
        table->uneven_since = now;

    /* What only the holder has cannot be compared, so no move is known to mend it. */
    bool mendable =
        reach == REACH_NONE || (reach == REACH_PARTIAL && !table->view.target.holder_only);
    if (!mendable || best_of_peers(table, NULL) <= reach)
        table->worse_since = 0;
    else if (!table->worse_since)
        table->worse_since = now;

    bool damped = table->view.holds_vip && table->relapses >= MAX_RELAPSES;
    table->yields = table->worse_since &&
                    now - table->worse_since >= (damped ? RELAPSE_DELAY : SETTLING_TIME) &&
                    (table->yields || is_peer_still_better(table, now));
    count_relapses(table, now);
}

int path_table_confirm(struct path_table *table, const struct ip *address, msec_t since, msec_t now,
                       struct path_result *failure)
{
    struct path_peer *peer = path_table_find(table, address);
    if (!peer)
        return 0;
    peer->asked_at = MAX(peer->asked_at, since);
    msec_t failed_at = 0;
    for_each_check (check, peer) {
        if (!is_made(table, peer, check))
            continue;
        if (has_failed(check))
            failed_at = MAX(failed_at, check->failed_at);
        else if (check->passed_at < since)
            return -EINPROGRESS;
    }

    enum reach best = path_table_best(table, peer), found = result_of(table, peer).reach;
    *failure = peer->report.sender;
    if (best < REACH_PARTIAL || found >= best)
        return 0;
    if (reach_is_failure(failure->reach) && failure->reach < best)
        return -EHOSTUNREACH;
    /* Either the other peers have yet to notice, or the fault is on this node's side. */
    return failed_at && now - failed_at < round_time(table) ? -EINPROGRESS : 0;
}

/* Reports */

static bool send_report(const struct path_table *table, struct path_peer *peer,
                        const struct path_actions *actions, msec_t now)
{
    msec_t period = REPORT_INTERVALS * table->view.interval;
    struct path_report report = {
        .wants_report = !peer->heard_at,
        .hears_probes = peer->probe_heard_at && now - peer->probe_heard_at < probe_lifetime(table),
        .sender = table->verdict,
        .receiver =
            peer->heard_at ? result_to_report(table, peer) : (struct path_result){REACH_PENDING},
        .target = table->view.target,
    };
    uint8_t bytes[PATH_REPORT_MAX_SIZE];
    size_t size = path_report_encode(bytes, &report);
    uint64_t hash = text_hash(1, (const char *)bytes, size);
    if (hash != peer->told)
        peer->repeats = REPORT_REPEATS;
    else if (now - peer->told_at < (peer->repeats ? PATH_TICK : period))
        return false;

    peer->told = hash;
    peer->told_at = now;
    peer->repeats -= peer->repeats > 0;
    report.made_at = now;
    report.hold_time = HOLD_REPORTS * period;
    actions->report(actions->context, peer, bytes, path_report_encode(bytes, &report));
    return true;
}

int path_table_run(struct path_table *table, const struct path_actions *actions, int budget,
                   msec_t now)
{
    forget_stale(table, now);
    judge(table, now);
    for_each_path_peer (peer, table)
        if (budget > 0)
            budget -= REPORT_COST * send_report(table, peer, actions, now);
    for_each_path_peer (peer, table)
        budget = send_checks(table, peer, actions, budget, now);
    for_each_path_peer (peer, table)
        budget = send_probe(table, peer, actions, budget, now);
    return budget;
}
