/*
 * Learns this node's connections from conntrack, on a thread of its own, where HAProxy, nginx or
 * the API server itself accepts them.
 */
#pragma once

#include "base/loop.h"
#include "conntrack/scope.h"

#include <jansson.h>

struct conntrack_watch;

struct conntrack_watch_events {
    void *context;
    /* On the watch's thread. */
    void (*flow_changed)(void *context, const struct flow *flow, bool open);
    /* Sent when conntrack_watch_check or _has_bound has a new answer. It must outlive the watch. */
    struct async *progress;
};

/* NULL without memory. */
struct conntrack_watch *conntrack_watch_new(const struct conntrack_watch_events *events);
/* Before the first scope with ports. Until then it costs neither a thread nor a descriptor. */
int conntrack_watch_start(struct conntrack_watch *watch, struct error *error);
/* No flow is reported after it. The calls below may go on until conntrack_watch_free. */
void conntrack_watch_stop(struct conntrack_watch *watch);
void conntrack_watch_free(struct conntrack_watch *watch);
/* As conntrack_table_describe. It waits for a dump that is under way. */
void conntrack_watch_describe(struct conntrack_watch *watch, json_t **list);

/* The rest never waits: it takes a lock that is held only to copy. */

/* Cheap if nothing changed. Open connections are followed to their end, or reset if their VIP goes.
 */
void conntrack_watch_set_scope(struct conntrack_watch *watch, const struct conntrack_scope *scope);
/* Ends the connection's socket and its entry. One that the watch does not know is left alone. */
void conntrack_watch_reset(struct conntrack_watch *watch, const struct flow *flow);
/*
 * 0 if the scope's connections have all been reported, and -EINPROGRESS until then. -EOPNOTSUPP if
 * the kernel does not tell of them.
 */
int conntrack_watch_check(struct conntrack_watch *watch);
/* Whether an open connection has that VIP as the address of its socket. */
bool conntrack_watch_has_bound(struct conntrack_watch *watch, const struct ip *vip);
