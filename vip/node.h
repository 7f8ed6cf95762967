/* The nodes of the cluster as plain values, whichever instances they share with this one. */
#pragma once

#include "peers/message.h"

struct node_id {
    struct ip address;                            /* on the peer channel, in its first instance */
    struct ip addresses[PEER_MAX_HOST_ADDRESSES]; /* of its host; the first is on that link */
    char name[NODE_TEXT_SIZE];
    size_t address_count;
};

/* One that has a session with this node. */
struct live_node {
    struct node_id id;
    bool takes_payloads; /* the first release does not */
    bool can_serve;      /* and would take a VIP */
};

struct node_view {
    struct node_id self; /* the last that was known; without an address before that */
    bool holds_vip;
    size_t flows, api_flows; /* connections to the VIPs that end here: all, and the API port's */
    struct live_node nodes[MAX_PEERS];
    size_t count;
};

/* The types of payload that pass between the nodes' daemons, whatever the instance. */
enum { PAYLOAD_NODE_STATUS = 7, PAYLOAD_CLUSTER_ENTRIES = 8 };

struct node_payload {
    struct ip node; /* the sender or the receiver, by its node_id.address */
    size_t size;
    uint8_t bytes[PEER_MAX_PAYLOAD];
};

static inline bool node_has_address(const struct node_id *node, const struct ip *ip)
{
    return ip_is_set(ip) &&
           (ip_equal(&node->address, ip) || ip_among(ip, node->addresses, node->address_count));
}

/* Not by any address in common: every host may have the same one on a container bridge. */
static inline bool node_is_same(const struct node_id *a, const struct node_id *b)
{
    return node_has_address(a, &b->address) ||
           (b->address_count > 0 && node_has_address(a, &b->addresses[0]));
}

/* Where a server on its host is most likely to be listed. */
static inline const struct ip *node_host_address(const struct node_id *node)
{
    return node->address_count > 0 ? &node->addresses[0] : &node->address;
}
