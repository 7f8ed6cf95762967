/* Some nodes' tables in virtual time, with an election that only follows who yields. */
#include "base/random.h"
#include "paths/table.h"
#include "tests/suite.h"

#include <errno.h>

enum {
    MAIN_PORT = 6443,
    EXTRA_PORT = 8132,
    INTERVAL = PATH_INTERVAL,
    LONG_INTERVAL = 2550,
    BUDGET = 96
};

static struct sim_node {
    struct ip address;
    struct path_table table;
    msec_t phase;          /* when it starts, so that the nodes' checks do not coincide */
    uint16_t blocked_port; /* or 0 */
    bool own_address_blocked, refuses;
    bool blind, paused, released;
    bool filtered; /* the switch drops what it sends from others' addresses */
    unsigned probes;
} nodes[3];

static size_t node_count;
static struct sim_node *holder;
static unsigned moves;
static bool holder_blocked;
static double loss;
static struct rng rng;
static msec_t now;

#define for_each_node(node)                                                                        \
    for (struct sim_node * (node) = nodes; (node) < nodes + node_count; (node)++)

static struct sim_node *node_of(const struct path_peer *peer)
{
    return &nodes[peer->address.bytes[3] - 11];
}

static bool arrives(void)
{
    return rng_fraction(&rng) >= loss;
}

/* The table counts a check once the action has returned, so answers wait until after the run. */
static struct {
    struct endpoint endpoint;
    struct ip from;
    bool accepted;
} answers[BUDGET];
static size_t answer_count;

static int check(void *context, const struct path_peer *peer, const struct endpoint *endpoint)
{
    const struct sim_node *from = context, *to = node_of(peer);
    bool blocked = to->blocked_port == endpoint->port || (holder_blocked && to == holder) ||
                   (to->own_address_blocked && ip_equal(&endpoint->ip, &to->address));
    if (!blocked && !from->blind && !to->paused && arrives() && arrives()) {
        answers[answer_count].from = to->address;
        answers[answer_count].accepted = !to->refuses;
        answers[answer_count++].endpoint = *endpoint;
    }
    return 0;
}

static void report(void *context, const struct path_peer *peer, const void *payload, size_t size)
{
    const struct sim_node *from = context;
    struct path_peer *sender = path_table_find(&node_of(peer)->table, &from->address);
    struct path_report decoded;
    if (!path_report_decode(&decoded, payload, size))
        ck_abort_msg("a report cannot be read");
    if (sender && arrives())
        path_peer_on_report(sender, &decoded, now);
}

static void missed(void *context, const struct path_peer *peer)
{
    path_table_recheck(&((struct sim_node *)context)->table, &peer->report.target.mac, now);
}

static void probe(void *context, const struct path_peer *peer)
{
    struct sim_node *from = context;
    from->probes++;
    if (!from->filtered && arrives())
        path_table_on_probe(&node_of(peer)->table, &from->table.view.target.mac, now);
}

static void run_node(struct sim_node *node)
{
    for_each_node (other) {
        if (other == node)
            continue;
        struct path_peer *peer = path_table_list(&node->table, &other->address, 1);
        peer->on_link = true;
        peer->present = !other->paused;
    }
    node->table.view.holds_vip = node == holder;
    answer_count = 0;
    path_table_run(&node->table, &(struct path_actions){node, check, report, missed, probe}, BUDGET,
                   now);
    for (size_t i = 0; i < answer_count; i++)
        path_table_on_answer(&node->table, &answers[i].from, &answers[i].endpoint,
                             answers[i].accepted, now);
}

static void run_for(msec_t duration)
{
    for (msec_t end = now + duration; now < end; now += PATH_TICK) {
        for_each_node (node)
            if (now >= node->phase && !node->paused && !node->released)
                run_node(node);
        for_each_node (node) {
            if (holder->table.yields && node->table.verdict.reach > holder->table.verdict.reach) {
                holder = node;
                moves++;
            }
        }
    }
}

static void start(size_t count, uint64_t seed)
{
    const struct ip vip = {AF_INET, {192, 0, 2, 100}};
    node_count = count;
    holder = nodes;
    rng.state = seed;
    now = SECONDS(1);
    for_each_node (node) {
        node->address = (struct ip){AF_INET, {192, 0, 2, 11 + (node - nodes)}};
        node->phase = now + (msec_t)rng_below(&rng, INTERVAL);
        node->table.view = (struct path_view){
            .target = {.mac = {{2, 0, 0, 0, 0, node - nodes}},
                       .endpoints = {{vip, MAIN_PORT}, {vip, EXTRA_PORT}},
                       .count = 2},
            .ipv4 = node->address,
            .interval = INTERVAL,
            .phase = node->phase,
        };
    }
    run_for(SECONDS(2) + (msec_t)rng_below(&rng, INTERVAL));
    for_each_node (node)
        ck_assert_int_eq(node->table.verdict.reach, REACH_FULL);
}

