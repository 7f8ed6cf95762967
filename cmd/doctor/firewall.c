/* Whether this host's rules let adverts, the peer channel and clients through. */
#include "cmd/doctor/exam.h"

#include "cmd/doctor/filter/filter.h"
#include "vrrp/advert.h"

#include <inttypes.h>
#include <string.h>

static struct phrase opening_command(const struct block *block, const struct test_packet *packet)
{
    const char *protocol = packet->protocol == IPPROTO_TCP ? "tcp" : "udp";
    unsigned port = block->port;
    if (strcmp(block->table, "firewalld") == 0)
        return phrase_format("firewall-cmd --permanent %s && firewall-cmd --reload",
                             port ? PHRASE("--add-port=%u/%s", port, protocol)
                                  : "--add-protocol=vrrp");
    if (block->legacy ||
        (strcmp(block->family, "inet") != 0 && strcmp(block->table, "filter") == 0 &&
         strcmp(block->base_chain, packet->outgoing ? "OUTPUT" : "INPUT") == 0))
        return phrase_format("%stables%s -I %s -p %s -j ACCEPT", block->family,
                             block->legacy ? "-legacy" : "", block->base_chain,
                             port ? PHRASE("%s --dport %u", protocol, port) : "112");
    return phrase_format("nft insert rule %s %s %s %s accept", block->family, block->table,
                         block->base_chain,
                         port ? PHRASE("%s dport %u", protocol, port) : "meta l4proto 112");
}

static struct phrase culprit_of(const struct block *block)
{
    if (block->legacy)
        return phrase_format("chain %s of %stables-legacy", block->base_chain, block->family);
    return phrase_format("%s of chain %s in table %s %s",
                         block->handle ? PHRASE("the rule with handle %" PRIu64, block->handle)
                                       : "the policy",
                         block->chain, block->family, block->table);
}

/* Returns whether it is blocked. */
static bool examine_packet(struct exam *exam, const struct test_packet *packet, const char *what)
{
    struct block block;
    int result = filter_find_block(&block, packet);
    if (result < 0)
        exam_find(exam, SKIPPED, "firewall", PHRASE("cannot read the rules: %s", strerror(-result)),
                  "look through `nft list ruleset` and `iptables-legacy -S`");
    if (result <= 0)
        return false;

    const struct ip *peer = packet->outgoing ? &packet->destination.ip : &packet->source.ip;
    struct phrase way = phrase_format("%s", packet->outgoing ? "from this host" : "from outside");
    if (ip_is_set(peer) && !ip_is_multicast(peer))
        way = phrase_format("%s %s", packet->outgoing ? "to" : "from", IP_TEXT(peer));
    exam_find(exam, PROBLEM, "firewall",
              PHRASE("the firewall blocks %s %s, by %s", what, way.text, culprit_of(&block).text),
              opening_command(&block, packet).text);
    return true;
}

static size_t list_heard_peers(const struct exam *exam, const struct instance_settings *instance,
                               struct ip peers[MAX_PEERS])
{
    const json_t *running = json_array_get(json_object_get(exam->status, "instances"),
                                           instance - exam->spec->instances);
    const json_t *heard = json_object_get(running, "peers");
    size_t count = 0;
    for (size_t i = 0; i < MIN(json_array_size(heard), MAX_PEERS); i++)
        count += ip_parse(&peers[count], status_text(json_array_get(heard, i), "address")) == 0 &&
                 peers[count].family == instance->family;
    return count;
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
        count = list_heard_peers(exam, instance, peers);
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
}
