/*
 * What operators have asked of the whole cluster: drains, and nodes in maintenance. Pure.
 *
 * Every node has a copy, and copies merge in any order to the same table: for each key the entry
 * with the highest version wins. A write takes a version above all in the writer's copy, so no
 * clock is read. An entry that is turned off stays, to overrule the copy of a node that was away.
 */
#pragma once

#include "vip/node.h"

enum { MAX_ENTRIES = 128 };

/* Between equal versions the lower wins, which keeps a server in service. */
enum entry_state {
    ENTRY_OFF,
    ENTRY_REQUESTED, /* the node has yet to decide whether the others can do without it */
    ENTRY_ON,
};

/* Its key is `node.address` and `port`. */
struct cluster_entry {
    struct node_id node; /* for a drain, the backend's address, and its host's others if known */
    uint16_t port;       /* of the drained backend; 0 for a node's maintenance */
    enum entry_state state;
    uint64_t version;
    struct ip origin; /* the node that wrote it */
};

struct cluster_table {
    struct cluster_entry entries[MAX_ENTRIES];
    size_t count;
};

#define for_each_entry(entry, table)                                                               \
    for (const struct cluster_entry *(entry) = (table)->entries;                                   \
         (entry) != (table)->entries + (table)->count; (entry)++)

const struct cluster_entry *cluster_table_find(const struct cluster_table *table,
                                               const struct ip *address, uint16_t port);
/* Whether the table has changed. When it is full, the oldest entry that is off makes room. */
bool cluster_table_merge(struct cluster_table *table, const struct cluster_entry *entry);
/* Gives the entry its version. -ENOSPC if the table is full of entries in force. */
int cluster_table_write(struct cluster_table *table, struct cluster_entry entry);
uint64_t cluster_table_version(const struct cluster_table *table);
/* The same for equal tables, whatever their order. */
uint64_t cluster_table_digest(const struct cluster_table *table);
/* The furthest state that any entry gives to that node's maintenance. */
enum entry_state cluster_table_maintenance(const struct cluster_table *table,
                                           const struct node_id *node);

static inline bool entry_is_maintenance(const struct cluster_entry *entry)
{
    return entry->port == 0;
}

/* Of all of its fields. Nodes compare these, so it must never change. */
uint64_t entry_hash(const struct cluster_entry *entry);
/* As in a message, which wire.h completes. */
enum { ENTRY_MAX_SIZE = 12 + 17 * (2 + PEER_MAX_HOST_ADDRESSES) + NODE_TEXT_SIZE };
void entry_encode(struct writer *writer, const struct cluster_entry *entry);
bool entry_decode(struct reader *reader, struct cluster_entry *entry);
