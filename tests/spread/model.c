#include "tests/spread/model.h"

#include <assert.h>
#include <stdlib.h>

enum { API_PORT = 6443, FIRST_PORT = 20000, FIRST_HOST = 11 };
/* As in nft/ and vip/. */
enum { RECENT_FOR = SECONDS(10), UNSURE_FOR = SECONDS(1), RESTART_TIME = SECONDS(1) };
enum { MOST_HOPS = MODEL_NODES };

static const struct ip VIP = {AF_INET, {192, 0, 2, 100}};

struct message {
    struct list link;
    msec_t arrival;
    int from, to;
    uint64_t session;
    size_t size;
    uint8_t bytes[FLOW_MAX_MESSAGE];
};

#define for_each_node(each, model)                                                                 \
    for (struct model_node * (each) = (model)->nodes; (each) < (model)->nodes + MODEL_NODES;       \
         (each)++)

static struct ip address_of(int node)
{
    return (struct ip){AF_INET, {192, 0, 2, FIRST_HOST + node}};
}

static int node_at(const struct ip *address)
{
    return address ? address->bytes[3] - FIRST_HOST : NO_NODE;
}

static unsigned tuple_of(const struct flow *flow)
{
    return flow->client.port - FIRST_PORT;
}

static void note(struct model_node *node, unsigned tuple, bool open)
{
    const struct flow flow = {{{AF_INET, {192, 0, 2, 50}}, FIRST_PORT + tuple}, {VIP, API_PORT}};

    if (!node->sync)
        return;
    sync_note(node->sync, &(struct flow_note){flow, open}, 1);
    node->shared.last_queued = ++node->shared.last_noted;
    node->deadline = 0;
}

/* The kernel */

static void replace_tables(struct model_node *node)
{
    struct model_kernel *kernel = &node->kernel;

    memset(kernel->recent, 0, sizeof(kernel->recent));
    for (size_t i = 0; i < MODEL_TUPLES; i++)
        kernel->forwards[i] = NO_NODE;
    kernel->previous_holder = NO_NODE;
    kernel->unsure_until = node->model->now + UNSURE_FOR;
}

/* 0 for the node itself, and UINT32_MAX if it is no member. */
static uint32_t member_id(const struct model_node *node, int other)
{
    const struct ip via = address_of(other);
    size_t index = members_find(&node->members, &via);
    if (other == node->number)
        return 0;
    return index < node->members.count ? node->members.items[index].id : UINT32_MAX;
}

static int recall(const struct model_node *node, unsigned tuple)
{
    const struct recent_flow *recent = &node->kernel.recent[tuple];
    bool known =
        node->model->now < recent->until && recent->member == member_id(node, recent->node);
    return known ? recent->node : NO_NODE;
}

static int contender_node(const struct model_node *node, size_t contender)
{
    return contender ? node_at(&node->table.peers[contender - 1].address) : node->number;
}

static int choose_member(struct model_node *node, unsigned tuple)
{
    const struct spread_port *port = &node->table.ports[0];
    struct model_kernel *kernel = &node->kernel;

    for (size_t i = 0; i <= node->table.peer_count; i++)
        if (port->takers >> i & 1 && contender_node(node, i) == recall(node, tuple))
            return recall(node, tuple);
    if (kernel->round != port->round)
        kernel->turn = 0;
    kernel->round = port->round;
    return contender_node(node, port->turns.items[kernel->turn++ % port->turns.count]);
}

int model_connect(struct model *model, int at, unsigned tuple, uint32_t serial)
{
    struct model_node *first = &model->nodes[at], *server = first;

    if (first->holds && first->sync && first->table.ports[0].round > 0) {
        server = &model->nodes[choose_member(first, tuple)];
        first->kernel.recent[tuple] = (struct recent_flow){member_id(first, server->number),
                                                           server->number, model->now + RECENT_FOR};
    }
    /* A socket that still has the tuple answers no SYN. */
    if (!first->powered || !server->powered || server->kernel.connections[tuple])
        return PACKET_DROPPED;
    server->kernel.connections[tuple] = serial;
    note(server, tuple, true);
    return server->number;
}

static int receive(const struct model *model, int at, unsigned tuple, int hops);

