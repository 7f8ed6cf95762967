/*
 * The kernel builds a message for each of the seven or so events of a connection, also for those
 * that conntrack/ filters out. These rules mask all but the SYN's and those of the end.
 */
#pragma once

#include "nft/batch.h"

/* Before the rules that translate in the chain "prerouting". */
void event_mask_add(struct batch *batch, int family, const char *vips, const char *ports);
