/*
 * DNS names to addresses, without ever waiting.
 *
 * Asking about a name is what makes the resolver look it up, off the loop, and keep it current. A
 * name that stops resolving keeps its last addresses.
 */
#pragma once

#include "base/address_list.h"
#include "base/list.h"
#include "base/loop.h"
#include "base/random.h"

struct resolver {
    uv_loop_t *loop;
    task_fn changed;
    void *context;
    struct rng rng;
    struct list names;
    bool quiet; /* set after resolver_init: it leaves the warnings alone */
};

/* `changed` runs on the loop when resolver_add would give something new. */
void resolver_init(struct resolver *resolver, uv_loop_t *loop, task_fn changed, void *context);
void resolver_deinit(struct resolver *resolver);

/*
 * Adds the addresses known for `host`, which may be a literal. -EINPROGRESS while a first answer
 * is worth waiting for, which is a second at most.
 */
int resolver_add(struct resolver *resolver, const struct host_port *host,
                 struct address_list *addresses);
/* The same, but it looks nothing up. */
void resolver_peek(const struct resolver *resolver, const struct host_port *host,
                   struct address_list *addresses);
/* Forgets the names that nobody has asked about since the last sweep. */
void resolver_sweep(struct resolver *resolver);

/* For an upgrade, which must not lose backends to a DNS outage. NULL without memory. */
json_t *resolver_save(const struct resolver *resolver);
int resolver_restore(struct resolver *resolver, const json_t *saved);
