/*
 * What a node tells each peer about the checks of one instance. It travels as a payload beside
 * those of flows/; docs/protocols.md has the layout. Each report is whole, so none is acknowledged.
 */
#pragma once

#include "base/settings.h"

enum { PATH_MAX_ENDPOINTS = 1 + MAX_VIRTUAL_IPS + MAX_EXTRA_PORTS, PATH_REPORT_MAX_SIZE = 1024 };

/* The order matters: a node is as reachable as the best that any of its peers finds. */
enum reach {
    REACH_UNTESTED,
    REACH_PENDING,
    REACH_NONE,    /* the first endpoint fails */
    REACH_PARTIAL, /* only a later one does */
    REACH_FULL,
};

struct path_result {
    enum reach reach;
    /* Of a failure. */
    struct endpoint endpoint;
    bool refused;        /* and not just unanswered */
    uint16_t local_port; /* that the node's input firewall sees; only the node itself knows it */
    bool unconfirmed;    /* the checker tests other nodes too, and finds none of them better */
    /* Of a pass. */
    bool vip_only; /* at the holder's VIP, but not at its own address */
};

/* Where a node asks to be checked. Without endpoints it does not. */
struct path_target {
    struct mac mac;
    struct endpoint endpoints[PATH_MAX_ENDPOINTS];
    size_t count;
    bool holder_only; /* the first is the node's own address, and only the holder has the others */
    bool spreads;     /* it takes steered packets, and exchanges probes that look like them */
};

struct path_report {
    msec_t made_at;    /* on the sender's clock, to put its reports in order */
    msec_t hold_time;  /* for which it counts */
    bool wants_report; /* the sender has none from the receiver */
    struct path_result sender, receiver;
    struct path_target target;
    bool hears_probes; /* of the receiver */
};

static inline bool reach_is_failure(enum reach reach)
{
    return reach == REACH_NONE || reach == REACH_PARTIAL;
}

/* Returns the payload's size. */
size_t path_report_encode(uint8_t bytes[PATH_REPORT_MAX_SIZE], const struct path_report *report);
/* False unless the payload is a whole report. */
bool path_report_decode(struct path_report *report, const uint8_t *payload, size_t size);
