/* The election's side of the checks that peers make of the clients' path. As for vrrp.h. */
#pragma once

#include "peers/peer.h"
#include "vrrp/types.h"

struct vrrp_reach {
    char unreachable[128];          /* why this node cannot serve the instance; empty if it can */
    struct ip preferred[MAX_PEERS]; /* reachable, and no node is more so */
    struct ip doubted[MAX_PEERS];   /* less reachable than another, or yet to answer */
    size_t preferred_count, doubted_count;
};

/* The addresses of hosts that are expected to be away. */
struct excused_peers {
    struct ip addresses[MAX_PEERS * (1 + PEER_MAX_HOST_ADDRESSES)];
    size_t count;
};

void vrrp_set_reach(struct vrrp_instance *instance, const struct vrrp_reach *reach);
/* Whether this node would serve the instance's clients, if they reached it. */
bool vrrp_would_serve(const struct vrrp_instance *instance);
/* NULL without a session. It lasts until the next call that is not safe in an event. */
const struct peer *vrrp_find_peer(const struct vrrp_instance *instance, const struct ip *address);
/* Safe in an event. Whether that peer has neither said goodbye, nor has a host that seems dead. */
bool vrrp_peer_host_lives(const struct vrrp_instance *instance, const struct ip *address);
/* Whether that peer is present, can serve, and is not stopping. */
bool vrrp_peer_can_serve(const struct peer *peer, msec_t now);
/* No warning is raised of their silence. */
void vrrp_set_excused(struct vrrp *vrrp, const struct excused_peers *excused);
