/*
 * How a VIP sits on an interface: with a short lifetime, so that it goes when its daemon does, and
 * so that the kernel never picks it as a source. All of it is pure.
 */
#pragma once

#include "netlink/network.h"

struct lease {
    int ifindex;
    struct prefix prefix;
    uint32_t lifetime; /* seconds */
    enum {
        ROUTE_SHARED, /* an IPv4 secondary, or a single address: the kernel adds none */
        ROUTE_NONE,   /* the host has its own route there, which must keep its source */
        ROUTE_OWN,    /* off the host's subnets: a route of last resort to the VIP's */
    } route;
};

/* Three advert intervals, but enough to outlast a stall and too little to pass for DHCP. */
uint32_t lease_lifetime(const struct instance_settings *instance);
struct lease lease_plan(const struct network *network, int ifindex, const struct prefix *vip,
                        uint32_t lifetime, const struct instances *instances);

/* Whether a cplb put it there, with this spec or an earlier one. */
bool address_is_leased(const struct link_address *address);
/* Whether it is just as cplb makes them: the test for an address that no spec names. */
bool address_is_like_lease(const struct link_address *address, msec_t now);
/* Whether renewing the lease would make `address` right. If not, it must be removed first. */
bool lease_fits(const struct lease *lease, const struct link_address *address,
                const struct network *network, const struct instances *instances);
/*
 * Whether `address`, which equals a VIP, is one that the host was configured with, rather than a
 * leftover of keepalived or cplb. A leftover came well after another address of its subnet.
 */
bool address_is_configured(const struct link_address *address, const struct network *network,
                           const struct instances *instances);
