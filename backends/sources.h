/*
 * Which backends are in force. The first of these that yields a usable address decides:
 *
 *   `routes set`, discovery, the spec's backends, the last list, k0sctl's controllers, and as the
 *   default an agent's server or this host's.
 */
#pragma once

#include "backends/resolver.h"
#include "backends/state_record.h"
#include "spec/spec.h"

enum balancer_role {
    BALANCER_CONTROLLER, /* `run`; idle with disableLoadBalancer */
    BALANCER_AGENT,      /* `agent`: listens on spec->agent.listen */
    BALANCER_ALONE,      /* `proxy`: listens there too, with no discovery */
};

struct sources {
    /* The owner sets these, and calls sources_bind after each change of the spec. */
    enum balancer_role role;
    const struct spec *spec;
    const struct own_addresses *own;
    struct resolver resolver;

    struct host_port override[MAX_BACKENDS];
    size_t override_count;
    struct endpoint local;          /* this host's API server, where it was last seen */
    struct address_list discovered; /* the last usable list */
    struct state_record last;       /* from the state file, then from discovery or the spec */

    /* The decision. */
    struct state_record current;
    struct address_list known; /* from every source, best first */
};

/* Forgets what was learnt for another agent.server, and returns whether it had been another. */
bool sources_bind(struct sources *sources);
/* Looks where this host's API server listens, and returns whether that has changed. */
bool sources_find_local(struct sources *sources);
/* A list of nothing but loops, as k0s publishes with externalAddress, keeps the last one. */
void sources_note_discovered(struct sources *sources, const struct address_list *found);
/* Refuses a list that can never give a backend: too long, or literals of which none is usable. */
int sources_validate(const struct own_addresses *own, const struct host_port *backends,
                     size_t count, struct error *error);
/* For a list that has passed sources_validate; an empty one ends the override. */
void sources_override(struct sources *sources, const struct host_port *backends, size_t count);
/* No backends are needed for now. */
void sources_clear(struct sources *sources);

/* -EINPROGRESS, with the old decision, while it waits for a name; -ENOENT if there is no backend.
 */
int sources_decide(struct sources *sources);
/*
 * The source and the backends that `spec` would give, with names from `resolver`. It changes
 * nothing, and does not pass over a cplb.backends that yields no address. -EINPROGRESS as above.
 */
int sources_preview(const struct sources *sources, const struct spec *spec,
                    const struct own_addresses *own, struct resolver *resolver,
                    struct state_record *preview);
/* What the state file should hold. */
const struct state_record *sources_record(const struct sources *sources);

/* NULL without memory. */
json_t *sources_save(const struct sources *sources);
void sources_restore(struct sources *sources, const json_t *saved);
