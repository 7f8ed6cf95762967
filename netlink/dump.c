#include "netlink/dump.h"

#include "netlink/lease.h"

#include <errno.h>
#include <linux/if.h>
#include <linux/ip.h>
#include <stdlib.h>
#include <string.h>

enum { DUMP_ATTEMPTS = 3 };

static uint32_t number_or(const struct nlattr *attribute, uint32_t fallback)
{
    return attribute && nla_len(attribute) >= (int)sizeof(uint32_t) ? nla_get_u32(attribute)
                                                                    : fallback;
}

static struct nlattr *find_within(const struct nlattr *outer, int type)
{
    return outer ? nla_find(nla_data(outer), nla_len(outer), type) : NULL;
}

/* The settings come as an array, in which setting 1 is first. */
static bool promotes_secondaries(const struct nlattr *families)
{
    const struct nlattr *settings = find_within(find_within(families, AF_INET), IFLA_INET_CONF);
    return settings &&
           nla_len(settings) >= IPV4_DEVCONF_PROMOTE_SECONDARIES * (int)sizeof(uint32_t) &&
           ((const uint32_t *)nla_data(settings))[IPV4_DEVCONF_PROMOTE_SECONDARIES - 1];
}

static bool is_in_vrf(const struct nlattr *link_info)
{
    const struct nlattr *kind = find_within(link_info, IFLA_INFO_SLAVE_KIND);
    return kind && nla_strcmp(kind, "vrf") == 0;
}

static bool parse_link(struct nlmsghdr *message, void *item)
{
    struct nlattr *fields[IFLA_MAX + 1];
    if (nlmsg_parse(message, sizeof(struct ifinfomsg), fields, IFLA_MAX, NULL) < 0 ||
        !fields[IFLA_IFNAME])
        return false;
    const struct ifinfomsg *header = nlmsg_data(message);
    bool in_vrf = is_in_vrf(fields[IFLA_LINKINFO]);
    struct link *link = item;
    *link = (struct link){
        .ifindex = header->ifi_index,
        .up = header->ifi_flags & IFF_UP,
        /* IFF_RUNNING says the same, but up to a second late. */
        .carrier = (header->ifi_flags & (IFF_LOWER_UP | IFF_DORMANT)) == IFF_LOWER_UP,
        .has_neighbours = !(header->ifi_flags & (IFF_NOARP | IFF_POINTOPOINT | IFF_LOOPBACK)),
        .enslaved = fields[IFLA_MASTER] && !in_vrf,
        .vrf = in_vrf ? (int)number_or(fields[IFLA_MASTER], 0) : 0,
        .promotes_secondaries = promotes_secondaries(fields[IFLA_AF_SPEC]),
        .carrier_changes = number_or(fields[IFLA_CARRIER_CHANGES], 0),
    };
    nla_strlcpy(link->name, fields[IFLA_IFNAME], sizeof(link->name));
    if (fields[IFLA_ADDRESS] && nla_len(fields[IFLA_ADDRESS]) == sizeof(link->mac))
        memcpy(&link->mac, nla_data(fields[IFLA_ADDRESS]), sizeof(link->mac));
    return true;
}

bool parse_address(struct nlmsghdr *message, void *item)
{
    struct nlattr *fields[IFA_MAX + 1];
    if (nlmsg_parse(message, sizeof(struct ifaddrmsg), fields, IFA_MAX, NULL) < 0)
        return false;
    const struct ifaddrmsg *header = nlmsg_data(message);
    /* Where both are given, IFA_ADDRESS is the far end of a point-to-point link. */
    const struct nlattr *local = fields[IFA_LOCAL] ? fields[IFA_LOCAL] : fields[IFA_ADDRESS];
    if (!local || (header->ifa_family != AF_INET && header->ifa_family != AF_INET6))
        return false;

    struct ifa_cacheinfo times = {.ifa_valid = UINT32_MAX};
    if (fields[IFA_CACHEINFO])
        nla_memcpy(&times, fields[IFA_CACHEINFO], sizeof(times));
    *(struct link_address *)item = (struct link_address){
        .ifindex = (int)header->ifa_index,
        .prefix = {ip_from_bytes(header->ifa_family, nla_data(local)), header->ifa_prefixlen},
        .scope = header->ifa_scope,
        .flags = number_or(fields[IFA_FLAGS], header->ifa_flags),
        .lifetime = times.ifa_valid,
        .created = times.cstamp,
        .updated = times.tstamp,
        .has_broadcast = fields[IFA_BROADCAST],
    };
    return true;
}

