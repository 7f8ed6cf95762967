#include "vip/node_channel.h"

#include "base/text.h"
#include "vip/instance.h"
#include "vrrp/reach.h"

#include <stdlib.h>

enum { QUEUE_SIZE = 2 * MAX_PEERS };

struct payload_queue {
    struct node_payload items[QUEUE_SIZE];
    size_t first, count;
};

struct node_channel {
    const struct vip_parts *parts;
    struct async *wakeup;
    atomic_bool out_of_service;

    pthread_mutex_t lock; /* for the rest; the election's thread alone writes the view */
    struct node_view view;
    struct payload_queue inbound, outbound;
    struct excused_peers excused;
};

static void push(struct node_channel *channel, struct payload_queue *queue,
                 const struct node_payload *payload)
{
    pthread_mutex_lock(&channel->lock);
    if (queue->count < QUEUE_SIZE)
        queue->items[(queue->first + queue->count++) % QUEUE_SIZE] = *payload;
    pthread_mutex_unlock(&channel->lock);
}

static bool pop(struct node_channel *channel, struct payload_queue *queue,
                struct node_payload *payload)
{
    pthread_mutex_lock(&channel->lock);
    bool found = queue->count > 0;
    if (found) {
        *payload = queue->items[queue->first];
        queue->first = (queue->first + 1) % QUEUE_SIZE;
        queue->count--;
    }
    pthread_mutex_unlock(&channel->lock);
    return found;
}

static struct node_id make_id(const struct ip *address, const struct ip *addresses, size_t count,
                              const char *name)
{
    struct node_id id = {*address, .address_count = count};
    memcpy(id.addresses, addresses, count * sizeof(*addresses));
    text_copy(id.name, sizeof(id.name), name);
    return id;
}

static struct node_id id_of(const struct peer *peer)
{
    return make_id(&peer->address, peer->info.addresses, peer->info.address_count, peer->info.name);
}

static const struct live_node *find_node(const struct node_view *view, const struct node_id *id)
{
    for (size_t i = 0; i < view->count; i++)
        if (node_is_same(&view->nodes[i].id, id))
            return &view->nodes[i];
    return NULL;
}

static void add_peers(struct node_view *view, const struct vip_instance *instance, msec_t now)
{
    for (size_t i = 0; i < instance->peer_count && view->count < MAX_PEERS; i++) {
        const struct peer *peer = vrrp_find_peer(instance->vrrp, &instance->peers[i]);
        if (!peer)
            continue;
        const struct node_id id = id_of(peer);
        if (!find_node(view, &id))
            view->nodes[view->count++] = (struct live_node){id, peer_has_flag(peer, FLAG_CLUSTER),
                                                            vrrp_peer_can_serve(peer, now)};
    }
}

static void add_flows(struct node_view *view, const struct vip_instance *instance)
{
    const struct flows_standing own =
        flows_standing(instance->config->parts->flows, instance->settings, NULL);
    view->flows += own.open;
    for (size_t i = 0; i < ARRAY_SIZE(own.ports); i++)
        if (own.ports[i].port == instance->config->vip_port)
            view->api_flows += own.ports[i].open;
}

static void renew_view(struct node_channel *channel)
{
    const struct vip_config *config = channel->parts->config;
    struct node_view view = {0};
    msec_t now = clock_now();

    for (size_t i = 0; i < config->instances.count; i++) {
        const struct vip_instance *instance = &config->items[i];
        const struct peer_link *link = &instance->report.advert_link;
        if (!ip_is_set(&view.self.address) && instance->report.usable)
            view.self = make_id(&link->source, link->host_addresses, link->host_address_count,
                                config->system.nodename);
        view.holds_vip |= instance->master || instance->report.held;
        add_peers(&view, instance, now);
        add_flows(&view, instance);
    }
    if (!ip_is_set(&view.self.address))
        view.self = channel->view.self;

    pthread_mutex_lock(&channel->lock);
    channel->view = view;
    const struct excused_peers excused = channel->excused;
    pthread_mutex_unlock(&channel->lock);
    vrrp_set_excused(channel->parts->vrrp, &excused);
}

