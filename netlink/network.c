#include "netlink/network.h"

#include <errno.h>
#include <linux/if_addr.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>

bool prefix_is_single(const struct prefix *prefix)
{
    return prefix->length == 8 * ip_size(&prefix->ip);
}

const struct link *network_link(const struct network *network, int ifindex)
{
    for (size_t i = 0; i < network->link_count; i++)
        if (network->links[i].ifindex == ifindex)
            return &network->links[i];
    return NULL;
}

const struct link_address *network_address(const struct network *network, int ifindex,
                                           const struct ip *ip)
{
    for_each_address (address, network)
        if (address->ifindex == ifindex && ip_equal(&address->prefix.ip, ip))
            return address;
    return NULL;
}

static const struct link *link_named(const struct network *network, const char *name)
{
    for (size_t i = 0; i < network->link_count; i++)
        if (strcmp(network->links[i].name, name) == 0)
            return &network->links[i];
    return NULL;
}

enum link_match { NO_ADDRESS, SAME_FAMILY, SAME_SUBNET };

/* How near the link's own addresses come to the VIP. */
static enum link_match match(const struct network *network, const struct link *link,
                             const struct ip *vip)
{
    enum link_match best = NO_ADDRESS;
    for_each_address (address, network)
        if (address->ifindex == link->ifindex && address->prefix.ip.family == vip->family &&
            address->scope == RT_SCOPE_UNIVERSE && !ip_equal(&address->prefix.ip, vip))
            best = MAX(best, prefix_contains(&address->prefix, vip) ? SAME_SUBNET : SAME_FAMILY);
    return best;
}

/* A bond shares its MAC with its legs and its VLANs. */
static const struct link *link_with_mac(const struct network *network, const struct mac *mac,
                                        const struct ip *vip)
{
    const struct link *best = NULL;
    int best_rank = -1;
    for (size_t i = 0; i < network->link_count; i++) {
        const struct link *link = &network->links[i];
        if (memcmp(&link->mac, mac, sizeof(*mac)) != 0)
            continue;
        int rank = 2 * (int)match(network, link, vip) + !link->enslaved;
        if (rank > best_rank) {
            best = link;
            best_rank = rank;
        }
    }
    return best;
}

static const struct link *link_of_default_route(const struct network *network, int family)
{
    const struct default_route *best = NULL;
    for (size_t i = 0; i < network->route_count; i++) {
        const struct default_route *route = &network->routes[i];
        bool fits = route->family == family;
        if (!best || (fits == (best->family == family) ? route->metric < best->metric : fits))
            best = route;
    }
    return best ? network_link(network, best->ifindex) : NULL;
}

static const struct link *link_again(const struct network *network, const struct link *last)
{
    const struct link *link = network_link(network, last->ifindex);
    return link ? link : link_named(network, last->name);
}

static const struct link *link_by_default(const struct network *network, const struct ip *vip,
                                          const struct link *last)
{
    const struct link *kept = link_again(network, last);
    if (kept && match(network, kept, vip) == SAME_SUBNET)
        return kept;

    const struct link *link = link_of_default_route(network, vip->family);
    /* While the VIP's own link is in trouble, a spare default route is no place for it. */
    if (link && (!last->ifindex || match(network, link, vip) == SAME_SUBNET))
        return link;
    for (size_t i = 0; i < network->link_count; i++)
        if (match(network, &network->links[i], vip) == SAME_SUBNET)
            return &network->links[i];
    return kept;
}

const struct link *network_choose_link(const struct network *network,
                                       const struct instance_settings *instance,
                                       const struct link *last, struct error *reason)
{
    const struct interface_selector *selector = &instance->interface;
    const struct ip *vip = &instance->virtual_ips[0].ip;
    const struct link *link;
    if (selector->by_mac) {
        if (!(link = link_with_mac(network, &selector->mac, vip)))
            error_set(reason, -ENODEV, "no interface has the MAC %s", MAC_TEXT(&selector->mac));
    } else if (selector->name[0]) {
        if (!(link = link_named(network, selector->name)))
            error_set(reason, -ENODEV, "interface %s does not exist", selector->name);
    } else if (!(link = link_by_default(network, vip, last))) {
        if (last->ifindex)
            error_set(reason, -ENODEV, "interface %s does not exist", last->name);
        else
            error_set(reason, -ENODEV,
                      "no interface has the default route or the subnet of %s; set `interface`",
                      IP_TEXT(vip));
    }
    return link;
}

