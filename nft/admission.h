/*
 * A firewall sees a packet after its translation, so one that admits only the VIP would drop it.
 * Which clients it admits cannot be told beforehand, and may change, so a client's SYN is a trial.
 * If that does not come out of the input chains, the client's next ones are left as they are.
 */
#pragma once

#include "nft/batch.h"

struct admission_sets {
    int family;
    const char *vips, *held, *ports; /* the redirect's */
};

/* Before the rules that translate, in the chains "prerouting" and "output". */
void admission_add(struct batch *batch, const struct admission_sets *sets);
