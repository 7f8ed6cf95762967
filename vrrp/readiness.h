/*
 * Whether a router could take over, or be taken over from, at full speed: within detect_after, and
 * not by the master-down timer. Peers that are stopped, dead or not cplb take no part in that.
 */
#pragma once

#include "base/readiness.h"
#include "vrrp/router_state.h"

/* Pure. `port` is the peer channel's, for the cause. */
void router_check_readiness(const struct router *router, unsigned port, msec_t now,
                            struct readiness *readiness);
/* The same for a running instance, which also sees the nodes whose packets it drops. */
void vrrp_check_readiness(const struct vrrp_instance *instance, struct readiness *readiness);
