/* `cplb maintenance`, and `cplb drain` and `cplb undrain` with --cluster. One runs at a time. */
#pragma once

#include "daemon/cluster/progress.h"

struct cluster_command;

bool cluster_command_is_known(const char *name);
/* Answers the request, now or later. `*running` is set until then. `cluster` may be NULL. */
void cluster_command_start(struct cluster_command **running, struct cluster *cluster,
                           struct request *request, const char *name, const json_t *parameters);
/* For a stop, once the loop has ended: refuses the request. */
void cluster_command_free(struct cluster_command *command);
