/* Who should be master. Every router reaches the same answers from the same heartbeats. */
#pragma once

#include "vrrp/router_state.h"

/* What this router tells its peers, and is compared by. */
struct heartbeat rank_heartbeat(const struct router *router, msec_t now);

/* A backup that is present, hears this router and is not shutting down. */
bool rank_is_candidate(const struct peer *peer, msec_t now);
/* The best of those that have all of `flags`, or NULL. */
const struct peer *rank_best_peer(const struct router *router, unsigned flags, msec_t now);
/* To hand over to: as rank_best_peer, but of those that can serve, one known to be reachable. */
const struct peer *rank_best_successor(const struct router *router, msec_t now);
/* Whether the checks of the clients' path speak for the peer, or against it. */
bool rank_is_preferred(const struct router *router, const struct peer *peer);
bool rank_is_doubted(const struct router *router, const struct peer *peer);
/* How many candidates are ahead of this router. */
unsigned rank_position(const struct router *router, msec_t now);
/* Who would take over, which may be this router; unset if nobody is known. */
struct ip rank_next(const struct router *router, msec_t now);

/* Whether this router may take the VIPs from that live master, if its priority is higher. */
bool rank_may_preempt(const struct router *router, const struct peer *holder, msec_t now);
/* The holder, if it is present and says that it is master; else NULL. */
const struct peer *rank_present_holder(const struct router *router, msec_t now);
/* Whether the holder's heartbeats reach this router while its adverts do not. */
bool rank_misses_adverts(const struct router *router, msec_t now);

/* For two masters: why the other should stay rather than this one, or NULL. Exactly one of the two
 * gets NULL. The first goes by their heartbeats, and the second by the RFC alone. */
const char *rank_tiebreak(const struct router *router, const struct peer *other, msec_t now);
const char *rank_rfc_tiebreak(const struct router *router, const struct peer *other, msec_t now);
