/* A snapshot of the host's interfaces and addresses, and what follows from it. All of it is pure.
 */
#pragma once

#include "base/settings.h"

struct link {
    int ifindex;
    char name[IF_NAMESIZE];
    struct mac mac;
    bool up, carrier;
    bool has_neighbours; /* who answer ARP: it is no tunnel, dummy or loopback */
    bool enslaved;       /* a port of a bond or bridge, which shares its MAC */
    int vrf;             /* the index of the VRF that it is in, or 0 */
    bool promotes_secondaries;
    uint32_t carrier_changes;
};

struct link_address {
    int ifindex;
    struct prefix prefix;
    uint8_t scope;     /* RT_SCOPE_* */
    uint32_t flags;    /* IFA_F_* */
    uint32_t lifetime; /* seconds left; UINT32_MAX is for ever */
    uint32_t created;  /* hundredths of a second since boot */
    uint32_t updated;  /* likewise: when its lifetime was last set */
    bool has_broadcast;
    bool was_leased; /* at an earlier reading, whatever has been done to its lifetime since */
};

struct default_route {
    uint8_t family;
    int ifindex;
    uint32_t metric;
};

struct network {
    struct link *links;
    size_t link_count;
    struct link_address *addresses; /* in the kernel's order */
    size_t address_count;
    struct default_route *routes; /* read only where network_needs_routes */
    size_t route_count;
    uint64_t generation; /* grows whenever a part may have changed */
};

#define for_each_address(address, network)                                                         \
    for (const struct link_address *(address) = (network)->addresses;                              \
         (address) != (network)->addresses + (network)->address_count; (address)++)

/* The instances of a spec. Their VIPs never count as addresses of the host. */
struct instances {
    const struct instance_settings *items;
    size_t count;
    struct ip *index; /* a hash table of the VIPs, or NULL */
    unsigned index_bits;
};

/* For whoever asks of each address, for each instance, whether it is a VIP. Free `index`. */
int instances_index(struct instances *instances);
bool instances_have_vip(const struct instances *instances, const struct ip *ip);
/* A /32 or a /128. */
bool prefix_is_single(const struct prefix *prefix);

/* NULL if there is none. */
const struct link *network_link(const struct network *network, int ifindex);
const struct link_address *network_address(const struct network *network, int ifindex,
                                           const struct ip *ip);

/*
 * The instance's interface, or NULL with the reason. `last` is the one chosen before, or zeros: a
 * default route is lost whenever its link goes down, and that must not lose the interface.
 */
const struct link *network_choose_link(const struct network *network,
                                       const struct instance_settings *instance,
                                       const struct link *last, struct error *reason);
/* Whether that choice depends on the routes. Once an instance has an interface, it hardly ever
 * does. */
bool network_needs_routes(const struct network *network, const struct instance_settings *instance,
                          const struct link *last);

/* Whether the host can send from it, and it is no VIP. */
bool address_is_own(const struct link_address *address, const struct instances *instances);
/* The link's own address that is fittest for talking to `near`, or NULL. */
const struct link_address *network_own_address(const struct network *network, int ifindex,
                                               const struct ip *near,
                                               const struct instances *instances);
/* The same among all NICs in that VRF, and never a link-local one. */
const struct link_address *network_any_address(const struct network *network, int vrf,
                                               const struct ip *near,
                                               const struct instances *instances);
