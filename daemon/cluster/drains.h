/* What `cplb drain --cluster` and `cplb undrain --cluster` write in the table. */
#pragma once

#include "daemon/cluster/cluster.h"

/* Each changes nothing if it fails. Follow it with cluster_apply. */
int cluster_drain(struct cluster *cluster, const struct host_port *backend, bool force,
                  struct error *error);
/* It also forgets the maintenance of that backend's host, unless that node is there to say. */
int cluster_undrain(struct cluster *cluster, const struct host_port *backend, json_t **warnings,
                    struct error *error);
/* The address of its host if that is in maintenance; else NULL. */
const struct ip *cluster_host_in_maintenance(struct cluster *cluster,
                                             const struct host_port *backend);
/* Whether the table drains it. */
bool cluster_drains(struct cluster *cluster, const struct host_port *backend);
