#include "tests/flows/network.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_PORT = 20000, FIRST_HOST = 11, VIP_HOST = 100 };

struct packet {
    struct list link;
    msec_t arrival;
    int from, to;
    bool stale;
    size_t size;
    uint8_t bytes[FLOW_MAX_MESSAGE];
};

static struct ip host_address(uint8_t host, int family)
{
    uint8_t ipv4[] = {192, 0, 2, host}, ipv6[16] = {0x20, 0x01, 0x0d, 0xb8, [15] = host};
    return ip_from_bytes(family, family == AF_INET ? ipv4 : ipv6);
}

struct ip node_address(int node, int family)
{
    return host_address(FIRST_HOST + node, family);
}

static int node_at(const struct ip *address)
{
    return address->bytes[ip_size(address) - 1] - FIRST_HOST;
}

struct flow numbered_flow(unsigned number)
{
    int family = number % 2 ? AF_INET6 : AF_INET;
    return (struct flow){
        .client = {host_address(50, family), FIRST_PORT + number},
        .service = {host_address(VIP_HOST, family), number % 7 ? 6443 : 8132},
    };
}

static unsigned number_of(const struct flow *flow)
{
    unsigned number = flow->client.port - FIRST_PORT;
    struct flow expected = numbered_flow(number);
    assert(number < FLOW_NUMBERS && flow_equal(flow, &expected));
    return number;
}

static void on_send(void *context, UNUSED const struct instance_settings *instance,
                    const struct ip *peer, const void *message, size_t size)
{
    struct node *node = context;
    struct network *network = node->network;

    assert(size <= FLOW_MAX_MESSAGE);
    network->messages++;
    network->bytes += size;
    if (rng_fraction(&network->rng) < network->loss)
        return;
    do {
        struct packet *packet = calloc(1, sizeof(*packet));
        assert(packet);
        packet->arrival = network->now + (msec_t)rng_below(&network->rng, network->most_delay + 1);
        packet->from = node->number;
        packet->to = node_at(peer);
        packet->size = size;
        memcpy(packet->bytes, message, size);
        list_append(&network->packets, &packet->link);
    } while (rng_fraction(&network->rng) < network->duplication);
}

static void count_action(struct node *node)
{
    node->actions++;
    node->most_actions = MAX(node->most_actions, node->actions);
}

static void on_forward(void *context, UNUSED const struct instance_settings *instance,
                       const struct flow *flow, const struct ip *via)
{
    assert(!via || via->family == flow->client.ip.family);
    count_action(context);
    ((struct node *)context)->via[number_of(flow)] = via ? node_at(via) + 1 : 0;
}

static void on_forward_unknown(void *context, UNUSED const struct instance_settings *instance,
                               int family, const struct ip *via)
{
    ((struct node *)context)->unknown_via[family == AF_INET6] = via ? node_at(via) + 1 : 0;
}

static void on_reset(void *context, const struct flow *flow)
{
    count_action(context);
    ((struct node *)context)->reset[number_of(flow)] = true;
}

static void on_loading(void *context, bool loading)
{
    struct node *node = context;

    assert(loading != node->loading);
    node->loading = loading;
    node->loads += loading;
}

static void on_client_arrived(UNUSED void *context, UNUSED const struct instance_settings *instance)
{
}

static void start(struct network *network, int number, const json_t *saved)
{
    struct node *node = &network->nodes[number];
    const struct instance_settings instance = {
        .virtual_ips = {{host_address(VIP_HOST, AF_INET)}, {host_address(VIP_HOST, AF_INET6)}},
        .virtual_ip_count = 2,
    };

    memset(node, 0, sizeof(*node));
    node->network = network;
    node->number = number;
    node->shared = (struct sync_shared){
        .callbacks = {node, on_send, on_forward, on_forward_unknown, on_loading, on_reset,
                      on_client_arrived},
        .budget = SYNC_SLICE,
    };
    int result = sync_new(&node->sync, &node->shared, &instance, rng_next(&network->rng), saved,
                          network->now);
    assert(result == 0);
}

