/*
 * Spread on the election's thread: gives each instance's table (spread/table.h) what this node
 * knows, and passes its decisions on to nft/ and the balancer.
 */
#pragma once

#include "vip/instance.h"

struct spread;

int spread_new(struct spread **spread, uv_loop_t *loop, struct vip_parts *parts,
               struct error *error);
void spread_free(struct spread *spread);

void spread_set_backends(struct spread *spread, const struct backend_summary *backends);
/* After each vip_config_run. Between those it runs by itself, until spread_pause. */
void spread_run(struct spread *spread);
void spread_pause(struct spread *spread);

/* Whether some holder may still send this node new connections. */
bool spread_is_steered_here(const struct spread *spread);
/* Without a balancer, a node is no better than its own API server. */
bool spread_lacks_server(const struct spread *spread);