static void stretch_interval(void)
{
    for_each_node (node) {
        node->table.view.interval = LONG_INTERVAL;
        node->table.view.phase = (msec_t)rng_below(&rng, LONG_INTERVAL);
    }
    run_for(LONG_INTERVAL);
}

static void stop(void)
{
    for_each_node (node)
        path_table_clear(&node->table);
}

static void assert_nobody_yields(msec_t duration)
{
    for (msec_t end = now + duration; now < end;) {
        run_for(PATH_TICK);
        for_each_node (node)
            if (node->table.yields)
                ck_abort_msg("node %td yields at %ld", node - nodes, (long)now);
    }
}

/* Returns the outcome of a handover from the first node to the second, asked for now. */
static int confirm(void)
{
    struct path_result failure;
    int result;
    msec_t since = now;
    while ((result = path_table_confirm(&nodes[0].table, &nodes[1].address, since, now,
                                        &failure)) == -EINPROGRESS) {
        ck_assert_int_lt(now - since, SECONDS(3));
        run_for(PATH_TICK);
    }
    return result;
}

START_TEST(a_blocked_holder_yields_in_time_and_recovers)
{
    start(2 + _i % 2, _i);
    nodes[0].blocked_port = MAIN_PORT;
    run_for(3500);
    ck_assert_uint_eq(moves, 1);
    nodes[0].blocked_port = 0;
    run_for(INTERVAL + 3 * PATH_TICK);
    ck_assert(!nodes[0].table.yields && nodes[0].table.verdict.reach == REACH_FULL);
}
END_TEST

START_TEST(a_firewall_that_comes_and_goes_on_all_nodes_moves_nothing)
{
    start(2 + _i % 2, _i);
    if (_i >= 8)
        stretch_interval();
    for (int blocked = 1; blocked >= 0; blocked--) {
        for_each_node (node) {
            node->blocked_port = blocked ? MAIN_PORT : 0;
            assert_nobody_yields(200);
        }
        assert_nobody_yields(SECONDS(10));
        for_each_node (node)
            ck_assert_int_eq(node->table.verdict.reach, blocked ? REACH_NONE : REACH_FULL);
        ck_assert_int_eq(confirm(), 0);
    }
}
END_TEST

START_TEST(an_hour_of_loss_moves_nothing_and_a_blocked_holder_still_yields_once)
{
    start(2 + _i % 2, _i);
    loss = 0.3;
    for (msec_t end = now + MINUTES(60); now < end;) {
        run_for(PATH_TICK);
        if (nodes[0].table.verdict.reach != REACH_FULL)
            ck_abort_msg("the holder is doubted at %ld", (long)now);
    }
    nodes[0].blocked_port = MAIN_PORT;
    run_for(SECONDS(5));
    ck_assert_uint_eq(moves, 1);
    run_for(MINUTES(10));
    ck_assert(moves == 1 && nodes[0].table.yields);
}
END_TEST

START_TEST(a_node_that_reaches_nobody_condemns_nobody)
{
    start(3, _i);
    nodes[0].blind = true;
    ck_assert_int_eq(confirm(), 0);
    assert_nobody_yields(SECONDS(10));
    for_each_node (node)
        ck_assert_int_eq(node->table.verdict.reach, REACH_FULL);
}
END_TEST

START_TEST(a_handover_waits_for_a_fresh_check)
{
    start(2 + _i % 2, _i);
    ck_assert_int_eq(confirm(), 0);
    nodes[1].blocked_port = _i % 4 < 2 ? MAIN_PORT : EXTRA_PORT;
    ck_assert_int_eq(confirm(), -EHOSTUNREACH);
}
END_TEST

START_TEST(the_main_port_counts_for_more_than_another)
{
    start(3, 0);
    for_each_node (node)
        node->blocked_port = EXTRA_PORT;
    assert_nobody_yields(SECONDS(10));
    nodes[0].blocked_port = MAIN_PORT;
    run_for(SECONDS(5));
    ck_assert_uint_eq(moves, 1);
}
END_TEST