void network_elect(struct network *network, int holder)
{
    network->holder = holder;
    for (int i = 0; i < NODES; i++) {
        struct ip peers[NODES];
        struct flows_view view = {
            .ipv4 = node_address(i, AF_INET),
            .ipv6 = node_address(i, AF_INET6),
            .holds_vip = i == holder,
            .takes_clients = i == holder,
            .spread = network->spread,
            .holder = holder == NOBODY ? (struct ip){0} : node_address(holder, AF_INET),
            .peers = peers,
        };
        for (int k = 0; k < NODES; k++)
            if (k != i && network->nodes[k].sync)
                peers[view.peer_count++] = node_address(k, AF_INET);
        if (network->nodes[i].sync)
            sync_update(network->nodes[i].sync, &view, network->now);
        network->nodes[i].deadline = network->now;
    }
}

void network_hand_over(struct network *network, int to)
{
    struct ip previous = node_address(network->holder, AF_INET);
    sync_inherit(network->nodes[to].sync, &previous, network->now);
    network_elect(network, to);
}

void network_crash(struct network *network, int node)
{
    sync_free(network->nodes[node].sync);
    network->nodes[node].sync = NULL;
    /* The channel lets nothing of an ended session through. */
    list_for_each (link, &network->packets) {
        struct packet *packet = CONTAINER_OF(link, struct packet, link);
        packet->stale |= packet->from == node;
    }
}

void network_declare_gone(struct network *network, int node)
{
    struct ip address = node_address(node, AF_INET);
    for (int i = 0; i < NODES; i++)
        if (network->nodes[i].sync)
            sync_peer_gone(network->nodes[i].sync, &address, network->now);
    network_elect(network, network->holder);
}

void network_boot(struct network *network, int node)
{
    start(network, node, NULL);
    network_elect(network, network->holder);
}

void network_upgrade(struct network *network, int node)
{
    json_t *saved = sync_save(network->nodes[node].sync);
    assert(saved);
    sync_free(network->nodes[node].sync);
    network->now++;
    start(network, node, saved);
    json_decref(saved);
    network_elect(network, network->holder);
}

void network_note(struct network *network, int node, unsigned number, bool open)
{
    struct sync_shared *shared = &network->nodes[node].shared;

    sync_note(network->nodes[node].sync, &(struct flow_note){numbered_flow(number), open}, 1);
    shared->last_noted++;
    shared->last_queued = MAX(shared->last_queued, shared->last_noted);
    network->nodes[node].deadline = network->now;
}

struct flow_counts network_counts(const struct network *network, int node)
{
    struct flow_counts counts = {0};
    sync_count(network->nodes[node].sync, &counts);
    return counts;
}

static void deliver(struct network *network)
{
    list_for_each (link, &network->packets) {
        struct packet *packet = CONTAINER_OF(link, struct packet, link);
        struct node *node = &network->nodes[packet->to];
        struct ip from = node_address(packet->from, AF_INET);

        if (packet->arrival > network->now)
            continue;
        if (node->sync && !packet->stale)
            sync_receive(node->sync, &from, packet->bytes, packet->size, network->now);
        node->deadline = network->now;
        list_remove(link);
        free(packet);
    }
}

static void take_turn(struct node *node)
{
    struct tickle_burst burst;

    node->deadline = sync_run(node->sync, &burst, node->network->now);
    for (size_t i = 0; i < burst.count; i++)
        node->tickles[number_of(&burst.acks[i].flow)]++;
    node->shared.budget = SYNC_SLICE;
    node->actions = 0;
}

void network_run(struct network *network, msec_t duration)
{
    for (msec_t end = network->now + duration; network->now < end; network->now++) {
        deliver(network);
        for (struct node *node = network->nodes; node < network->nodes + NODES; node++)
            if (node->sync && node->deadline <= network->now)
                take_turn(node);
    }
}

struct network *network_new(uint64_t seed)
{
    struct network *network = calloc(1, sizeof(*network));
    assert(network);
    network->rng.state = seed;
    network->now = 1000;
    list_init(&network->packets);
    for (int i = 0; i < NODES; i++)
        start(network, i, NULL);
    network_elect(network, 0);
    network_run(network, 5);
    return network;
}

void network_free(struct network *network)
{
    for (int i = 0; i < NODES; i++)
        if (network->nodes[i].sync)
            sync_free(network->nodes[i].sync);
    list_for_each (link, &network->packets)
        free(CONTAINER_OF(link, struct packet, link));
    free(network);
}
