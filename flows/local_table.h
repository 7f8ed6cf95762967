/*
 * This node's own flows, in numbered slots that are ordered by their last change, and how far each
 * peer has been told of them.
 *
 * Each change has a version, which only grows. What a peer lacks is therefore always a tail of
 * that order, however much it has missed: one mechanism gives increments, repairs and first
 * copies, and it needs no log.
 */
#pragma once

#include "base/clock.h"
#include "flows/interface.h"
#include "flows/wire.h"

struct local_slot {
    uint64_t arrival;      /* see struct forward_map */
    uint64_t version;      /* 0 while it is not in the order */
    uint32_t older, newer; /* its neighbours there */
    uint32_t next_changed;
    uint8_t state;
    bool changed;
    bool known_free; /* peers have been told nothing else */
};

struct subscriber {
    struct ip address;
    uint32_t unsent;   /* a slot that changed after `sent`, or NO_INDEX if none is known */
    uint64_t sent;     /* the version up to which it has been sent everything */
    msec_t next_burst; /* changes wait until then */
    msec_t next_probe; /* a message goes out then, changes or not */
};

struct local_table {
    uint64_t stream, version;
    struct next_hops next_hops; /* this node's */
    uint32_t open_count;
    struct port_count ports[1 + MAX_EXTRA_PORTS];
    uint32_t end;     /* no slot from here on has been in a change */
    uint32_t newest;  /* the end of the order */
    uint32_t changed; /* the first of the slots that changed in this batch */
    struct subscriber subscribers[MAX_PEERS];
    size_t subscriber_count;
    struct flow_set set;
    struct local_slot slots[MAX_FLOWS]; /* indexed like the set */
};

/* In zeroed memory. Changes get versions above `version`. */
void local_table_init(struct local_table *table, uint64_t stream, uint64_t version, uint64_t seed);

/*
 * Openings are counted, since threads may report a tuple's reuse before its close. Returns the
 * flow's index, or NO_INDEX if the table is full.
 */
uint32_t local_table_open(struct local_table *table, const struct flow *flow);
void local_table_close(struct local_table *table, const struct flow *flow);
/* The flow stays as FLOW_LOST until it is swept, closed or not. */
void local_table_lose(struct local_table *table, uint32_t index);
/* Frees a lost or restored flow that has no connection; a lost one that has is open again. */
void local_table_sweep(struct local_table *table, uint32_t index);

void local_table_set_peers(struct local_table *table, const struct ip *peers, size_t count);
bool local_table_has_peer(const struct local_table *table, const struct ip *peer);
/* Takes a peer's RESEND. */
void local_table_rewind(struct local_table *table, const struct ip *peer,
                        const struct flow_header *request);
/*
 * Ends the batch, in which a flow that came and went leaves no trace, and sends each peer a burst
 * if one is due. Returns the next deadline.
 */
msec_t local_table_publish(struct local_table *table, const struct flows_callbacks *callbacks,
                           const struct instance_settings *instance, msec_t now);

json_t *local_table_save(const struct local_table *table);
/* Into an empty table. Each flow keeps its slot, and lasts if it is opened again before a sweep. */
int local_table_restore(struct local_table *table, const json_t *saved);
