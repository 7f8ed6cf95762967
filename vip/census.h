/*
 * This host's TCP connections, as far as a move of the VIPs concerns them. It reads the kernel's
 * table, so it also sees those of HAProxy, nginx or any other program. It belongs on a job's
 * thread.
 */
#pragma once

#include "netlink/route.h"
#include "nft/plan.h"

enum { CENSUS_MAX_CLIENTS = 1024 }; /* the routes to any further ones are not looked at */

struct census_client {
    struct ip address;
    struct endpoint local; /* the balancer's end of its first connection */
    unsigned connections;
    bool routed;
    struct route route; /* of the replies, at the first count */
};

struct census {
    struct nft_settings redirect;
    bool direct;         /* the local port is the API server's, which has other clients too */
    struct prefix *vips; /* those that move */
    size_t vip_count;

    /* From the last count. None of these has both ends on this host. */
    unsigned balanced; /* translated to the proxy, the external balancer or the API server */
    unsigned bound;    /* sockets that have a VIP as their address */
    struct flow bound_example;

    /* From the first count. */
    bool counted;
    unsigned looped; /* to the balancer from an IPv4 VIP itself, which no move can keep */
    struct census_client clients[CENSUS_MAX_CLIENTS];
    size_t client_count;
};

/* With room for that many VIPs. NULL without memory. */
struct census *census_new(const struct nft_settings *redirect, bool direct, size_t vip_room);
void census_free(struct census *census);

/*
 * The first is for before the move, and fails if the route to a client will leave with the VIP.
 * Later ones fail if such a route has changed. The counts hold after either failure.
 */
int census_take(struct census *census, struct error *error);
