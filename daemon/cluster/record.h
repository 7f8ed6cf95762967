/* The table and this node's maintenance, for the state directory and for an upgrade. Pure. */
#pragma once

#include "daemon/cluster/table.h"

#include <jansson.h>

/* NULL without memory. */
json_t *cluster_record_to_json(const struct cluster_table *table, bool maintenance);
/* A failure changes nothing; -EPROTONOSUPPORT if a later release wrote it. */
int cluster_record_parse(struct cluster_table *table, bool *maintenance, const json_t *record,
                         struct error *error);
