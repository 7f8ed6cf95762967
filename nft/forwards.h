/* The forwarded flows of one family: what is wanted, what the kernel has, and the difference. */
#pragma once

#include "base/list.h"
#include "nft/batch.h"

struct forwards {
    struct forward **buckets; /* NULL while there are no entries */
    size_t entry_count;
    size_t wanted_count;
    size_t missing_count; /* wanted, but not in the kernel */
    struct list changed;
    uint64_t seed;
};

void forwards_init(struct forwards *forwards);
void forwards_clear(struct forwards *forwards);

/* Changes to one flow merge. NULL ends its forwarding. */
int forwards_set(struct forwards *forwards, const struct flow *flow, const struct ip *via);
/* Puts up to `limit` changes into the batch, and takes them to be in the kernel. */
void forwards_take_changes(struct forwards *forwards, struct batch *batch, size_t limit);
/* The kernel's map is empty again. */
void forwards_forget_kernel(struct forwards *forwards);
