/*
 * A socket for conntrack's events. Its filter runs in the kernel, and of the eight or so events of
 * a connection to a VIP lets two through: the SYN, and the end.
 */
#pragma once

#include "base/conntrack.h"
#include "conntrack/scope.h"

/* Opens `*fd` if it is negative, and sets its filter. */
int conntrack_events_listen(int *fd, const struct conntrack_scope *scope,
                            const struct conntrack_ports *ports);
/* Returns how many it has read, up to a few thousand, or -ENOBUFS if some were lost. */
int conntrack_events_read(int fd, conntrack_visit_fn visit, void *context);