static void send_payload(const struct vip_config *config, const struct node_payload *payload)
{
    for (size_t i = 0; i < config->instances.count; i++) {
        struct vrrp_instance *instance = config->items[i].vrrp;
        const struct peer *peer = vrrp_find_peer(instance, &payload->node);
        if (peer && peer_has_flag(peer, FLAG_CLUSTER)) {
            vrrp_send(instance, &payload->node, payload->bytes, payload->size);
            return;
        }
    }
}

static void on_wakeup(void *context)
{
    struct node_channel *channel = context;
    struct node_payload payload;

    for (size_t i = 0; i < QUEUE_SIZE && pop(channel, &channel->outbound, &payload); i++)
        send_payload(channel->parts->config, &payload);
    renew_view(channel);
}

int node_channel_new(struct node_channel **made, uv_loop_t *loop, const struct vip_parts *parts,
                     struct error *error)
{
    struct node_channel *channel = calloc(1, sizeof(*channel));
    if (!channel)
        return error_no_memory(error);
    channel->parts = parts;
    channel->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    int result = async_new(&channel->wakeup, loop, on_wakeup, channel);
    if (result < 0) {
        free(channel);
        return error_system(error, result, "cannot start the election");
    }
    renew_view(channel);
    *made = channel;
    return 0;
}

void node_channel_free(struct node_channel *channel)
{
    if (channel)
        async_free(channel->wakeup);
    free(channel);
}

/* The sender may have chosen another instance than the one by which this node knows it. */
bool node_channel_receive(struct node_channel *channel, const struct instance_settings *settings,
                          const struct ip *peer, const uint8_t *payload, size_t size)
{
    if (size < 2 || size > PEER_MAX_PAYLOAD ||
        (payload[1] != PAYLOAD_NODE_STATUS && payload[1] != PAYLOAD_CLUSTER_ENTRIES))
        return false;
    const struct peer *sender = vrrp_find_peer(vrrp_find(channel->parts->vrrp, settings), peer);
    const struct node_id id = sender ? id_of(sender) : (struct node_id){*peer};
    const struct live_node *node = find_node(&channel->view, &id);

    struct node_payload item = {node ? node->id.address : *peer, size};
    memcpy(item.bytes, payload, size);
    push(channel, &channel->inbound, &item);
    return true;
}

bool node_channel_is_out_of_service(const struct node_channel *channel)
{
    return channel->out_of_service;
}

void node_channel_send(struct node_channel *channel, const struct node_payload *payload)
{
    push(channel, &channel->outbound, payload);
}

bool node_channel_take(struct node_channel *channel, struct node_payload *payload)
{
    return pop(channel, &channel->inbound, payload);
}

void node_channel_view(struct node_channel *channel, struct node_view *view)
{
    pthread_mutex_lock(&channel->lock);
    *view = channel->view;
    pthread_mutex_unlock(&channel->lock);
}

void node_channel_set_out_of_service(struct node_channel *channel, bool out_of_service)
{
    if (atomic_exchange(&channel->out_of_service, out_of_service) != out_of_service)
        async_send(channel->parts->wakeup);
}

void node_channel_set_excused(struct node_channel *channel, const struct node_id *nodes,
                              size_t count)
{
    struct excused_peers excused = {.count = 0};

    for (size_t i = 0; i < MIN(count, MAX_PEERS); i++) {
        excused.addresses[excused.count++] = nodes[i].address;
        for (size_t j = 0; j < nodes[i].address_count; j++)
            excused.addresses[excused.count++] = nodes[i].addresses[j];
    }
    pthread_mutex_lock(&channel->lock);
    channel->excused = excused;
    pthread_mutex_unlock(&channel->lock);
}

void node_channel_flush(struct node_channel *channel)
{
    async_send(channel->wakeup);
}