/* After the first choice, link_by_default only asks which of several links on the subnet to take.
 */
bool network_needs_routes(const struct network *network, const struct instance_settings *instance,
                          const struct link *last)
{
    if (instance->interface.by_mac || instance->interface.name[0])
        return false;
    if (!last->ifindex)
        return true;
    const struct ip *vip = &instance->virtual_ips[0].ip;
    const struct link *kept = link_again(network, last);
    if (kept && match(network, kept, vip) == SAME_SUBNET)
        return false;
    size_t candidates = 0;
    for (size_t i = 0; i < network->link_count; i++)
        candidates += match(network, &network->links[i], vip) == SAME_SUBNET;
    return candidates > 1;
}

/* Where the address is, or would be. Fibonacci hashing, and linear probing. */
static struct ip *index_slot(const struct instances *instances, const struct ip *ip)
{
    uint32_t words[4] = {0};
    memcpy(words, ip->bytes, ip->family == AF_INET ? sizeof(*words) : sizeof(words));
    uint32_t hash = ntohl(words[0] ^ words[1] ^ words[2] ^ words[3]) * 0x9e3779b9U;
    size_t slot = hash >> (32 - instances->index_bits);
    while (ip_is_set(&instances->index[slot]) && !ip_equal(&instances->index[slot], ip))
        slot = (slot + 1) % ((size_t)1 << instances->index_bits);
    return &instances->index[slot];
}

int instances_index(struct instances *instances)
{
    size_t vip_count = 0;
    for (size_t i = 0; i < instances->count; i++)
        vip_count += instances->items[i].virtual_ip_count;
    instances->index_bits = 1;
    while ((size_t)1 << instances->index_bits < 2 * vip_count)
        instances->index_bits++;
    instances->index = calloc((size_t)1 << instances->index_bits, sizeof(*instances->index));
    if (!instances->index)
        return -ENOMEM;

    for (size_t i = 0; i < instances->count; i++) {
        const struct instance_settings *instance = &instances->items[i];
        for (size_t j = 0; j < instance->virtual_ip_count; j++)
            *index_slot(instances, &instance->virtual_ips[j].ip) = instance->virtual_ips[j].ip;
    }
    return 0;
}

bool instances_have_vip(const struct instances *instances, const struct ip *ip)
{
    if (instances->index)
        return ip_is_set(index_slot(instances, ip));
    for (size_t i = 0; i < instances->count; i++)
        if (settings_have_vip(&instances->items[i], ip))
            return true;
    return false;
}

bool address_is_own(const struct link_address *address, const struct instances *instances)
{
    return address->scope != RT_SCOPE_HOST &&
           !(address->flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED)) &&
           !instances_have_vip(instances, &address->prefix.ip);
}

/* IFA_F_SECONDARY is IFA_F_TEMPORARY in IPv6: either is a worse choice. */
static int fitness(const struct link_address *address, const struct ip *near)
{
    bool same_scope = ip_is_link_local(&address->prefix.ip) == ip_is_link_local(near);
    return same_scope << 4 | prefix_contains(&address->prefix, near) << 3 |
           !(address->flags & IFA_F_SECONDARY) << 2 | !(address->flags & IFA_F_DEPRECATED) << 1 |
           !!(address->flags & IFA_F_PERMANENT);
}

/* Between equals the older wins, so that adding an address changes nothing. */
static const struct link_address *fitter(const struct link_address *best,
                                         const struct link_address *address, const struct ip *near,
                                         const struct instances *instances)
{
    if (address->prefix.ip.family != near->family || !address_is_own(address, instances))
        return best;
    int lead = best ? fitness(address, near) - fitness(best, near) : 1;
    return lead > 0 || (lead == 0 && address->created < best->created) ? address : best;
}

const struct link_address *network_own_address(const struct network *network, int ifindex,
                                               const struct ip *near,
                                               const struct instances *instances)
{
    const struct link_address *best = NULL;
    for_each_address (address, network)
        if (address->ifindex == ifindex)
            best = fitter(best, address, near, instances);
    return best;
}

const struct link_address *network_any_address(const struct network *network, int vrf,
                                               const struct ip *near,
                                               const struct instances *instances)
{
    const struct link_address *best = NULL;
    for_each_address (address, network) {
        if (address->scope != RT_SCOPE_UNIVERSE)
            continue;
        const struct link *link = network_link(network, address->ifindex);
        if (link && link->has_neighbours && link->vrf == vrf)
            best = fitter(best, address, near, instances);
    }
    return best;
}
