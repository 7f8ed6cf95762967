/*
 * Whether clients would reach each node of one instance. It is pure.
 *
 * Each node checks the endpoints that its peers ask for, and tells each what it found. A node's
 * verdict is the best of what it is told, so a peer that reaches nobody condemns nobody whom
 * another reaches. It passes the verdict on, and so all nodes say the same of it.
 *
 * With spread, two more kinds of packet cross the LAN, which a switch may take for forgeries. A
 * backup's reply has the VIP as its source, as the answer to a check has. A steered packet has a
 * client's, so each node also sends each peer probes from an address that is not its own.
 *
 * Invariants:
 *
 * - Failure is counted in checks and not in time, so a stall of this node is nobody's failure.
 * - A node yields only to one with a better verdict, so some node always counts as able to serve.
 * - A fault that follows the VIP from node to node does not keep it moving.
 * - A node that sends no reports is untested, and never unreachable.
 */
#pragma once

#include "paths/report.h"

enum {
    PATH_TICK = 50,      /* ms between runs, and so between the retries of a check */
    PATH_INTERVAL = 500, /* ms between the checks of an endpoint, unless there are many */
    /* Unanswered in a row. Losing 30% of frames each way does that once in 600 million. */
    PATH_FALL = 30,
};

/* Whether this node could steer clients to a peer. */
enum steering_path {
    STEERING_UNWANTED, /* one of the two does not spread, or the peer asks for no checks */
    STEERING_UNTESTABLE,
    STEERING_PENDING,
    STEERING_PROBES_LOST,
    STEERING_CHECKS_FAIL,
    STEERING_WORKS,
};

/* This node, as of the present run. */
struct path_view {
    struct path_target target;
    uint16_t local_ports[PATH_MAX_ENDPOINTS];
    struct ip ipv4, ipv6; /* the sources of its checks, or unset */
    msec_t interval;      /* between the checks of an endpoint */
    msec_t phase;         /* of those checks, so that the instances take turns */
    bool holds_vip;
    /* Such a failure may be normal here, so it counts only beside a node that does better. */
    bool may_drop;
    bool may_refuse; /* until it has once been reached */
};

struct path_check {
    struct endpoint endpoint;
    msec_t sent_at, failed_at;
    msec_t passed_at; /* when the last that passed was sent, or 0 */
    unsigned unanswered;
    bool refused, unsent;
};

struct path_peer {
    struct ip address;
    uint64_t session;
    bool listed; /* since the last run */
    bool present, on_link;

    struct path_report report; /* its last, or zeros */
    msec_t heard_at;           /* or 0 */
    struct path_check checks[PATH_MAX_ENDPOINTS];
    msec_t asked_at; /* older checks are to be repeated */

    msec_t probe_sent_at, probe_heard_at; /* or 0 */
    msec_t probes_due; /* by when it should report that it hears them; 0 before the first */

    uint64_t told; /* a hash of what was last reported to it */
    unsigned repeats;
    msec_t told_at;
};

struct path_actions {
    void *context;
    int (*check)(void *context, const struct path_peer *peer, const struct endpoint *endpoint);
    void (*report)(void *context, const struct path_peer *peer, const void *payload, size_t size);
    /* That peer has stopped answering, which may be so for other instances too. */
    void (*missed)(void *context, const struct path_peer *peer);
    void (*probe)(void *context, const struct path_peer *peer);
};

/* A zeroed one is empty. */
struct path_table {
    struct path_view view;
    struct path_peer *peers[MAX_PEERS];
    size_t peer_count;

    struct path_result verdict; /* on this node */
    msec_t asking_since;        /* to be checked, with a peer to ask; or 0 */
    bool was_reached;
    msec_t uneven_since;  /* some node fails where another does better; or 0 */
    msec_t worse_since;   /* than some peer, or 0 */
    bool yields;          /* it has been for long enough, and is not to hold the VIPs */
    msec_t yielded_at;    /* when it last did so as the holder, or 0 */
    msec_t serving_since; /* as a holder that is reached, or 0 */
    unsigned relapses;    /* failures in a row that ended as soon as the VIPs had left */
    uint64_t checks_sent, checks_passed;
};

void path_table_clear(struct path_table *table);
void path_table_free(struct path_table *table);
/* NULL if there is none. */
struct path_peer *path_table_find(const struct path_table *table, const struct ip *address);
/* Before each run, for each peer with a session; the rest are forgotten. NULL without room. */
struct path_peer *path_table_list(struct path_table *table, const struct ip *address,
                                  uint64_t session);
/* Every PATH_TICK, after the view is set. Returns what is left of `budget`, in checks. */
int path_table_run(struct path_table *table, const struct path_actions *actions, int budget,
                   msec_t now);

void path_peer_on_report(struct path_peer *peer, const struct path_report *report, msec_t now);
void path_table_on_answer(struct path_table *table, const struct ip *address,
                          const struct endpoint *endpoint, bool accepted, msec_t sent_at);

void path_table_on_probe(struct path_table *table, const struct mac *sender, msec_t now);
enum steering_path path_table_steering(const struct path_table *table, const struct path_peer *peer,
                                       msec_t now);

/* Brings a peer's checks forward. It goes by MAC, since its address differs between subnets. */
void path_table_recheck(struct path_table *table, const struct mac *mac, msec_t now);

/* The best verdict on any node but `except`, which may be NULL. */
enum reach path_table_best(const struct path_table *table, const struct path_peer *except);
/* Whether that peer is less reachable than another node, or may be about to prove so. */
bool path_table_doubts(const struct path_table *table, const struct path_peer *peer);
/*
 * Whether the VIPs may go to that peer, by checks made from `since` on, which it asks for.
 * -EINPROGRESS until that is known; -EHOSTUNREACH, with the failure, if another node does better.
 */
int path_table_confirm(struct path_table *table, const struct ip *address, msec_t since, msec_t now,
                       struct path_result *failure);
