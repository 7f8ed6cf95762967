/*
 * Removes what a dead daemon left. Tables, routes and routing rules carry cplb's mark. Addresses
 * and their labels are known from the spec or, without one, by how cplb makes them.
 */
#include "base/json.h"
#include "base/text.h"
#include "netlink/fib_rule.h"
#include "netlink/route.h"
#include "nft/nft.h"
#include "vip/address.h"
#include "vip/labels.h"
#include "vip/reply_routes.h"
#include "vip/vip.h"

#include <stdlib.h>
#include <unistd.h>

struct cleanup {
    struct netlink *netlink;
    struct instances instances;  /* none without a spec */
    struct link_address *leases; /* found without a spec */
    size_t lease_count;
    json_t **warnings;
};

static const struct link_address *find_lease(const struct cleanup *cleanup, const struct ip *ip)
{
    for (size_t i = 0; i < cleanup->lease_count; i++)
        if (ip_equal(&cleanup->leases[i].prefix.ip, ip))
            return &cleanup->leases[i];
    return NULL;
}

/* What is there. The difference between two lists is what was removed. */

static int list_addresses(const struct cleanup *cleanup, json_t **list)
{
    int result = netlink_update(cleanup->netlink);
    const struct network *network = netlink_network(cleanup->netlink);
    for_each_address (address, network) {
        const struct link *link = network_link(network, address->ifindex);
        const struct ip *ip = &address->prefix.ip;
        if (link && (instances_have_vip(&cleanup->instances, ip) || find_lease(cleanup, ip)))
            json_list_add(list, text_to_json(TEXT("the address %s on %s",
                                                  PREFIX_TEXT(&address->prefix), link->name)));
    }
    return result;
}

static int list_labels(struct netlink *netlink, json_t **list)
{
    struct address_label *labels;
    size_t count;
    int result = netlink_list_labels(netlink, &labels, &count);
    for (size_t i = 0; i < count; i++)
        json_list_add(list, json_sprintf("the address label %u of %s", labels[i].label,
                                         IP_TEXT(&labels[i].ip)));
    free(labels);
    return result;
}

static int list_rules(struct nl_sock *socket, json_t **list)
{
    struct fib_rule *rules = NULL;
    size_t count = 0;
    int result = fib_rule_list(socket, &rules, &count);
    for (size_t i = 0; i < count; i++)
        if (rules[i].protocol == RTPROT_CPLB)
            json_list_add(list, json_sprintf("the routing rule %u for TCP from %s port %u",
                                             rules[i].priority, IP_TEXT(&rules[i].from.ip),
                                             rules[i].source_ports.start));
    free(rules);
    return result;
}

static int list_routes(struct nl_sock *socket, int family, json_t **list)
{
    struct route *routes;
    size_t count;
    int result = route_list(socket, family, &routes, &count);
    for (size_t i = 0; i < count; i++)
        json_list_add(list, json_sprintf("the route to %s in table %d",
                                         PREFIX_TEXT(&routes[i].destination), ROUTE_TABLE));
    free(routes);
    return result;
}

static int list_all(const struct cleanup *cleanup, json_t **list, struct error *error)
{
    struct nl_sock *socket = netlink_socket(cleanup->netlink);
    *list = json_array();
    int result = list_addresses(cleanup, list);
    if (result >= 0)
        result = list_labels(cleanup->netlink, list);
    if (result >= 0)
        result = list_rules(socket, list);
    if (result >= 0)
        result = list_routes(socket, AF_INET, list);
    if (result >= 0)
        result = list_routes(socket, AF_INET6, list);
    if (result < 0)
        return error_system(error, result, "cannot read this host's addresses and routes");
    return *list ? 0 : error_no_memory(error);
}

static bool list_has(const json_t *list, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), item))
            return true;
    return false;
}

/* Without a spec */

static int find_leases(struct cleanup *cleanup, struct error *error)
{
    int result = netlink_update(cleanup->netlink);
    if (result < 0)
        return error_system(error, result, "cannot read this host's interfaces");
    const struct network *network = netlink_network(cleanup->netlink);
    cleanup->leases = calloc(network->address_count + 1, sizeof(*cleanup->leases));
    if (!cleanup->leases)
        return error_no_memory(error);
    for_each_address (address, network)
        if (address_is_like_lease(address, clock_now()))
            cleanup->leases[cleanup->lease_count++] = *address;
    return 0;
}

/* No spec names the peer port, so only this shows a daemon that has another run directory. */
static int check_abandoned(const struct cleanup *cleanup, struct error *error)
{
    if (cleanup->lease_count == 0)
        return 0;
    usleep(2 * RENEW_INTERVAL * 1000);
    netlink_invalidate(cleanup->netlink);
    int result = netlink_update(cleanup->netlink);
    if (result < 0)
        return error_system(error, result, "cannot read this host's interfaces");
    for_each_address (address, netlink_network(cleanup->netlink)) {
        const struct link_address *lease = find_lease(cleanup, &address->prefix.ip);
        if (lease && lease->ifindex == address->ifindex && lease->updated != address->updated)
            return error_set(error, -EBUSY,
                             "%s is being renewed, so a daemon seems to be running with another "
                             "--run-dir; stop it first",
                             IP_TEXT(&address->prefix.ip));
    }
    return 0;
}

