/*
 * The open connections to a VIP that end on this host, as conntrack's events and dumps show them.
 * It is pure. One is open from its SYN until TIME_WAIT, CLOSE or the end of its entry or socket,
 * and is reported once each way, however often and by whichever means it is seen.
 */
#pragma once

#include "base/clock.h"
#include "base/conntrack.h"
#include "base/sock_diag.h"
#include "conntrack/scope.h"
#include "flows/set.h"

#include <jansson.h>

struct conntrack_slot {
    struct conntrack_entry entry;
    msec_t since;
    uint32_t dump; /* the last that had it, or that began before it */
    bool dumped;   /* no event told of it, and so none may tell of its end */
};

struct conntrack_table {
    void *context;
    void (*changed)(void *context, const struct conntrack_entry *entry, bool open);
    /* Whether a socket of this host has that connection. */
    enum sock_presence (*find_socket)(const struct flow *flow);
    const struct conntrack_scope *scope;

    /* The rest starts as zeros: see sparse_new. */
    uint32_t dump;
    uint32_t dumped_count;
    struct flow_set set;
    struct conntrack_slot slots[MAX_FLOWS]; /* indexed like the set */
};

/* Its socket has the VIP as its address, so it cannot outlast the VIP here. */
bool conntrack_is_bound(const struct conntrack_entry *entry);

void conntrack_table_take_event(struct conntrack_table *table, const struct conntrack_entry *entry,
                                msec_t now);
/* Gives the ports to dump and to listen for: the scope's, and those that are still in use. */
struct conntrack_ports conntrack_table_begin_dump(struct conntrack_table *table);
void conntrack_table_take_dumped(struct conntrack_table *table, const struct conntrack_entry *entry,
                                 msec_t now);
/* After a dump that was complete: closes what it did not have. */
void conntrack_table_end_dump(struct conntrack_table *table);

/* NULL if it is not open. */
const struct conntrack_entry *conntrack_table_find(const struct conntrack_table *table,
                                                   const struct flow *flow);
void conntrack_table_close(struct conntrack_table *table, const struct flow *flow);
/* Visits and closes those whose VIP is no longer in the scope. */
void conntrack_table_drop_removed_vips(struct conntrack_table *table, conntrack_visit_fn visit);
/* Adds {"client", "service", "backend", "ageMs"} for each, as json_list_add does. */
void conntrack_table_describe(const struct conntrack_table *table, json_t **list, msec_t now);
