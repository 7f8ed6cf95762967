/*
 * The packets of a check: a SYN, its answer, and the reset that ends the half-open connection,
 * which no accept() ever returns. A packet socket sends them to one node's MAC, wherever the VIP
 * is, and hears the answer ahead of this host's own firewall.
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
};

/* One socket serves all interfaces and both families. */
int syn_open(void);
int syn_send(int fd, const struct syn_route *route);
int syn_reset(int fd, const struct syn_route *route);
/* 1 for an answer, 0 for any other packet, -EAGAIN when none is left. */
int syn_receive(int fd, struct syn_answer *answer);
