/*
 * Seeded histories of clients that reuse their few tuples, while nodes die, return, hand over, hold
 * together, upgrade and are drained, and the channel loses messages. No packet circles; none of a
 * living connection reaches another node's socket or is reset; the clients of dead ones are woken;
 * and nothing is left at the end.
 */
#include "tests/spread/model.h"
#include "tests/suite.h"

#include <stdlib.h>

enum { SEEDS = 50, EVENTS = 25 };
/* By then every node has heard of a flow, or of a drain, despite the loss. */
enum { REPORTED_WITHIN = SECONDS(3), WOKEN_WITHIN = SECONDS(15) };

static struct model *model;
static int holder, rival;
static uint32_t last_serial;
static bool quiet; /* no client opens or closes */
static msec_t drained_at[MODEL_NODES];

static struct client {
    uint32_t serial; /* 0 while it has no connection */
    int server;
    msec_t dead_since; /* its connection; or 0 */
} clients[MODEL_TUPLES];

static unsigned connections[MODEL_NODES], packets_delivered;

static unsigned pick(unsigned bound)
{
    return rng_below(&model->rng, bound);
}

static int first_hop(void)
{
    return rival != NO_NODE && pick(2) ? rival : holder;
}

static bool lives(unsigned tuple)
{
    const struct client *client = &clients[tuple];
    return model->nodes[client->server].kernel.connections[tuple] == client->serial;
}

static void send_packet(unsigned tuple)
{
    struct client *client = &clients[tuple];
    int outcome = model_send(model, first_hop(), tuple);

    if (outcome == PACKET_CIRCLED)
        ck_abort_msg("a packet of tuple %u circles at %ld", tuple, (long)model->now);
    if (lives(tuple) && outcome != client->server && outcome != PACKET_DROPPED)
        ck_abort_msg("at %ld, a packet of tuple %u for node %d meets %d", (long)model->now, tuple,
                     client->server, outcome);
    packets_delivered += outcome >= 0;
    if (!lives(tuple) && outcome != PACKET_DROPPED)
        client->serial = 0;
}

static void open_connection(unsigned tuple)
{
    struct client *client = &clients[tuple];
    int at = first_hop(), server = model_connect(model, at, tuple, ++last_serial);

    if (server < 0)
        return;
    if (server != at && model->nodes[server].drained &&
        model->now - drained_at[server] > REPORTED_WITHIN)
        ck_abort_msg("at %ld, drained node %d gets a connection", (long)model->now, server);
    client->serial = last_serial;
    client->server = server;
    client->dead_since = 0;
    connections[server]++;
}

static void close_connection(unsigned tuple)
{
    model_close(model, clients[tuple].server, tuple);
    clients[tuple].serial = 0;
}

/* Odd tuples are silent once they are open. */
static void run_client(unsigned tuple)
{
    struct client *client = &clients[tuple];
    bool tickled = model->tickled[tuple];

    model->tickled[tuple] = false;
    if (client->serial && !lives(tuple) && !client->dead_since)
        client->dead_since = model->now;
    if (holder == NO_NODE)
        return;

    if (!client->serial) {
        if (!quiet && pick(200) == 0)
            open_connection(tuple);
    } else if (!quiet && lives(tuple) && pick(tuple % 3 ? 2000 : 50) == 0) {
        close_connection(tuple);
    } else if (tickled || (tuple % 2 == 0 && pick(10) == 0)) {
        send_packet(tuple);
    } else if (client->dead_since && model->now - client->dead_since > WOKEN_WITHIN) {
        ck_abort_msg("at %ld, the client of tuple %u still waits", (long)model->now, tuple);
    }
}

static void run_for(msec_t duration)
{
    for (msec_t end = model->now + duration; model->now < end;) {
        model_step(model);
        for (unsigned tuple = 0; tuple < MODEL_TUPLES; tuple++)
            run_client(tuple);
    }
}

