/* Sends the SYNs of host probes, each from a socket of its own. It keeps no time. */
#pragma once

#include "backends/host_probe.h"
#include "base/address.h"

enum { MAX_PINGS = 128 };

/* Zeroed, it has none out. */
struct pinger {
    size_t count;
    struct ping {
        struct endpoint backend; /* whose probe it belongs to */
        bool to_reference;
        int fd;
        msec_t sent_at;
    } pings[MAX_PINGS];
};

/*
 * To `backend` itself, or for its probe to `reference`, unless that is NULL. A reference on this
 * host says nothing of the network, and gets none. False if the ping could not leave.
 */
bool pinger_send(struct pinger *pinger, const struct endpoint *backend,
                 const struct endpoint *reference, msec_t now);
/* Adds to `answers`. Once a reference has answered, the earlier pings to others are given up. */
void pinger_collect(struct pinger *pinger, const struct endpoint *backend,
                    struct probe_answers *answers, msec_t now);
void pinger_cancel(struct pinger *pinger, const struct endpoint *backend);
/* Gives up those that were sent before that time, as for a backend that has gone. */
void pinger_expire(struct pinger *pinger, msec_t sent_before);
