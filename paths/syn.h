/*
 * The packets of a check: a SYN, its answer, and the reset that ends the half-open connection,
 * which no accept() ever returns. A packet socket sends them to one node's MAC, wherever the VIP
 * is, and hears the answer ahead of this host's own firewall.
 *
 * It also hears probes: bare ACKs for the VIP from an address that no host has. A raw socket sends
 * those, so that they pass the sender's firewall and neighbour table as a steered packet does.
 */
#pragma once

#include "base/address.h"

struct syn_route {
    int ifindex;
    struct mac mac;
    struct flow flow;
};

struct syn_answer {
    struct flow flow;
    bool accepted; /* a SYN-ACK, and not a reset */
    bool is_probe; /* then the flow's `client` is the VIP */
    struct mac sender;
};

/* One socket serves all interfaces and both families. */
int syn_open(void);
int syn_send(int fd, const struct syn_route *route);
int syn_reset(int fd, const struct syn_route *route);
/* `fd` is an IPPROTO_RAW socket of the service's family. */
int syn_probe(int fd, int ifindex, const struct ip *next_hop, const struct endpoint *service);
/* 1 for an answer or a probe, 0 for any other packet, -EAGAIN when none is left. */
int syn_receive(int fd, struct syn_answer *answer);
