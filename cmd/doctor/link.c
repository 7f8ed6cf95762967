/*
 * An instance's interface: whether its VIPs fit it, by the daemon's own tests, and whether the
 * firewall lets adverts, the peer channel and clients through it.
 */
#include "cmd/doctor/findings.h"

#include "netlink/lease.h"
#include "netlink/route.h"
#include "nft/filter/filter.h"
#include "vip/link_view.h"
#include "vrrp/advert.h"

#include <inttypes.h>
#include <string.h>

/* This host's address in whose subnet `ip` lies, on that interface or on any other; or NULL. */
static const struct link_address *subnet_around(const struct link_view *view, const struct ip *ip,
                                                bool on_interface)
{
    for_each_address (address, view->network)
        if ((address->ifindex == view->ifindex) == on_interface &&
            address_is_own(address, view->instances) && prefix_contains(&address->prefix, ip))
            return address;
    return NULL;
}

static bool has_clients(const struct doctor *doctor)
{
    const json_t *flows = json_object_get(json_object_get(doctor->status, "channel"), "flows");
    return json_number_at(flows, "own") + json_number_at(flows, "mirrored") > 0;
}

/* A subnet of the VIP's own on the same LAN works, and looks from here just like a slip. */
static void check_foreign_subnet(struct doctor *doctor, const struct link_view *view,
                                 const char *interface, const struct prefix *vip)
{
    const struct link_address *own =
        network_own_address(view->network, view->ifindex, &vip->ip, view->instances);
    if (!own || ip_is_link_local(&own->prefix.ip) || has_clients(doctor) ||
        route_is_on_link(netlink_socket(view->netlink), &vip->ip, NULL, view->ifindex))
        return;
    /* DHCPv6 and clouds hand out single addresses; the VIP's prefix is then all there is. */
    if (prefix_is_single(&own->prefix) &&
        (prefix_is_single(vip) || prefix_contains(vip, &own->prefix.ip)))
        return;

    const struct link_address *elsewhere = subnet_around(view, &vip->ip, false);
    const struct link *other = elsewhere ? network_link(view->network, elsewhere->ifindex) : NULL;
    if (other)
        doctor_report(doctor, PROBLEM, "subnet",
                      TEXT("the VIP %s is in the subnet of %s (%s), but goes on %s",
                           PREFIX_TEXT(vip), other->name, PREFIX_TEXT(&elsewhere->prefix),
                           interface),
                      TEXT("set the instance's interface to %s", other->name));
    else
        doctor_report(
            doctor, SKIPPED, "subnet",
            TEXT("the VIP %s is outside the subnet of %s (%s), and no connection shows whether a "
                 "client or router on that LAN asks for it",
                 PREFIX_TEXT(vip), interface, PREFIX_TEXT(&own->prefix)),
            "try it from a client; if it fails, choose virtualIPs within that subnet, or set the "
            "instance's interface");
}

static void check_subnet(struct doctor *doctor, const struct link_view *view, const char *interface,
                         const struct prefix *vip)
{
    const struct link_address *own = subnet_around(view, &vip->ip, true);
    if (!own)
        check_foreign_subnet(doctor, view, interface, vip);
    else if (vip->ip.family == AF_INET && vip->length != own->prefix.length)
        doctor_report(
            doctor, WARNING, "subnet",
            TEXT("the VIP %s has another prefix length than %s (%s), so programs may take "
                 "it for the node's own address",
                 PREFIX_TEXT(vip), interface, PREFIX_TEXT(&own->prefix)),
            TEXT("write %s/%u in virtualIPs", IP_TEXT(&vip->ip), own->prefix.length));
}

static void check_local_copies(struct doctor *doctor, const struct link_view *view,
                               const char *interface)
{
    struct error reason;
    if (link_view_check_vips(view, &reason) < 0) {
        doctor_report_as(doctor, PROBLEM, "address", reason.message,
                         (struct fault){FAULT_INTERFACE, .fix = "change virtualIPs"});
        return;
    }
    /* The daemon's own always have a lifetime, and go by themselves once it is dead. */
    for (size_t i = 0; i < view->settings->virtual_ip_count; i++) {
        const struct link_address *copy =
            network_address(view->network, view->ifindex, &view->settings->virtual_ips[i].ip);
        if (copy && copy->lifetime == UINT32_MAX)
            doctor_report(doctor, PROBLEM, "address",
                          TEXT("the VIP %s is a permanent address of %s, which cplb did not add",
                               IP_TEXT(&copy->prefix.ip), interface),
                          TEXT("stop whatever added it, then: ip address del %s dev %s",
                               PREFIX_TEXT(&copy->prefix), interface));
    }
}

