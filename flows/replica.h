/*
 * A copy of one stream of a peer's local table, and the forwarding of its flows to that peer.
 *
 * Each slot remembers the version of the message that last set it. Messages can thus be applied in
 * any order, and a lost one holds back nothing that came after it.
 *
 * An epoch is one spell of forwarding to one pair of next hops. To start or end one takes no time:
 * each slot remembers the epoch in which it is forwarded, and replica_scan brings it up to date.
 *
 * With spread, most connections that are brief end before anybody needs their forward. So a new
 * flow waits in a ring for `delay` first.
 */
#pragma once

#include "base/clock.h"
#include "base/list.h"
#include "flows/interface.h"
#include "flows/local_table.h"
#include "flows/wire.h"

enum { NO_EPOCH = 0, MAX_CLOSING = MAX_FLOWS / 4, MAX_OPENING = 8192 };

/*
 * Whoever opened a tuple last: to the client, any earlier connection with it is over, though the
 * node that has it may not know yet.
 */
struct forward_owner {
    uint64_t arrival;
    uint32_t epoch, claims;
    uint32_t tenure; /* the same epoch can have the tuple again, after another has had it */
};

/* What is forwarded for one instance. Its replicas share it. */
struct forward_map {
    const struct flows_callbacks *callbacks;
    const struct instance_settings *instance;
    const struct local_table *local;
    msec_t delay;
    uint64_t last_arrival; /* flows are numbered as this node hears of them, its own too */
    uint32_t last_epoch, last_tenure;
    uint32_t slot_count; /* of the replicas' slots that are forwarded */
    uint64_t missed;     /* flows that did not fit */
    /* Counted, since a tuple that was reused can be in two slots or two replicas for a while. */
    struct flow_set set;
    struct forward_owner owners[MAX_FLOWS]; /* indexed like the set */
};

/* The first three values are in the upgrade state. */
enum replica_state { REPLICA_LIVE, REPLICA_GONE, REPLICA_REPLACED, REPLICA_ORPHANED };

struct replica_slot {
    uint64_t version, arrival;
    struct flow flow;
    uint32_t epoch, tenure;
    uint16_t opening; /* its place in that ring, when it was last there */
    uint8_t state;
};

struct opening_flow {
    uint32_t slot;
    msec_t since;
};

struct closing_flow {
    struct flow flow;
    uint32_t epoch, tenure;
    msec_t until;
};

struct replica {
    struct list link;
    struct forward_map *map;
    struct ip peer;
    uint64_t stream;
    struct next_hops next_hops;
    enum replica_state state;
    uint64_t complete; /* the version up to which nothing is missing */
    bool caught_up;    /* and the peer had no more to send, as of its last message */
    msec_t heard_at, next_request, forget_at, orphaned_until;
    uint32_t end;   /* no slot from here on has been set */
    uint32_t count; /* of the slots that are not free */
    struct port_count ports[1 + MAX_EXTRA_PORTS];

    uint32_t epoch;     /* NO_EPOCH unless its open flows are to be forwarded */
    uint32_t unscanned; /* the slots below this may be of another epoch */
    uint32_t first_opening, opening_count, first_closing, closing_count;

    /* The sync's scan for clients to tickle. */
    uint32_t untickled; /* the slots below this are yet to be looked at */
    bool tickle_dead, tickle_live, was_forwarded;

    struct replica_slot slots[MAX_FLOWS];
    /* Rings, oldest first. */
    struct opening_flow opening[MAX_OPENING];
    struct closing_flow closing[MAX_CLOSING];
};

bool forward_map_has(const struct forward_map *map, const struct flow *flow);
/* This node serves that tuple now, whoever had it before. */
void forward_map_disown(struct forward_map *map, const struct flow *flow);

/* At the end of `list`. NULL without memory. */
struct replica *replica_new(struct list *list, struct forward_map *map, const struct ip *peer,
                            uint64_t stream, msec_t now);
/* Unlinks it too. It ends no forwarding, so unless the map goes too, scan it to the end first. */
void replica_free(struct replica *replica);

/* Takes a record of the message that goes up to `version`, and says whether it was news. */
bool replica_apply(struct replica *replica, const struct flow_record *record, uint64_t version,
                   msec_t now);

void replica_set_forwarding(struct replica *replica, bool forwarding);
void replica_set_next_hops(struct replica *replica, const struct next_hops *next_hops);
/* Starts and ends the forwards that are due. Each flow that it sees costs one of the budget. */
void replica_scan(struct replica *replica, uint32_t *budget, msec_t now);
/* When replica_scan next has something to do. */
msec_t replica_deadline(const struct replica *replica);

json_t *replica_save(const struct replica *replica);
/* It comes back as incomplete, so the peer's next message brings a whole new copy. After a
 * failure the list may hold a part of it. */
int replica_restore(struct list *list, struct forward_map *map, const json_t *saved, msec_t now);