int route_interface(struct nlattr *const *fields)
{
    struct rtnexthop first = {0};
    nla_memcpy(&first, fields[RTA_MULTIPATH], sizeof(first));
    return (int)number_or(fields[RTA_OIF], first.rtnh_ifindex);
}

bool parse_default_route(struct nlmsghdr *message, void *item)
{
    struct nlattr *fields[RTA_MAX + 1];
    if (nlmsg_parse(message, sizeof(struct rtmsg), fields, RTA_MAX, NULL) < 0)
        return false;
    const struct rtmsg *header = nlmsg_data(message);
    if (header->rtm_dst_len != 0 || header->rtm_table != RT_TABLE_MAIN ||
        header->rtm_type != RTN_UNICAST ||
        (header->rtm_family != AF_INET && header->rtm_family != AF_INET6))
        return false;

    *(struct default_route *)item = (struct default_route){
        .family = header->rtm_family,
        .ifindex = route_interface(fields),
        .metric = number_or(fields[RTA_PRIORITY], 0),
    };
    return true;
}

static int collect(void *context, struct nlmsghdr *message)
{
    struct dump *dump = context;
    if (dump->count == dump->capacity) {
        void *items = reallocarray(dump->items, 2 * dump->capacity, dump->item_size);
        if (!items)
            return -ENOMEM;
        dump->items = items;
        dump->capacity *= 2;
    }
    dump->count += dump->parse(message, (char *)dump->items + dump->count * dump->item_size);
    return 0;
}

static struct nl_msg *dump_request(const struct dump *dump)
{
    /* Each header begins with the family, and this one is the largest. */
    const struct ifinfomsg header = {.ifi_family = dump->family};
    struct nl_msg *request = request_new(dump->type, NLM_F_DUMP, &header, dump->header_size);
    /* Reading a NIC's counters can take a trip to its firmware. */
    if (request && dump->type == RTM_GETLINK)
        nla_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
    if (request && dump->table)
        nla_put_u32(request, RTA_TABLE, dump->table);
    return request;
}

int dump_run(struct nl_sock *socket, struct dump *dump)
{
    dump->capacity = 16;
    dump->items = calloc(dump->capacity, dump->item_size);
    int result = dump->items ? -EINTR : -ENOMEM;
    for (int i = 0; i < DUMP_ATTEMPTS && result == -EINTR; i++) {
        dump->count = 0;
        result = request_send(socket, dump_request(dump), collect, dump);
    }
    if (result < 0) {
        free(dump->items);
        dump->items = NULL;
        dump->count = 0;
    }
    return result;
}

int dump_links(struct nl_sock *socket, struct network *network)
{
    struct dump dump = {RTM_GETLINK, sizeof(struct ifinfomsg), sizeof(struct link), parse_link};
    int result = dump_run(socket, &dump);
    if (result < 0)
        return result;
    free(network->links);
    network->links = dump.items;
    network->link_count = dump.count;
    return 0;
}

static void remember_leases(const struct network *old, struct link_address *fresh, size_t count)
{
    for_each_address (lease, old) {
        if (!address_is_leased(lease))
            continue;
        for (size_t i = 0; i < count; i++)
            fresh[i].was_leased |= fresh[i].ifindex == lease->ifindex &&
                                   fresh[i].created == lease->created &&
                                   ip_equal(&fresh[i].prefix.ip, &lease->prefix.ip);
    }
}

int dump_addresses(struct nl_sock *socket, struct network *network)
{
    struct dump dump = {RTM_GETADDR, sizeof(struct ifaddrmsg), sizeof(struct link_address),
                        parse_address};
    int result = dump_run(socket, &dump);
    if (result < 0)
        return result;
    remember_leases(network, dump.items, dump.count);
    free(network->addresses);
    network->addresses = dump.items;
    network->address_count = dump.count;
    return 0;
}

int dump_default_routes(struct nl_sock *socket, struct network *network)
{
    struct dump dump = {RTM_GETROUTE, sizeof(struct rtmsg), sizeof(struct default_route),
                        parse_default_route};
    int result = dump_run(socket, &dump);
    if (result < 0)
        return result;
    free(network->routes);
    network->routes = dump.items;
    network->route_count = dump.count;
    return 0;
}