static int remove_leases(const struct cleanup *cleanup, struct error *error)
{
    for (size_t i = 0; i < cleanup->lease_count; i++) {
        const struct link_address *lease = &cleanup->leases[i];
        int result = netlink_update(cleanup->netlink);
        const struct link_address *address =
            network_address(netlink_network(cleanup->netlink), lease->ifindex, &lease->prefix.ip);
        if (result >= 0 && address)
            result = netlink_remove_address(cleanup->netlink, address);
        if (result < 0)
            return error_system(error, result, "cannot remove %s", PREFIX_TEXT(&lease->prefix));
    }
    return 0;
}

/*
 * A label carries no mark, so only a lease shows that it is cplb's. That of an address which the
 * host lacks may be a dead daemon's, or a running k0s's.
 */
static int remove_labels_of_leases(const struct cleanup *cleanup)
{
    struct address_label *labels;
    size_t count;
    int result = netlink_list_labels(cleanup->netlink, &labels, &count);
    for (size_t i = 0; i < count && result >= 0; i++) {
        const struct ip *ip = &labels[i].ip;
        if (find_lease(cleanup, ip))
            result = netlink_set_label(cleanup->netlink, ip, NULL);
        else if (!ip_is_local(ip))
            json_list_add(
                cleanup->warnings,
                json_sprintf("the address label %u of %s stays, since it may be another program's; "
                             "if it is cplb's, give cleanup the spec with -c, or run "
                             "`ip addrlabel delete prefix %s/128 label %u`",
                             labels[i].label, IP_TEXT(ip), IP_TEXT(ip), labels[i].label));
    }
    free(labels);
    return result;
}

/* With a spec */

static void warn_of_remaining_vips(const struct cleanup *cleanup)
{
    for (size_t i = 0; i < cleanup->instances.count; i++) {
        const struct instance_settings *instance = &cleanup->instances.items[i];
        for (size_t j = 0; j < instance->virtual_ip_count; j++)
            if (ip_is_local(&instance->virtual_ips[j].ip))
                json_list_add(
                    cleanup->warnings,
                    json_sprintf("%s is still on this host, since it looks like the host's own or "
                                 "another program's address; if it is not, remove it with "
                                 "`ip address delete`",
                                 IP_TEXT(&instance->virtual_ips[j].ip)));
    }
}

/* Removing */

static int remove_vips(const struct cleanup *cleanup, struct error *error)
{
    struct netlink *netlink = cleanup->netlink;
    int result = 0;
    for (size_t i = 0; i < cleanup->instances.count && result >= 0; i++) {
        const struct instance_settings *settings = &cleanup->instances.items[i];
        const struct link *link = netlink_choose_link(netlink, settings, &(struct link){0}, NULL);
        const struct link_view view = {netlink_network(netlink), &cleanup->instances, settings,
                                       link ? link->ifindex : 0, netlink};
        result = vips_release(netlink, &view, &(struct vip_changes){0}, error);
    }
    return result;
}

static int remove_all(const struct cleanup *cleanup, struct error *error)
{
    bool has_spec = cleanup->instances.count > 0;
    int result = has_spec ? remove_vips(cleanup, error) : remove_leases(cleanup, error);
    if (result < 0)
        return result;
    warn_of_remaining_vips(cleanup);
    result = has_spec ? labels_clean_up(cleanup->netlink, &cleanup->instances)
                      : remove_labels_of_leases(cleanup);
    if (result < 0)
        return error_system(error, result, "cannot remove the address label of a virtual IP");
    result = reply_routes_reconcile(cleanup->netlink, NULL, 0, &(struct nft_settings){0});
    if (result < 0)
        return error_system(error, result, "cannot remove the routing rules for replies");
    return 0;
}

static int remove_and_name(const struct cleanup *cleanup, json_t **removed, struct error *error)
{
    json_auto_t *before = NULL, *after = NULL;
    int result = list_all(cleanup, &before, error);
    if (result < 0)
        return result;
    result = remove_all(cleanup, error);
    int listed = list_all(cleanup, &after, result < 0 ? NULL : error);
    for (size_t i = 0; listed == 0 && i < json_array_size(before); i++)
        if (!list_has(after, json_array_get(before, i)))
            json_list_add(removed, json_incref(json_array_get(before, i)));
    return result < 0 ? result : listed;
}

int vip_clean_up(const struct spec *spec, json_t **removed, json_t **warnings, struct error *error)
{
    struct cleanup cleanup = {.instances = {spec->instances, spec->instance_count},
                              .warnings = warnings};
    int result = netlink_open(&cleanup.netlink, error);
    if (result < 0)
        return result;
    if (spec->instance_count == 0)
        result = find_leases(&cleanup, error);
    if (result >= 0)
        result = check_abandoned(&cleanup, error);
    /* The tables go first: if they belong to a living daemon, so do the addresses. */
    if (result >= 0)
        result = nft_clean_up(removed, error);
    if (result >= 0)
        result = remove_and_name(&cleanup, removed, error);
    if (result >= 0)
        result = MIN(nft_clean_up_fence(removed, error), 0);
    netlink_close(cleanup.netlink);
    free(cleanup.leases);
    return result;
}
