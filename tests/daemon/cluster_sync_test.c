/* Nodes that share their tables over a network that loses and reorders, in virtual time. */
#include "base/random.h"
#include "daemon/cluster/policy.h"
#include "daemon/cluster/record.h"
#include "tests/suite.h"

enum {
    NODES = 4,
    SEEDS = 20,
    STEP = 100,
    TICK = 20,
    MAX_DELAY = 300,
    IN_FLIGHT = 256,
    PORT = 6443
};

static struct sim_node {
    struct cluster_sync sync;
    bool up;
    msec_t step_at;
    json_t *disk;
    size_t sent, pages;
} nodes[NODES];

static struct {
    struct node_payload payload; /* `node` is its sender */
    size_t to;
    msec_t due; /* 0 while it is free */
} packets[IN_FLIGHT];

static struct rng rng;
static msec_t now;
static double loss;

static struct ip address_of(size_t index)
{
    return (struct ip){AF_INET, {192, 0, 2, (uint8_t)(11 + index)}};
}

static void on_send(void *context, const struct node_payload *payload)
{
    struct sim_node *node = context;

    node->sent++;
    node->pages += payload->bytes[1] == PAYLOAD_CLUSTER_ENTRIES;
    if (rng_fraction(&rng) < loss)
        return;
    for (size_t i = 0; i < IN_FLIGHT; i++) {
        if (packets[i].due)
            continue;
        packets[i].payload = *payload;
        packets[i].payload.node = address_of(node - nodes);
        packets[i].to = payload->node.bytes[3] - 11;
        packets[i].due = now + 1 + (msec_t)rng_below(&rng, MAX_DELAY);
        return;
    }
}

static void on_merged(UNUSED void *context, UNUSED const struct cluster_entry *entry,
                      UNUSED enum entry_state before, UNUSED const struct ip *sender)
{
}

static void start(struct sim_node *node)
{
    bool maintenance = false;

    node->sync = (struct cluster_sync){{node, on_send, on_merged}, rng_next(&rng)};
    if (node->disk)
        ck_assert_int_eq(cluster_record_parse(&node->sync.table, &maintenance, node->disk, NULL),
                         0);
    node->sync.maintenance = maintenance ? ENTRY_ON : ENTRY_OFF;
    node->up = true;
    node->step_at = now + (msec_t)rng_below(&rng, STEP);
}

static void stop(struct sim_node *node, bool keeps_disk)
{
    json_decref(node->disk);
    node->disk = keeps_disk
                     ? cluster_record_to_json(&node->sync.table, node->sync.maintenance == ENTRY_ON)
                     : NULL;
    node->up = false;
}

/* Each serves from its own API server alone. */
static void step(struct sim_node *node)
{
    const struct node_status status = {
        .loads = {{{{AF_INET, {127, 0, 0, 1}}, PORT}, .in_service = true}}, .load_count = 1};
    struct node_view view = {.self.address = address_of(node - nodes)};

    for (size_t i = 0; i < NODES; i++)
        if (nodes[i].up && &nodes[i] != node)
            view.nodes[view.count++] = (struct live_node){{address_of(i)}, true, true};
    cluster_sync_set_view(&node->sync, &view, now);
    for (size_t i = 0; i < IN_FLIGHT; i++) {
        if (!packets[i].due || packets[i].due > now || &nodes[packets[i].to] != node)
            continue;
        packets[i].due = 0;
        cluster_sync_receive(&node->sync, &packets[i].payload, now);
    }
    ck_assert_int_eq(cluster_sync_assert_own(&node->sync), 0);
    cluster_sync_send(&node->sync, &status, now);
    node->step_at = now + STEP;
}

static void run(msec_t duration)
{
    for (msec_t end = now + duration; now < end; now += TICK)
        for (size_t i = 0; i < NODES; i++)
            if (nodes[i].up && now >= nodes[i].step_at)
                step(&nodes[i]);
}

static bool is_synced(const struct sim_node *node)
{
    for_each_member (member, &node->sync)
        if (!cluster_member_agrees(&node->sync, member))
            return false;
    return true;
}

static void await_sync(const struct sim_node *node)
{
    run(STEP + TICK);
    for (msec_t end = now + SECONDS(60); !is_synced(node); run(TICK))
        if (now > end)
            ck_abort_msg("the tables do not converge");
}

static void begin(uint64_t seed, double share_lost, size_t count)
{
    rng.state = seed;
    loss = share_lost;
    now = SECONDS(1);
    memset(packets, 0, sizeof(packets));
    for (size_t i = 0; i < count; i++)
        start(&nodes[i]);
    run(STEP + TICK);
}

static void end(void)
{
    for (size_t i = 0; i < NODES; i++)
        stop(&nodes[i], false);
}

static void set_drain(struct sim_node *node, size_t backend, bool drained)
{
    const struct cluster_entry entry = {{address_of(backend)}, PORT};

    ck_assert_int_eq(cluster_sync_write(&node->sync, entry, drained ? ENTRY_ON : ENTRY_OFF), 0);
}

static bool has_drain(const struct sim_node *node, size_t backend)
{
    const struct ip address = address_of(backend);
    const struct cluster_entry *entry = cluster_table_find(&node->sync.table, &address, PORT);

    return entry && entry->state == ENTRY_ON;
}

static size_t count_up(void)
{
    size_t count = 0;

    for (size_t i = 0; i < NODES; i++)
        count += nodes[i].up;
    return count;
}

/* One node stays up, and the last to leave has handed on all that it knew. */
static void come_or_go(struct sim_node *node)
{
    if (!node->up) {
        start(node);
    } else if (count_up() > 1) {
        await_sync(node);
        stop(node, rng_below(&rng, 4) > 0);
    }
}

