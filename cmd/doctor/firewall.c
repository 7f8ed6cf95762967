/* Whether this host's rules let adverts, the peer channel and clients through. */
#include "cmd/doctor/exam.h"

#include "base/file.h"
#include "cmd/doctor/filter/filter.h"
#include "vrrp/advert.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static struct phrase opening_command(const struct block *block, const struct test_packet *packet)
{
    const char *protocol = packet->protocol == IPPROTO_TCP ? "tcp" : "udp";
    unsigned port = block->port;
    if (strcmp(block->table, "firewalld") == 0)
        return phrase_format("firewall-cmd --permanent %s && firewall-cmd --reload",
                             port ? PHRASE("--add-port=%u/%s", port, protocol)
                                  : "--add-protocol=vrrp");
    if (strcmp(block->family, "inet") != 0 && strcmp(block->table, "filter") == 0 &&
        strcmp(block->base_chain, packet->outgoing ? "OUTPUT" : "INPUT") == 0)
        return phrase_format("%stables -I %s -p %s -j ACCEPT", block->family, block->base_chain,
                             port ? PHRASE("%s --dport %u", protocol, port) : "112");
    return phrase_format("nft insert rule %s %s %s %s accept", block->family, block->table,
                         block->base_chain,
                         port ? PHRASE("%s dport %u", protocol, port) : "meta l4proto 112");
}

/* Returns whether it is blocked. */
static bool examine_packet(struct exam *exam, const struct test_packet *packet, const char *what)
{
    struct block block;
    int result = filter_find_block(&block, packet);
    if (result < 0)
        exam_find(exam, SKIPPED, "firewall",
                  PHRASE("cannot read the nftables rules: %s", strerror(-result)),
                  "look through `nft list ruleset`");
    if (result <= 0)
        return false;

    const struct ip *peer = packet->outgoing ? &packet->destination.ip : &packet->source.ip;
    struct phrase way = phrase_format("%s", packet->outgoing ? "from this host" : "from outside");
    if (ip_is_set(peer) && !ip_is_multicast(peer))
        way = phrase_format("%s %s", packet->outgoing ? "to" : "from", IP_TEXT(peer));
    exam_find(
        exam, PROBLEM, "firewall",
        PHRASE("the firewall blocks %s %s, by %s of chain %s in table %s %s", what, way.text,
               block.handle ? PHRASE("the rule with handle %" PRIu64, block.handle) : "the policy",
               block.chain, block.family, block.table),
        opening_command(&block, packet).text);
    return true;
}

/* Rules often admit only the other controllers, so the packets come from those that are known. */
static size_t list_peers(const struct exam *exam, const struct place *place,
                         struct ip peers[MAX_PEERS])
{
    const struct instance_settings *instance = place->instance;
    size_t count = 0;
    for (size_t i = 0; i < instance->unicast_peer_count; i++)
        if (!exam_is_own_address(exam, &instance->unicast_peers[i]))
            peers[count++] = instance->unicast_peers[i];
    /* Multicast over IPv6 comes from link-local addresses, which the spec does not give. */
    bool from_backends = instance->unicast_peer_count == 0 && instance->family == AF_INET;
    for (size_t i = 0; from_backends && i < exam->spec->backend_count && count < MAX_PEERS; i++)
        count += ip_parse(&peers[count], exam->spec->backends[i].host) == 0 &&
                 prefix_contains(&instance->virtual_ips[0], &peers[count]) &&
                 !exam_is_own_address(exam, &peers[count]);
    if (count == 0)
        peers[count++] = (struct ip){0};
    return count;
}

static void examine_exchange(struct exam *exam, const struct place *place,
                             struct test_packet packet, const char *what)
{
    const struct instance_settings *instance = place->instance;
    bool to_group = instance->unicast_peer_count == 0 && packet.protocol == VRRP_PROTOCOL;
    struct ip group = advert_group(instance->family), peers[MAX_PEERS];
    struct ip own = place->link.source;
    size_t count = list_peers(exam, place, peers);

    for (int outgoing = 0; outgoing <= 1; outgoing++) {
        packet.outgoing = outgoing;
        for (size_t i = 0; i < count; i++) {
            packet.source.ip = outgoing ? own : peers[i];
            packet.destination.ip = to_group ? group : outgoing ? peers[i] : own;
            if (examine_packet(exam, &packet, what))
                break;
        }
    }
}

static void examine_clients(struct exam *exam, const struct place *place, struct test_packet packet,
                            uint16_t port)
{
    const struct spec *spec = exam->spec;
    packet.protocol = IPPROTO_TCP;
    packet.destination = (struct endpoint){place->instance->virtual_ips[0].ip, port};
    if (spec->disable_load_balancer) {
        examine_packet(exam, &packet, PHRASE("the API port (TCP %u)", port));
        return;
    }
    packet.translated = (struct endpoint){place->address, spec_local_port(spec, port)};
    examine_packet(exam, &packet,
                   PHRASE("the VIP's port %u, redirected to the proxy port (TCP %u),", port,
                          packet.translated.port));
}

static void mention_legacy_rules(struct exam *exam, int family)
{
    char *tables;
    const char *prefix = family == AF_INET ? "ip" : "ip6";
    if (file_read(&tables, NULL, PHRASE("/proc/net/%s_tables_names", prefix), 4096, NULL) < 0)
        return;
    if (strstr(tables, "filter"))
        exam_find(
            exam, SKIPPED, "firewall", "iptables-legacy is in use, and its rules are not read",
            PHRASE("check in `%stables-legacy -S` that protocol 112, UDP port %u and TCP port "
                   "%u are open",
                   prefix, exam->spec->failover.peer_port,
                   spec_local_port(exam->spec, exam->spec->api_port)));
    free(tables);
}

void examine_firewall(struct exam *exam, const struct place *place)
{
    const struct spec *spec = exam->spec;
    struct test_packet packet = {.family = place->instance->family, .ifindex = place->link.ifindex};
    memcpy(packet.interface, place->link.name, strlen(place->link.name));

    examine_clients(exam, place, packet, spec->api_port);
    for (size_t i = 0; !spec->disable_load_balancer && i < spec->balance.extra_port_count; i++)
        examine_clients(exam, place, packet, spec->balance.extra_ports[i]);

    packet.protocol = VRRP_PROTOCOL;
    examine_exchange(exam, place, packet, "VRRP (protocol 112)");
    packet.protocol = IPPROTO_UDP;
    packet.source.port = packet.destination.port = spec->failover.peer_port;
    examine_exchange(exam, place, packet, PHRASE("the peer port (UDP %u)", packet.source.port));
    mention_legacy_rules(exam, packet.family);
}