static struct long_text fix_for_unusable(const struct instance_settings *instance,
                                         const struct link *device)
{
    if (!device->up)
        return text_format("ip link set %s up", device->name);
    if (!device->carrier)
        return text_format("check its cable and its switch port");
    if (device->enslaved)
        return text_format("set the instance's interface to the bond or bridge of which %s is a "
                           "port",
                           device->name);
    if (instance->unicast_peer_count == 0)
        return text_format("give it one, correct the instance's interface, or set unicastPeers to "
                           "the nodes' addresses on another");
    return text_format("bring up an interface with that address, or correct the instance's "
                       "interface, unicastSourceIP and unicastPeers");
}

bool doctor_check_link(struct doctor *doctor, const struct instance_settings *instance,
                       struct instance_link *link)
{
    struct error reason;
    const struct link *device =
        netlink_choose_link(doctor->netlink, instance, &(struct link){0}, &reason);
    if (!device) {
        /* A link that is down takes the default route with it. */
        bool named = instance->interface.name[0] || instance->interface.by_mac;
        doctor_report_as(
            doctor, PROBLEM, "interface", reason.message,
            (struct fault){named ? FAULT_INTERFACE : FAULT_LINK_DOWN,
                           .fix = "set the instance's interface to one that `ip link` lists"});
        return false;
    }

    const struct instances all = {doctor->spec->instances, doctor->spec->instance_count};
    const struct link_view view = {doctor->network, &all, instance, device->ifindex,
                                   doctor->netlink};
    check_local_copies(doctor, &view, device->name);

    *link =
        (struct instance_link){instance, .vip_link = *device,
                               .address = link_view_target(&view, &instance->virtual_ips[0].ip)};
    if (link_view_describe_link(&view, &link->interface, &reason) < 0) {
        doctor_report_as(
            doctor, PROBLEM, "interface", reason.message,
            (struct fault){device->up && device->carrier ? FAULT_INTERFACE : FAULT_LINK_DOWN,
                           .fix = fix_for_unusable(instance, device).text});
        return false;
    }
    for (size_t i = 0; i < instance->virtual_ip_count; i++)
        check_subnet(doctor, &view, device->name, &instance->virtual_ips[i]);
    doctor_check_sysctls(doctor, link);
    return true;
}

static struct long_text opening_command(const struct filter_block *block,
                                        const struct test_packet *packet)
{
    const char *protocol = packet->protocol == IPPROTO_TCP ? "tcp" : "udp";
    unsigned port = block->port;
    if (strcmp(block->table, "firewalld") == 0)
        return text_format("firewall-cmd --permanent %s && firewall-cmd --reload",
                           port ? TEXT("--add-port=%u/%s", port, protocol) : "--add-protocol=vrrp");
    if (block->legacy ||
        (strcmp(block->family, "inet") != 0 && strcmp(block->table, "filter") == 0 &&
         strcmp(block->base_chain, packet->outgoing ? "OUTPUT" : "INPUT") == 0))
        return text_format("%stables%s -I %s -p %s -j ACCEPT", block->family,
                           block->legacy ? "-legacy" : "", block->base_chain,
                           port ? TEXT("%s --dport %u", protocol, port) : "112");
    return text_format("nft insert rule %s %s %s %s accept", block->family, block->table,
                       block->base_chain,
                       port ? TEXT("%s dport %u", protocol, port) : "meta l4proto 112");
}

static struct long_text describe_block(const struct filter_block *block)
{
    if (block->legacy)
        return text_format("chain %s of %stables-legacy", block->base_chain, block->family);
    return text_format("%s of chain %s in table %s %s",
                       block->handle ? TEXT("the rule with handle %" PRIu64, block->handle)
                                     : "the policy",
                       block->chain, block->family, block->table);
}

/* Returns whether it is blocked. */
static bool check_packet(struct doctor *doctor, const struct test_packet *packet, const char *what,
                         struct fault fault)
{
    struct filter_block block;
    int result = filter_find_block(&block, packet);
    if (result < 0)
        doctor_report(doctor, SKIPPED, "firewall",
                      TEXT("cannot read the rules: %s", strerror(-result)),
                      "look through `nft list ruleset` and `iptables-legacy -S`");
    if (result <= 0)
        return false;

    const struct ip *peer = packet->outgoing ? &packet->destination.ip : &packet->source.ip;
    struct long_text way = text_format("%s", packet->outgoing ? "from this host" : "from outside");
    if (ip_is_set(peer) && !ip_is_multicast(peer))
        way = text_format("%s %s", packet->outgoing ? "to" : "from", IP_TEXT(peer));
    const struct long_text command = opening_command(&block, packet);
    fault.fix = command.text;
    doctor_report_as(
        doctor, PROBLEM, "firewall",
        TEXT("the firewall blocks %s %s, by %s", what, way.text, describe_block(&block).text),
        fault);
    return true;
}

