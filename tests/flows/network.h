/* Nodes that replicate flows over a faulty network in virtual time. Flows go by a number. */
#pragma once

#include "base/random.h"
#include "flows/sync.h"

enum { NODES = 3, FLOW_NUMBERS = 20000, NOBODY = -1 };

struct node {
    struct network *network;
    int number;
    struct sync *sync; /* NULL while it is down */
    struct sync_shared shared;
    msec_t deadline;
    /* What its actions have brought about. A node is its number plus one, so that 0 is none. */
    uint8_t via[FLOW_NUMBERS], unknown_via[2];
    uint16_t tickles[FLOW_NUMBERS];
    bool reset[FLOW_NUMBERS];
    bool loading;
    unsigned loads;                 /* how often `loading` was raised */
    unsigned actions, most_actions; /* forwards and resets in this turn, and in the busiest */
};

struct network {
    struct rng rng;
    msec_t now;
    double loss, duplication;
    msec_t most_delay;
    int holder;
    bool spread; /* from the next election on */
    struct node nodes[NODES];
    struct list packets;
    size_t messages, bytes; /* sent so far */
};

/* All nodes are up and know each other, and node 0 holds the VIP. */
struct network *network_new(uint64_t seed);
void network_free(struct network *network);
void network_run(struct network *network, msec_t duration);

/* Even numbers are IPv4 and odd ones IPv6, over two ports. */
struct flow numbered_flow(unsigned number);
struct ip node_address(int node, int family);

void network_note(struct network *network, int node, unsigned flow, bool open);
/* Tells every node who is up and who holds the VIP. */
void network_elect(struct network *network, int holder);
void network_hand_over(struct network *network, int to);
/* Nobody is told. */
void network_crash(struct network *network, int node);
void network_declare_gone(struct network *network, int node);
void network_boot(struct network *network, int node);
void network_upgrade(struct network *network, int node);
struct flow_counts network_counts(const struct network *network, int node);
