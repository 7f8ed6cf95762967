/* ARP and neighbour discovery: saying where a VIP is, and asking whether a host is there. */
#pragma once

#include "vrrp/member.h"

/* A host has said that it has `address`. */
struct sighting {
    int ifindex;
    struct ip address;
    struct mac mac; /* zero if it did not say */
};

/* One socket serves all interfaces. The calls below take that of the address's family. */
int neighbour_open(int family);
int neighbour_announce(int fd, const struct vrrp_link *link, const struct ip *vip,
                       enum announcement form);
int neighbour_probe(int fd, const struct vrrp_link *link, const struct ip *target);
/* 1 for a sighting, 0 for any other packet, -EAGAIN when none is left. */
int neighbour_receive(int fd, int family, struct sighting *sighting);
