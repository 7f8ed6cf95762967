/*
 * What the tables contain. These rules never change: all that varies is an element of a set.
 *
 * `inet cplb` is the redirect. Passing a packet on to a peer takes `dup`, which the kernel offers
 * only in tables of one family, so `ip cplb` and `ip6 cplb` exist while a handover needs them, and
 * with spread, when they also have the rules of steering.h.
 */
#pragma once

#include "nft/batch.h"
#include "nft/plan.h"

/* Sets, chains and rules, into an empty table. */
void ruleset_add_redirect(struct batch *batch, const struct nft_plan *plan);
/* Replaces the elements that follow from the VIPs. */
void ruleset_fill_redirect(struct batch *batch, const struct nft_plan *plan, msec_t now);

/*
 * The fence outlasts a daemon that is killed, whose VIP stays for a moment. The kernel would then
 * reset the connections that it had been steering to other nodes. A backup's would route its own
 * back to the holder.
 */
void ruleset_add_fence(struct batch *batch, const struct nft_plan *plan);
void ruleset_fill_fence(struct batch *batch, const struct nft_plan *plan);

/* Whether a VIP of this family needs the handover table, forwarded flows aside. */
bool ruleset_needs_handover(const struct nft_plan *plan, int family);
void ruleset_add_handover(struct batch *batch, const struct nft_plan *plan, int family);
/* For `loading_for`, which may be NEVER, the map of flows is incomplete, and what it does not know
 * is dropped. */
void ruleset_fill_handover(struct batch *batch, const struct nft_plan *plan, int family,
                           msec_t loading_for);
void ruleset_add_forward(struct batch *batch, const struct flow *flow, const struct ip *via);
void ruleset_delete_forward(struct batch *batch, const struct flow *flow);
