/*
 * What the host's rules would do with a packet, worked out by reading them, so that no
 * peer is needed and nothing is sent. That covers nft, firewalld, ufw and both kinds of iptables.
 *
 * A rule that depends on something unknown is followed both ways, and a packet counts as blocked
 * only if every way drops it. So an exotic rule can hide a block, but never invent one.
 */
#pragma once

#include "base/address.h"

#include <net/if.h>

/* The first packet of an exchange. What is left zero is unknown. */
struct test_packet {
    uint8_t family, protocol;
    bool outgoing;
    int ifindex;
    char interface[IF_NAMESIZE];
    struct endpoint source, destination;
    struct endpoint translated; /* where cplb's own table sends it, if it does */
};

struct block {
    const char *family; /* as nft(8) names it */
    char table[256], base_chain[256];
    char chain[256];
    uint64_t handle; /* of the rule in `chain`; 0 for the base chain's policy */
    uint16_t port;   /* the destination as that chain sees it */
    bool legacy;     /* of iptables-legacy: there is no table, chain or handle */
};

/* 1 if it is blocked, 0 if it may pass, or a negative errno. */
int filter_find_block(struct block *block, const struct test_packet *packet);