static size_t list_heard_peers(const struct doctor *doctor,
                               const struct instance_settings *instance, struct ip peers[MAX_PEERS])
{
    const json_t *running = json_array_get(json_object_get(doctor->status, "instances"),
                                           instance - doctor->spec->instances);
    const json_t *heard = json_object_get(running, "peers");
    size_t count = 0;
    for (size_t i = 0; i < MIN(json_array_size(heard), MAX_PEERS); i++)
        count += ip_parse(&peers[count], json_text_at(json_array_get(heard, i), "address")) == 0 &&
                 peers[count].family == instance->family;
    return count;
}

/* Rules often admit only the other controllers, so the packets come from those that are known. */
static size_t list_peers(const struct doctor *doctor, const struct instance_link *link,
                         struct ip peers[MAX_PEERS])
{
    const struct instance_settings *instance = link->instance;
    size_t count = 0;
    for (size_t i = 0; i < instance->unicast_peer_count; i++)
        if (!doctor_is_own_address(doctor, &instance->unicast_peers[i]))
            peers[count++] = instance->unicast_peers[i];
    /* Multicast over IPv6 comes from link-local addresses, which the spec does not give. */
    bool from_backends = instance->unicast_peer_count == 0 && instance->family == AF_INET;
    for (size_t i = 0; from_backends && i < doctor->spec->backend_count && count < MAX_PEERS; i++)
        count += ip_parse(&peers[count], doctor->spec->backends[i].host) == 0 &&
                 prefix_contains(&instance->virtual_ips[0], &peers[count]) &&
                 !doctor_is_own_address(doctor, &peers[count]);
    if (count == 0)
        count = list_heard_peers(doctor, instance, peers);
    if (count == 0)
        peers[count++] = (struct ip){0};
    return count;
}

static void check_exchange(struct doctor *doctor, const struct instance_link *link,
                           struct test_packet packet, const char *what)
{
    const struct instance_settings *instance = link->instance;
    bool to_group = instance->unicast_peer_count == 0 && packet.protocol == VRRP_PROTOCOL;
    struct ip group = advert_group(instance->family), peers[MAX_PEERS];
    struct ip own = link->interface.source;
    size_t count = list_peers(doctor, link, peers);
    const struct fault fault = {packet.protocol == VRRP_PROTOCOL ? FAULT_VRRP_BLOCKED
                                                                 : FAULT_CHANNEL_BLOCKED};

    for (int outgoing = 0; outgoing <= 1; outgoing++) {
        packet.outgoing = outgoing;
        for (size_t i = 0; i < count; i++) {
            packet.source.ip = outgoing ? own : peers[i];
            packet.destination.ip = to_group ? group : outgoing ? peers[i] : own;
            if (check_packet(doctor, &packet, what, fault))
                break;
        }
    }
}

static void check_clients(struct doctor *doctor, const struct instance_link *link,
                          struct test_packet packet, uint16_t port)
{
    const struct spec *spec = doctor->spec;
    const struct fault fault = {FAULT_CLIENTS_BLOCKED, link->interface.source};
    packet.protocol = IPPROTO_TCP;
    packet.destination = (struct endpoint){link->instance->virtual_ips[0].ip, port};
    if (!spec_redirects(spec)) {
        check_packet(doctor, &packet, TEXT("the API port (TCP %u)", port), fault);
        return;
    }
    packet.translated = (struct endpoint){link->address, spec_local_port(spec, port)};
    check_packet(doctor, &packet,
                 TEXT("the VIP's port %u, redirected to the %s port (TCP %u),", port,
                      spec->disable_load_balancer ? "API" : "proxy", packet.translated.port),
                 fault);
}

/* In a VRF some hooks see the interface and others the VRF, so it is left unknown. */
static struct test_packet packet_on(const struct doctor *doctor, int family, int ifindex)
{
    const struct link *device = network_link(doctor->network, ifindex);
    struct test_packet packet = {.family = family};
    if (device && !device->vrf) {
        packet.ifindex = ifindex;
        text_copy(packet.interface, sizeof(packet.interface), device->name);
    }
    return packet;
}

void doctor_check_firewall(struct doctor *doctor, const struct instance_link *link)
{
    const struct spec *spec = doctor->spec;
    int family = link->instance->family;

    struct test_packet packet = packet_on(doctor, family, link->vip_link.ifindex);
    check_clients(doctor, link, packet, spec->vip_port);
    for (size_t i = 0; !spec->disable_load_balancer && i < spec->balance.extra_port_count; i++)
        check_clients(doctor, link, packet, spec->balance.extra_ports[i]);

    packet = packet_on(doctor, family, link->interface.ifindex);
    packet.protocol = VRRP_PROTOCOL;
    check_exchange(doctor, link, packet, "VRRP (protocol 112)");
    packet.protocol = IPPROTO_UDP;
    packet.source.port = packet.destination.port = spec->failover.peer_port;
    check_exchange(doctor, link, packet, TEXT("the peer port (UDP %u)", packet.source.port));
}
