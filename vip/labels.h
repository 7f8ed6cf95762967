/* The source-selection labels of the IPv6 VIPs, and the labels that they displaced. */
#pragma once

#include "netlink/rtnl.h"

#include <jansson.h>

/*
 * Labels each IPv6 VIP of `instances`, and gives every other address back what it had before.
 * `records` is the list of the addresses that are labelled, kept in the form of the upgrade state:
 * {"address", "displaced": whether it had another label, "former": that label}.
 */
int labels_reconcile(json_t *records, struct netlink *netlink, const struct instances *instances);

/*
 * Removes the labels that a dead daemon left, and returns how many. Call it once that daemon's VIPs
 * are gone: one that the host still has is another program's, and so is its label.
 */
int labels_clean_up(struct netlink *netlink, const struct instances *instances);
