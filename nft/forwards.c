/* An entry exists while it is wanted or in the kernel, and is in `changed` while the two differ. */
#include "nft/forwards.h"

#include "base/random.h"
#include "nft/rule.h"
#include "nft/ruleset.h"

#include <errno.h>
#include <stdlib.h>

enum { BUCKETS = 32768 };

struct forward {
    struct forward *next;
    struct list changed;
    struct flow flow;
    struct ip wanted, installed;
};

void forwards_init(struct forwards *forwards)
{
    *forwards = (struct forwards){.seed = rng_from_system().state};
    list_init(&forwards->changed);
}

void forwards_clear(struct forwards *forwards)
{
    for (size_t i = 0; forwards->buckets && i < BUCKETS; i++) {
        for (struct forward *entry = forwards->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            free(entry);
        }
    }
    free(forwards->buckets);
    forwards_init(forwards);
}

/* Where the flow's entry is linked, or would be. */
static struct forward **find(const struct forwards *forwards, const struct flow *flow)
{
    uint64_t words[FLOW_KEY_MAX / sizeof(uint64_t)] = {0}, hash = forwards->seed;
    flow_key((uint8_t *)words, flow);
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        hash = rng_next(&(struct rng){hash ^ words[i]});

    struct forward **slot = &forwards->buckets[hash % BUCKETS];
    while (*slot && !(endpoint_equal(&(*slot)->flow.client, &flow->client) &&
                      endpoint_equal(&(*slot)->flow.service, &flow->service)))
        slot = &(*slot)->next;
    return slot;
}

static bool is_missing(const struct forward *entry)
{
    return ip_is_set(&entry->wanted) && !ip_is_set(&entry->installed);
}

/* The one place where an entry changes, and where it is freed. */
static void update(struct forwards *forwards, struct forward *entry, struct ip wanted,
                   struct ip installed)
{
    forwards->wanted_count -= ip_is_set(&entry->wanted);
    forwards->missing_count -= is_missing(entry);
    entry->wanted = wanted;
    entry->installed = installed;
    forwards->wanted_count += ip_is_set(&wanted);
    forwards->missing_count += is_missing(entry);

    list_remove(&entry->changed);
    if (!ip_equal(&wanted, &installed)) {
        list_append(&forwards->changed, &entry->changed);
    } else if (!ip_is_set(&wanted)) {
        *find(forwards, &entry->flow) = entry->next;
        forwards->entry_count--;
        free(entry);
    }
}

static void free_buckets_if_empty(struct forwards *forwards)
{
    if (forwards->entry_count == 0) {
        free(forwards->buckets);
        forwards->buckets = NULL;
    }
}

int forwards_set(struct forwards *forwards, const struct flow *flow, const struct ip *via)
{
    if (!forwards->buckets && !via)
        return 0;
    if (!forwards->buckets && !(forwards->buckets = calloc(BUCKETS, sizeof(*forwards->buckets))))
        return -ENOMEM;

    struct forward **slot = find(forwards, flow);
    if (!*slot && via && (*slot = calloc(1, sizeof(**slot)))) {
        (*slot)->flow = *flow;
        list_init(&(*slot)->changed);
        forwards->entry_count++;
    }
    int result = via && !*slot ? -ENOMEM : 0;
    if (*slot)
        update(forwards, *slot, via ? *via : (struct ip){0}, (*slot)->installed);
    free_buckets_if_empty(forwards);
    return result;
}

void forwards_take_changes(struct forwards *forwards, struct batch *batch, size_t limit)
{
    /* Deletions go first and together, since each change of kind starts another message. */
    size_t count = 0;
    list_for_each (each, &forwards->changed) {
        const struct forward *entry = CONTAINER_OF(each, struct forward, changed);
        if (count++ == limit)
            break;
        if (ip_is_set(&entry->installed))
            ruleset_delete_forward(batch, &entry->flow);
    }
    count = 0;
    list_for_each (each, &forwards->changed) {
        struct forward *entry = CONTAINER_OF(each, struct forward, changed);
        if (count++ == limit)
            break;
        if (ip_is_set(&entry->wanted))
            ruleset_add_forward(batch, &entry->flow, &entry->wanted);
        update(forwards, entry, entry->wanted, entry->wanted);
    }
    free_buckets_if_empty(forwards);
}

void forwards_forget_kernel(struct forwards *forwards)
{
    for (size_t i = 0; forwards->buckets && i < BUCKETS; i++) {
        for (struct forward *entry = forwards->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            update(forwards, entry, entry->wanted, (struct ip){0});
        }
    }
    free_buckets_if_empty(forwards);
}