START_TEST(a_blocked_node_stays_in_doubt_through_an_upgrade_of_either)
{
    start(2, _i);
    nodes[1].blocked_port = MAIN_PORT;
    run_for(SECONDS(5));
    struct path_table *upgraded = &nodes[_i % 2].table;
    path_table_clear(upgraded);
    *upgraded = (struct path_table){upgraded->view};
    for (msec_t end = now + SECONDS(5); now < end;) {
        run_for(PATH_TICK);
        ck_assert(path_table_doubts(&nodes[0].table, nodes[0].table.peers[0]));
    }
}
END_TEST

START_TEST(a_paused_machine_is_not_found_unreachable)
{
    start(3, 0);
    nodes[0].paused = true;
    run_for(SECONDS(5));
    nodes[0].paused = false;
    run_for(PATH_TICK);
    ck_assert_int_eq(nodes[0].table.verdict.reach, REACH_FULL);
}
END_TEST

START_TEST(a_peer_that_stops_reporting_is_not_known_to_be_better)
{
    start(3, 0);
    nodes[2].released = true;
    run_for(SECONDS(11));
    nodes[0].blocked_port = nodes[1].blocked_port = MAIN_PORT;
    assert_nobody_yields(SECONDS(10));
    ck_assert_int_eq(nodes[0].table.verdict.reach, REACH_NONE);
}
END_TEST

START_TEST(a_fault_that_follows_the_vip_does_not_keep_it_moving)
{
    start(2 + _i % 2, _i);
    holder_blocked = true;
    run_for(MINUTES(9));
    ck_assert_uint_le(moves, 2 * node_count);

    holder_blocked = false;
    run_for(SECONDS(10));
    moves = 0;
    holder->blocked_port = MAIN_PORT;
    run_for(SECONDS(5));
    ck_assert_uint_eq(moves, 1);
}
END_TEST

START_TEST(a_long_interval_is_paid_only_to_notice)
{
    start(2 + _i % 2, _i);
    stretch_interval();
    nodes[0].blocked_port = MAIN_PORT;
    run_for(LONG_INTERVAL + SECONDS(3));
    ck_assert_uint_eq(moves, 1);
}
END_TEST

START_TEST(the_one_node_that_all_firewalls_admit_is_untested)
{
    start(3, _i);
    nodes[1].blind = nodes[2].blind = true;
    assert_nobody_yields(SECONDS(10));
    ck_assert_int_eq(nodes[0].table.verdict.reach, REACH_UNTESTED);
    ck_assert(!path_table_doubts(&nodes[1].table, nodes[1].table.peers[0]));
}
END_TEST

START_TEST(two_blocked_nodes_of_three_yield_to_the_third)
{
    start(3, _i);
    nodes[0].blocked_port = nodes[1].blocked_port = _i % 2 ? MAIN_PORT : EXTRA_PORT;
    run_for(3500);
    ck_assert(holder == &nodes[2] && moves == 1 && nodes[1].table.yields);
}
END_TEST

START_TEST(a_pass_at_the_vip_outweighs_the_own_address_and_condemns_no_backup)
{
    start(2 + _i % 2, _i);
    for_each_node (node) {
        struct path_target *target = &node->table.view.target;
        *target =
            (struct path_target){.endpoints = {{node->address, MAIN_PORT}, target->endpoints[0]},
                                 .count = node == holder ? 2 : 1,
                                 .holder_only = true};
        node->own_address_blocked = node == holder || _i >= 2;
    }
    assert_nobody_yields(SECONDS(10));
    ck_assert_int_eq(holder->table.verdict.reach, REACH_FULL);
    ck_assert_int_eq(confirm(), 0);

    holder->blocked_port = MAIN_PORT;
    run_for(SECONDS(5));
    ck_assert_uint_eq(moves, _i < 2);
}
END_TEST

START_TEST(refusals_are_excused_only_until_a_node_has_been_reached)
{
    start(3, 0);
    for_each_node (node) {
        path_table_clear(&node->table);
        node->table = (struct path_table){node->table.view};
        node->table.view.may_refuse = true;
    }
    const enum reach verdicts[] = {REACH_UNTESTED, REACH_FULL, REACH_NONE};
    for (size_t i = 0; i < ARRAY_SIZE(verdicts); i++) {
        for_each_node (node)
            node->refuses = verdicts[i] != REACH_FULL;
        assert_nobody_yields(SECONDS(10));
        for_each_node (node)
            ck_assert_int_eq(node->table.verdict.reach, verdicts[i]);
    }
}
END_TEST

static enum steering_path steering(size_t from, size_t to)
{
    const struct path_table *table = &nodes[from].table;
    return path_table_steering(table, path_table_find(table, &nodes[to].address), now);
}