/* Each peer gets a copy, and the best outcome counts. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by the hops
static int search(const struct model *model, const struct model_node *node, unsigned tuple)
{
    int outcome = PACKET_DROPPED;

    for (size_t i = 0; i < node->members.count; i++) {
        int found = receive(model, node_at(&node->members.items[i].via), tuple, 1);
        if (found == PACKET_CIRCLED)
            return found;
        outcome = outcome == PACKET_DROPPED || found >= 0 ? found : outcome;
    }
    return outcome;
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by the hops
static int receive(const struct model *model, int at, unsigned tuple, int hops)
{
    const struct model_node *node = &model->nodes[at];
    const struct model_kernel *kernel = &node->kernel;
    bool steers = node->holds && hops == 0;

    if (hops > MOST_HOPS)
        return PACKET_CIRCLED;
    if (!node->powered)
        return PACKET_DROPPED;
    int next = steers && recall(node, tuple) != NO_NODE ? recall(node, tuple)
               : steers                                 ? kernel->forwards[tuple]
                                                        : NO_NODE;
    if (next != NO_NODE && next != at)
        return receive(model, next, tuple, hops + 1);

    if (kernel->connections[tuple])
        return at;
    if (kernel->forwards[tuple] != NO_NODE)
        return receive(model, kernel->forwards[tuple], tuple, hops + 1);
    if (!node->holds)
        return PACKET_DROPPED;
    bool inherits = kernel->previous_holder != NO_NODE;
    if (!inherits && model->now >= kernel->unsure_until)
        return PACKET_RESET;
    if (steers)
        return search(model, node, tuple);
    return inherits ? receive(model, kernel->previous_holder, tuple, hops + 1) : PACKET_DROPPED;
}

int model_send(const struct model *model, int at, unsigned tuple)
{
    return receive(model, at, tuple, 0);
}

void model_close(struct model *model, int node, unsigned tuple)
{
    if (model->nodes[node].kernel.connections[tuple])
        note(&model->nodes[node], tuple, false);
    model->nodes[node].kernel.connections[tuple] = 0;
}

/* The channel */

static void post(void *context, const struct ip *peer, const void *payload, size_t size)
{
    const struct model_node *node = context;
    struct model *model = node->model;

    if (rng_fraction(&model->rng) < model->loss)
        return;
    struct message *message = malloc(sizeof(*message));
    assert(message && size <= sizeof(message->bytes));
    message->arrival = model->now + (msec_t)rng_below(&model->rng, model->most_delay + 1);
    message->from = node->number;
    message->to = node_at(peer);
    message->session = node->session;
    message->size = size;
    memcpy(message->bytes, payload, size);
    list_append(&model->messages, &message->link);
}

static void deliver(struct model *model, const struct message *message)
{
    struct model_node *node = &model->nodes[message->to];
    const struct ip from = address_of(message->from);
    struct offer offer;

    if (!node->sync || !node->knows[message->from] ||
        message->session != model->nodes[message->from].session)
        return;
    if (offer_decode(&offer, message->bytes, message->size))
        spread_table_on_offer(&node->table, &from, message->session, &offer);
    else
        sync_receive(node->sync, &from, message->bytes, message->size, model->now);
    node->deadline = 0;
}

/* The daemon */

static void on_send(void *context, UNUSED const struct instance_settings *instance,
                    const struct ip *peer, const void *payload, size_t size)
{
    post(context, peer, payload, size);
}

static void on_forward(void *context, UNUSED const struct instance_settings *instance,
                       const struct flow *flow, const struct ip *via)
{
    ((struct model_node *)context)->kernel.forwards[tuple_of(flow)] = node_at(via);
}

static void on_forward_unknown(void *context, UNUSED const struct instance_settings *instance,
                               UNUSED int family, const struct ip *via)
{
    ((struct model_node *)context)->kernel.previous_holder = node_at(via);
}

static void on_loading(UNUSED void *context, UNUSED bool loading)
{
    abort(); /* there are too few flows */
}

static void on_reset(UNUSED void *context, UNUSED const struct flow *flow)
{
    abort(); /* no client is on a node */
}

static void on_client_arrived(UNUSED void *context, UNUSED const struct instance_settings *instance)
{
}

static void run_table(struct model_node *node, const struct ip *holder)
{
    const struct model *model = node->model;
    const struct ip own = address_of(node->number);
    const struct flows_standing flows = sync_standing(node->sync, NULL);

    node->backends = (struct backend_summary){{{own, !node->drained, node->drained}}, .count = 1};
    node->table.view = (struct spread_view){
        .spreads = true,
        .holds = node->holds,
        .would_serve = true,
        .rules_current = true,
        .holder = *holder,
        .next_hop = own,
        .host = {{own}, 1},
        .lease = model->outlasts ? MODEL_LEASE : 0,
        .algorithm = model->algorithm,
        .ports = {API_PORT},
        .port_count = 1,
        .backends = &node->backends,
        .connections = flows.open,
        .activity = flows.version,
    };
    for (int other = 0; other < MODEL_NODES; other++) {
        const struct ip address = address_of(other);
        if (!node->knows[other])
            continue;
        const struct flows_standing copy = sync_standing(node->sync, &address);
        struct spread_peer *peer =
            spread_table_list(&node->table, &address, model->nodes[other].session);
        peer->present = peer->takes_offers = true;
        peer->path = STEERING_WORKS;
        peer->next_hop = copy.next_hop;
        peer->connections = copy.ports[0].open;
        node->table.view.activity += copy.version;
        if (ip_is_set(&copy.next_hop))
            members_list(&node->members, &copy.next_hop, true);
    }
    spread_table_run(&node->table, post, node, model->now);
    members_sweep(&node->members, model->now);
}

