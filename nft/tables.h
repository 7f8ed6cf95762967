/* The tables: which are wanted, and the transaction that brings one up to date. */
#pragma once

#include "nft/forwards.h"
#include "nft/ruleset.h"
#include "nft/steering.h"

#include <jansson.h>

enum { REDIRECT, HANDOVER_IPV4, HANDOVER_IPV6, TABLE_COUNT };
extern const uint8_t TABLE_FAMILIES[TABLE_COUNT]; /* NFPROTO_* */

struct nft_table {
    uint8_t family;
    enum { UNKNOWN, ABSENT, PRESENT } state;
    bool stale;   /* the plan has changed since it was filled */
    bool loading; /* it was filled for an incomplete map of flows */
    struct forwards forwards;
    unsigned failures; /* in a row */

    /* Steering has transactions of its own, so that forwarding works where that does not. */
    bool steers;         /* it has the frame for that */
    bool steering_stale; /* the steering has changed since it was written */
    struct steering_state steering;
    unsigned steering_failures;
    msec_t unsure_until; /* it was replaced, and so has forgotten the recent flows */
};

bool table_is_wanted(const struct nft_table *table, const struct nft_plan *plan);
bool table_is_current(const struct nft_table *table, const struct nft_plan *plan);
/* Begins the batch, and leaves `table` as it will be once that is committed. */
void table_build(struct nft_table *table, const struct nft_plan *plan, bool owned,
                 struct batch *batch);

/* Does nothing unless the table's steering is stale. */
int table_steer(struct nft_table *table, const struct nft_steering *steering,
                struct mnl_socket *socket);

/* Has the kernel check a table and load the modules that it needs, and changes nothing. */
int table_dry_run(uint8_t family, struct mnl_socket *socket);
/* Deletes them all, and returns how many there were. `deleted` is NULL, or a list for their names.
 */
int tables_delete(struct mnl_socket *socket, json_t **deleted);