static void start_spreading(void)
{
    for_each_node (node)
        node->table.view.target.spreads = true;
}

START_TEST(probes_go_only_between_nodes_that_spread)
{
    start(3, 0);
    ck_assert(nodes[0].probes == 0 && steering(0, 1) == STEERING_UNWANTED);
    nodes[0].table.view.target.spreads = nodes[1].table.view.target.spreads = true;
    run_for(SECONDS(1));
    ck_assert(steering(0, 1) == STEERING_WORKS && steering(1, 0) == STEERING_WORKS);
    ck_assert(nodes[2].probes == 0 && steering(0, 2) == STEERING_UNWANTED);
}
END_TEST

START_TEST(a_path_that_drops_probes_never_passes_until_it_heals)
{
    start(3, _i);
    nodes[0].filtered = true;
    start_spreading();
    for (msec_t end = now + SECONDS(3); now < end;) {
        run_for(PATH_TICK);
        ck_assert_int_ne(steering(0, 1), STEERING_WORKS);
    }
    ck_assert(steering(0, 1) == STEERING_PROBES_LOST && steering(1, 0) == STEERING_WORKS);
    nodes[0].filtered = false;
    run_for(INTERVAL);
    ck_assert(steering(0, 1) == STEERING_WORKS && moves == 0);
}
END_TEST

START_TEST(a_path_that_begins_to_drop_either_kind_fails_in_time)
{
    start(3, _i);
    start_spreading();
    run_for(SECONDS(2));
    nodes[0].filtered = true;
    nodes[2].blocked_port = _i % 2 ? MAIN_PORT : EXTRA_PORT;
    run_for(SECONDS(2) + INTERVAL);
    ck_assert(steering(0, 1) == STEERING_PROBES_LOST && steering(1, 2) == STEERING_CHECKS_FAIL);
}
END_TEST

START_TEST(neither_loss_nor_an_upgrade_of_the_peer_fails_a_path)
{
    start(2, _i);
    start_spreading();
    run_for(SECONDS(2));
    loss = 0.1;
    for (int tick = 1; tick < 5000; tick++) {
        if (tick % 500 == 0)
            path_table_clear(&nodes[1].table);
        run_for(PATH_TICK);
        if (steering(0, 1) == STEERING_PROBES_LOST || steering(0, 1) == STEERING_CHECKS_FAIL)
            ck_abort_msg("the path fails at tick %d", tick);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_loop_test(tests, a_blocked_holder_yields_in_time_and_recovers, 0, 8);
    tcase_add_loop_test(tests, a_firewall_that_comes_and_goes_on_all_nodes_moves_nothing, 0, 64);
    tcase_add_loop_test(tests, an_hour_of_loss_moves_nothing_and_a_blocked_holder_still_yields_once,
                        0, 2);
    tcase_add_loop_test(tests, a_node_that_reaches_nobody_condemns_nobody, 0, 4);
    tcase_add_loop_test(tests, a_handover_waits_for_a_fresh_check, 0, 8);
    tcase_add_test(tests, the_main_port_counts_for_more_than_another);
    tcase_add_loop_test(tests, a_blocked_node_stays_in_doubt_through_an_upgrade_of_either, 0, 4);
    tcase_add_test(tests, a_paused_machine_is_not_found_unreachable);
    tcase_add_test(tests, a_peer_that_stops_reporting_is_not_known_to_be_better);
    tcase_add_loop_test(tests, a_fault_that_follows_the_vip_does_not_keep_it_moving, 0, 2);
    tcase_add_loop_test(tests, a_long_interval_is_paid_only_to_notice, 0, 8);
    tcase_add_loop_test(tests, the_one_node_that_all_firewalls_admit_is_untested, 0, 4);
    tcase_add_loop_test(tests, two_blocked_nodes_of_three_yield_to_the_third, 0, 4);
    tcase_add_loop_test(tests, a_pass_at_the_vip_outweighs_the_own_address_and_condemns_no_backup,
                        0, 4);
    tcase_add_test(tests, probes_go_only_between_nodes_that_spread);
    tcase_add_loop_test(tests, a_path_that_drops_probes_never_passes_until_it_heals, 0, 4);
    tcase_add_loop_test(tests, a_path_that_begins_to_drop_either_kind_fails_in_time, 0, 4);
    tcase_add_loop_test(tests, neither_loss_nor_an_upgrade_of_the_peer_fails_a_path, 0, 4);
    tcase_add_test(tests, refusals_are_excused_only_until_a_node_has_been_reached);
}