static void update(struct model_node *node)
{
    struct ip peers[MODEL_NODES];
    struct flows_view view = {.ipv4 = address_of(node->number),
                              .holds_vip = node->holds,
                              .takes_clients = node->holds,
                              .spread = true,
                              .peers = peers};

    for_each_node (other, node->model) {
        if (node->knows[other->number])
            peers[view.peer_count++] = address_of(other->number);
        if (node->knows[other->number] && other->holds && !node->holds)
            view.holder = address_of(other->number);
    }
    sync_update(node->sync, &view, node->model->now);
    run_table(node, &view.holder);
    node->deadline = 0;
}

static void update_all(struct model *model)
{
    for_each_node (node, model)
        if (node->sync)
            update(node);
}

static void load_daemon(struct model_node *node, const json_t *saved)
{
    const struct instance_settings instance = {
        .family = AF_INET, .virtual_ips = {{VIP}}, .virtual_ip_count = 1};

    node->shared = (struct sync_shared){
        {node, on_send, on_forward, on_forward_unknown, on_loading, on_reset, on_client_arrived},
        SYNC_SLICE};
    node->table = (struct spread_table){0};
    node->members = (struct members){0};
    replace_tables(node);
    int result = sync_new(&node->sync, &node->shared, &instance, rng_next(&node->model->rng), saved,
                          node->model->now);
    assert(result == 0);
    for (unsigned tuple = 0; tuple < MODEL_TUPLES; tuple++)
        if (node->kernel.connections[tuple])
            note(node, tuple, true);
}

void model_start_daemon(struct model *model, int number)
{
    struct model_node *node = &model->nodes[number];

    node->powered = true;
    node->session++;
    load_daemon(node, NULL);
    for_each_node (other, model)
        node->knows[other->number] = other->knows[number] = other != node && other->sync;
    update_all(model);
}

void model_upgrade(struct model *model, int number)
{
    struct model_node *node = &model->nodes[number];
    json_auto_t *flows = sync_save(node->sync), *table = spread_table_save(&node->table);

    sync_free(node->sync);
    model->now++;
    load_daemon(node, flows);
    spread_table_restore(&node->table, table, model->now);
    update(node);
}

void model_kill_daemon(struct model *model, int number)
{
    struct model_node *node = &model->nodes[number];

    if (node->sync)
        sync_free(node->sync);
    node->sync = NULL;
    node->holds = false;
    if (!model->outlasts)
        model_cut_power(model, number); /* its sockets and tables go with it */
}

void model_cut_power(struct model *model, int number)
{
    struct model_node *node = &model->nodes[number];

    if (node->sync)
        sync_free(node->sync);
    node->sync = NULL;
    node->holds = node->powered = false;
    memset(node->kernel.connections, 0, sizeof(node->kernel.connections));
}

void model_declare_gone(struct model *model, int number)
{
    const struct ip address = address_of(number);

    for_each_node (node, model) {
        if (!node->sync || !node->knows[number])
            continue;
        const struct spread_peer *peer = spread_table_find(&node->table, &address);
        bool orphaned = peer && peer->offer.lease && model->nodes[number].powered;
        msec_t until = orphaned ? model->now + peer->offer.lease + RESTART_TIME : 0;
        members_release(&node->members, &address, until);
        if (orphaned)
            sync_peer_orphaned(node->sync, &address, until, model->now);
        else
            sync_peer_gone(node->sync, &address, model->now);
        node->knows[number] = false;
    }
    update_all(model);
}

void model_set_holding(struct model *model, int node, bool holds)
{
    model->nodes[node].holds = holds;
    update_all(model);
}

void model_hand_over(struct model *model, int from, int to)
{
    const struct ip previous = address_of(from);

    sync_inherit(model->nodes[from].sync, &(struct ip){0}, model->now);
    sync_inherit(model->nodes[to].sync, &previous, model->now);
    model->nodes[from].holds = false;
    model_set_holding(model, to, true);
}

void model_step(struct model *model)
{
    msec_t before = model->now;

    model->now += MODEL_STEP;
    list_for_each (link, &model->messages) {
        struct message *message = CONTAINER_OF(link, struct message, link);
        if (message->arrival > model->now)
            continue;
        list_remove(link);
        deliver(model, message);
        free(message);
    }
    if (before / SPREAD_TICK != model->now / SPREAD_TICK)
        update_all(model);
    for_each_node (node, model) {
        struct tickle_burst burst;
        if (!node->sync || node->deadline > model->now)
            continue;
        node->deadline = sync_run(node->sync, &burst, model->now);
        node->shared.budget = SYNC_SLICE;
        for (size_t i = 0; i < burst.count; i++)
            model->tickled[tuple_of(&burst.acks[i].flow)] = true;
    }
}

void model_start(struct model *model)
{
    model->now = SECONDS(100);
    list_init(&model->messages);
    for_each_node (node, model) {
        node->model = model;
        node->number = (int)(node - model->nodes);
    }
    for (int node = 0; node < MODEL_NODES; node++)
        model_start_daemon(model, node);
    model_set_holding(model, 0, true);
}

void model_end(struct model *model)
{
    for (int node = 0; node < MODEL_NODES; node++)
        model_cut_power(model, node);
    list_for_each (link, &model->messages)
        free(CONTAINER_OF(link, struct message, link));
}
