/*
 * How the holder spreads connections: the part of `ip cplb` and `ip6 cplb` whose rules do change.
 *
 * A SYN goes to the member whose turn it is, and the kernel notes the flow in that member's set of
 * recent ones. Later packets follow the note, and once it has expired, the map of forwarded flows.
 * So the turns can change at any moment, and no open connection depends on them.
 */
#pragma once

#include "nft/batch.h"
#include "nft/plan.h"

/* What it uses of the table that it is in. */
#define SET_PORTS "ports"
#define SET_PEER_INTERFACES "peer_interfaces"
#define MAP_FLOWS "flows"

enum { NFT_MAX_MEMBERS = 64, NFT_MAX_TURNS = 128, NFT_THIS_NODE = 0 };

struct nft_member {
    uint32_t id;   /* a new one forgets what was sent there; 0 for this node */
    struct ip via; /* unset for this node, which has both families */
    bool spreads;
};

/* One port of one VIP. Members go by their index. */
struct nft_service {
    struct endpoint address;
    uint64_t takers; /* bit n: a repeated SYN, or a client with affinity, may return to member n */
    bool affinity;   /* the client's address picks the turn, and binds the client */
    uint32_t round;  /* a new one begins the turns again */
    uint8_t turn_count, turns[NFT_MAX_TURNS];
};

/* Make it with steering_new, and leave its padding zero: plans are compared as bytes. */
struct nft_steering {
    struct nft_member members[NFT_MAX_MEMBERS]; /* NFT_THIS_NODE first */
    size_t member_count;
    struct mac peers[NFT_MAX_MEMBERS]; /* what comes from these is never steered */
    size_t peer_count;
    msec_t affinity_ttl;
    size_t service_count;
    struct nft_service services[];
};

/* The members whose sets and chain a table has. */
struct steering_state {
    uint32_t ids[NFT_MAX_MEMBERS];
    size_t count;
};

/* With room for that many services, and this node as its only member. NULL without memory. */
struct nft_steering *steering_new(size_t room);
bool steering_equal(const struct nft_steering *a, const struct nft_steering *b);

/* The chains and sets that stay, into a table that has the common sets and the map of flows. */
void steering_add_frame(struct batch *batch, int family);
/* Rules that copy packets of unknown connections to the members, for the VIPs of that set. */
void steering_add_search(struct batch *batch, const char *chain, int family, const char *vips);
/* Rewrites the rest, and leaves `state` as it will be once the batch is committed. */
void steering_write(struct batch *batch, const struct nft_steering *steering, int family,
                    struct steering_state *state);
