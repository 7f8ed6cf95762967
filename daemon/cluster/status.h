/* What `cplb status` shows of the cluster. */
#pragma once

#include "daemon/cluster/cluster.h"

/*
 * Adds "maintenance", "maintenanceNodes" and "clusterDrains", "maintenance" to each of the
 * instances' peers, and "clusterConnections" to each backend. Without a cluster it adds nothing.
 */
int cluster_describe(const struct cluster *cluster, json_t *status);
/* The node that an item of an instance's "peers" describes. */
struct node_id cluster_read_peer(const json_t *peer);