START_TEST(the_last_command_holds_on_every_node_whoever_was_away)
{
    bool drained[NODES] = {false};

    begin(_i, 0.3, NODES);
    for (int turn = 0; turn < 60; turn++) {
        struct sim_node *node = &nodes[rng_below(&rng, NODES)];
        size_t backend = rng_below(&rng, NODES);
        if (!node->up || rng_below(&rng, 3) == 0) {
            come_or_go(node);
            continue;
        }
        await_sync(node);
        if (rng_below(&rng, 4) == 0)
            node->sync.maintenance = node->sync.maintenance == ENTRY_ON ? ENTRY_OFF : ENTRY_ON;
        else
            set_drain(node, backend, drained[backend] = rng_below(&rng, 2));
        await_sync(node);
    }
    for (size_t i = 0; i < NODES; i++)
        if (!nodes[i].up)
            start(&nodes[i]);
    run(SECONDS(20));
    for (size_t i = 0; i < NODES; i++) {
        for (size_t j = 0; j < NODES; j++) {
            ck_assert_int_eq(has_drain(&nodes[i], j), drained[j]);
            ck_assert_int_eq(cluster_table_maintenance(&nodes[i].sync.table, &nodes[j].sync.self),
                             nodes[j].sync.maintenance);
        }
    }
}

/* As the command does, which decides after 3 s even if a member has not answered. */
START_TEST(nodes_that_ask_at_once_never_all_go)
{
    static const struct usage_list no_backends;
    size_t count = 2 + _i % (NODES - 1), gone = 0;
    bool lossy = _i % 2;
    msec_t ask_at[NODES] = {0};

    begin(_i, lossy ? 0.6 : 0, count);
    for (size_t i = 0; i < count; i++)
        ask_at[i] = now + SECONDS(1) + TICK * (msec_t)rng_below(&rng, 20);
    for (; now < SECONDS(8); run(TICK)) {
        for (size_t i = 0; i < count; i++) {
            struct cluster_sync *sync = &nodes[i].sync;
            if (now == ask_at[i])
                sync->maintenance = ENTRY_REQUESTED;
            else if (sync->maintenance == ENTRY_REQUESTED &&
                     (is_synced(&nodes[i]) || now >= ask_at[i] + SECONDS(3)))
                sync->maintenance =
                    policy_find_replacement(sync, &no_backends) ? ENTRY_ON : ENTRY_OFF;
            cluster_sync_assert_own(sync);
        }
    }
    for (size_t i = 0; i < count; i++)
        gone += nodes[i].sync.maintenance == ENTRY_ON;
    ck_assert_uint_lt(gone, count);
    ck_assert(lossy || gone > 0);
}

START_TEST(opposite_commands_at_once_leave_the_backend_in_service)
{
    begin(1, 0, NODES);
    set_drain(&nodes[0], 2, true);
    set_drain(&nodes[1], 2, false);
    run(SECONDS(3));
    for (size_t i = 0; i < NODES; i++)
        ck_assert(is_synced(&nodes[i]) && !has_drain(&nodes[i], 2));
}

START_TEST(a_forged_entry_can_be_overruled)
{
    const struct cluster_entry drain = {{address_of(2)}, PORT, ENTRY_ON, INT64_MAX};
    const struct cluster_entry maintenance = {{address_of(1)}, 0, ENTRY_ON, INT64_MAX};
    static struct cluster_table forged;
    struct node_payload payload = {address_of(3)};
    size_t cursor = 0;

    begin(1, 0, NODES);
    cluster_table_merge(&forged, &drain);
    cluster_table_merge(&forged, &maintenance);
    entry_page_encode(&payload, &forged, &cursor);
    cluster_sync_receive(&nodes[0].sync, &payload, now);
    run(SECONDS(3));
    ck_assert(has_drain(&nodes[1], 2));
    set_drain(&nodes[1], 2, false);
    run(SECONDS(3));
    ck_assert(!has_drain(&nodes[0], 2));
    ck_assert_int_eq(cluster_table_maintenance(&nodes[0].sync.table, &maintenance.node), ENTRY_OFF);
}

START_TEST(full_tables_converge_keep_their_drains_and_fall_quiet)
{
    begin(_i, 0.2, NODES);
    for (size_t i = 0; i < NODES; i++) {
        set_drain(&nodes[i], i, true);
        for (unsigned port = 1; port <= MAX_ENTRIES; port++)
            cluster_sync_write(&nodes[i].sync, (struct cluster_entry){{address_of(i)}, port},
                               ENTRY_OFF);
    }
    run(SECONDS(20));
    nodes[0].sent = nodes[0].pages = 0;
    run(SECONDS(10));
    ck_assert_uint_eq(nodes[0].pages, 0);
    ck_assert_uint_le(nodes[0].sent, 10 * (NODES - 1));
    for (size_t i = 0; i < NODES; i++)
        ck_assert(is_synced(&nodes[i]) && has_drain(&nodes[0], i));
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, end);
    tcase_add_loop_test(tests, the_last_command_holds_on_every_node_whoever_was_away, 0, SEEDS);
    tcase_add_loop_test(tests, nodes_that_ask_at_once_never_all_go, 0, 3 * SEEDS);
    tcase_add_test(tests, opposite_commands_at_once_leave_the_backend_in_service);
    tcase_add_test(tests, a_forged_entry_can_be_overruled);
    tcase_add_loop_test(tests, full_tables_converge_keep_their_drains_and_fall_quiet, 0, 2);
}