/* A flow that no peer has heard of dies with the holder's memory of it. */
static void await_reports(void)
{
    quiet = true;
    run_for(REPORTED_WITHIN);
    quiet = false;
}

static int pick_backup(void)
{
    return (holder + 1 + (int)pick(MODEL_NODES - 1)) % MODEL_NODES;
}

static void lose_node(int node, bool power)
{
    int successor = node == holder ? pick_backup() : holder;

    await_reports();
    (power ? model_cut_power : model_kill_daemon)(model, node);
    holder = node == holder ? NO_NODE : holder;
    quiet = true;
    run_for(pick(400));
    quiet = false;
    model_declare_gone(model, node);
    model_set_holding(model, holder = successor, true);
    run_for(pick(model->nodes[node].powered ? MODEL_LEASE : SECONDS(12)));
    model_start_daemon(model, node);
}

static void hand_over(void)
{
    int successor = pick_backup();

    model_hand_over(model, holder, successor);
    holder = successor;
}

static void hold_together(void)
{
    await_reports();
    quiet = true;
    model_set_holding(model, rival = pick_backup(), true);
    run_for(pick(SECONDS(2)));
    int loser = pick(2) ? rival : holder;
    holder = holder + rival - loser;
    rival = NO_NODE;
    model_set_holding(model, loser, false);
    quiet = false;
}

static void disturb(void)
{
    int node = pick(2) ? holder : pick_backup();

    switch (pick(6)) {
    case 0:
    case 1:
        lose_node(node, pick(2));
        break;
    case 2:
        hand_over();
        break;
    case 3:
        hold_together();
        break;
    case 4:
        model_upgrade(model, node);
        break;
    default:
        model->nodes[node].drained ^= true;
        drained_at[node] = model->now;
    }
}

static void check_nothing_is_left(void)
{
    quiet = true;
    run_for(WOKEN_WITHIN);
    for (unsigned tuple = 0; tuple < MODEL_TUPLES; tuple++) {
        if (clients[tuple].serial) {
            ck_assert_int_eq(model_send(model, holder, tuple), clients[tuple].server);
            model_close(model, clients[tuple].server, tuple);
        }
        clients[tuple].serial = 0;
    }
    run_for(SECONDS(40)); /* closed flows are forwarded for 30 s */
    for (int number = 0; number < MODEL_NODES; number++) {
        const struct model_node *node = &model->nodes[number];
        struct flow_counts counts = {0};
        sync_count(node->sync, &counts);
        ck_assert_uint_eq(counts.own + counts.replicated + counts.forwarded, 0);
        ck_assert(node->members.count == MODEL_NODES - 1 &&
                  node->kernel.previous_holder == NO_NODE);
        for (unsigned tuple = 0; tuple < MODEL_TUPLES; tuple++)
            ck_assert_int_eq(node->kernel.forwards[tuple], NO_NODE);
    }
}

START_TEST(a_connection_dies_only_with_its_own_node)
{
    static const enum algorithm algorithms[] = {ALGORITHM_ROUND_ROBIN, ALGORITHM_LEAST_CONNECTIONS,
                                                ALGORITHM_FAILOVER};
    model = calloc(1, sizeof(*model));
    model->rng.state = _i;
    model->outlasts = _i % 2;
    model->algorithm = algorithms[_i % 3];
    model->loss = rng_fraction(&model->rng) * 0.1;
    model->most_delay = pick(30);
    rival = NO_NODE;
    model_start(model);

    for (int event = 0; event < EVENTS; event++) {
        run_for(pick(SECONDS(4)));
        disturb();
    }
    check_nothing_is_left();
    ck_assert_uint_gt(packets_delivered, 1000);
    for (int node = 0; node < MODEL_NODES && model->algorithm != ALGORITHM_FAILOVER; node++)
        ck_assert_uint_gt(connections[node], 0);
    model_end(model);
    free(model);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_connection_dies_only_with_its_own_node, 0, SEEDS);
}
