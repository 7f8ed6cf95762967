/* What replication does differently when every node serves. A holds the VIP. */
#include "tests/flows/network.h"
#include "tests/suite.h"

enum { A, B, C, FLOW = 2, DELAY = 100, LEASE = SECONDS(4), LINGER = SECONDS(30) };

static struct network *network;

static void set_up(void)
{
    network = network_new(1);
    network->spread = true;
    network_elect(network, A);
}

static void tear_down(void)
{
    network_free(network);
}

static int via(int node, unsigned flow)
{
    return network->nodes[node].via[flow] - 1;
}

static void note(int node, unsigned flow, bool open, msec_t then)
{
    network_note(network, node, flow, open);
    network_run(network, then);
}

static void kill_daemon(int node)
{
    const struct ip address = node_address(node, AF_INET);

    network_crash(network, node);
    for (int other = 0; other < NODES; other++)
        if (other != node)
            sync_peer_orphaned(network->nodes[other].sync, &address, network->now + LEASE,
                               network->now);
    network_elect(network, node == A ? B : A);
}

START_TEST(only_a_flow_that_lasts_is_forwarded)
{
    note(B, 0, true, 0);
    note(B, FLOW, true, DELAY - 10);
    ck_assert_int_eq(via(A, FLOW), NOBODY);
    note(B, 0, false, 20);
    ck_assert(via(A, FLOW) == B && via(C, FLOW) == B && via(A, 0) == NOBODY);
}

START_TEST(a_reused_slot_waits_for_its_own_delay)
{
    note(B, 0, true, DELAY / 2);
    note(B, 0, false, 2);
    note(B, FLOW, true, DELAY - 10);
    ck_assert_int_eq(via(A, FLOW), NOBODY);
    network_run(network, 20);
    ck_assert_int_eq(via(A, FLOW), B);
}

START_TEST(a_new_holder_forwards_young_flows_at_once)
{
    note(C, FLOW, true, 5);
    if (_i) {
        network_hand_over(network, B);
    } else {
        network_crash(network, A);
        network_declare_gone(network, A);
    }
    ck_assert_int_eq(via(B, FLOW), C);
    note(C, 0, true, 5);
    ck_assert_int_eq(via(B, 0), C);
}

START_TEST(more_new_flows_than_can_wait_are_all_forwarded)
{
    for (unsigned i = 0; i < FLOW_NUMBERS; i++)
        network_note(network, B, i, true);
    network_run(network, SECONDS(1));
    ck_assert_uint_eq(network_counts(network, A).forwarded, FLOW_NUMBERS);
}

START_TEST(a_tuple_that_returns_to_its_first_node_outlasts_both_closes)
{
    note(B, FLOW, true, SECONDS(1));
    note(B, FLOW, false, SECONDS(10));
    note(C, FLOW, true, SECONDS(1));
    ck_assert_int_eq(via(A, FLOW), C);
    note(C, FLOW, false, SECONDS(10));
    note(B, FLOW, true, DELAY + 5);
    for (int second = 0; second < 60; second++) {
        ck_assert(via(A, FLOW) == B && via(C, FLOW) == B && via(B, FLOW) == NOBODY);
        network_run(network, SECONDS(1));
    }
    note(B, FLOW, false, LINGER + 10);
    ck_assert(via(A, FLOW) == NOBODY && via(C, FLOW) == NOBODY);
}

START_TEST(a_node_that_serves_a_tuple_forwards_it_no_more)
{
    note(B, FLOW, true, SECONDS(1));
    if (_i)
        note(B, FLOW, false, SECONDS(1));
    note(A, FLOW, true, 0);
    ck_assert_int_eq(via(A, FLOW), NOBODY);
    note(B, FLOW, false, LINGER + 10);
    ck_assert_int_eq(via(A, FLOW), NOBODY);
}

/* The client's reset was lost, so one node still has the connection that the tuple had before. */
START_TEST(a_stale_flow_does_not_win_its_tuple_back_when_the_vip_moves)
{
    int stale = _i % NODES, serving = (stale + 1 + _i / NODES) % NODES;

    note(stale, FLOW, true, SECONDS(11));
    note(serving, FLOW, true, SECONDS(1));
    for (int move = 1; move <= 2 * NODES; move++) {
        int holder = move % NODES;
        network_hand_over(network, holder);
        network_run(network, SECONDS(1));
        ck_assert_int_eq(via(holder, FLOW), holder == serving ? NOBODY : serving);
    }
}

START_TEST(an_orphan_is_forwarded_for_its_lease_and_then_tickled)
{
    int dead = _i ? A : B, holder = _i ? B : A;

    note(dead, FLOW, true, SECONDS(1));
    kill_daemon(dead);
    network_run(network, LEASE - 10);
    ck_assert(via(holder, FLOW) == dead && via(C, FLOW) == dead);
    ck_assert_uint_eq(network_counts(network, holder).tickled, 0);
    network_run(network, 20);
    ck_assert(via(holder, FLOW) == NOBODY && via(C, FLOW) == NOBODY);
    ck_assert_uint_eq(network_counts(network, holder).tickled, 1);
}

START_TEST(a_restarted_daemon_claims_what_lives_without_a_gap)
{
    note(B, 0, true, 0);
    note(B, FLOW, true, SECONDS(1));
    kill_daemon(B);
    network_run(network, LEASE - 100);
    network_boot(network, B);
    network_run(network, SECONDS(1));
    ck_assert_int_eq(via(A, FLOW), B);
    network_note(network, B, FLOW, true);
    for (int step = 0; step < 2000; step++) {
        network_run(network, 10);
        ck_assert_int_eq(via(A, FLOW), B);
    }
    ck_assert(via(A, 0) == NOBODY && network->nodes[A].tickles[0] > 0);
    ck_assert_uint_eq(network->nodes[A].tickles[FLOW], 0);
}

START_TEST(a_holder_that_restarts_before_the_vip_has_moved_leaves_no_gap)
{
    const struct ip address = node_address(A, AF_INET);

    note(A, FLOW, true, SECONDS(1));
    network_crash(network, A);
    sync_peer_orphaned(network->nodes[B].sync, &address, network->now + LEASE, network->now);
    network_boot(network, A);
    note(A, FLOW, true, 10);
    ck_assert_int_eq(via(B, FLOW), A);
}

START_TEST(unknown_packets_go_to_an_orphaned_holder_for_its_lease)
{
    const struct ip address = node_address(A, AF_INET);

    kill_daemon(A);
    sync_inherit(network->nodes[B].sync, &address, network->now);
    network_run(network, LEASE - 10);
    ck_assert_int_eq(network->nodes[B].unknown_via[0] - 1, A);
    network_run(network, 20);
    ck_assert_int_eq(network->nodes[B].unknown_via[0] - 1, NOBODY);
}

START_TEST(a_death_soon_after_a_handover_wakes_its_clients)
{
    note(C, FLOW, true, SECONDS(1));
    network_hand_over(network, B);
    network_run(network, SECONDS(1));
    network_crash(network, C);
    network_declare_gone(network, C);
    network_run(network, 600);
    ck_assert_int_eq(network->nodes[B].unknown_via[0] - 1, NOBODY);
    unsigned unanswered = network->nodes[B].tickles[FLOW];
    network_run(network, 400);
    ck_assert_uint_gt(network->nodes[B].tickles[FLOW], unanswered);
}

START_TEST(a_tuple_that_the_dead_holder_reused_is_not_sent_to_its_earlier_node)
{
    note(C, FLOW, true, SECONDS(1));
    note(C, FLOW, false, SECONDS(10));
    note(A, FLOW, true, SECONDS(1));
    network_crash(network, A);
    network_declare_gone(network, A);
    network_elect(network, B);
    ck_assert_int_eq(via(B, FLOW), NOBODY);
}

START_TEST(an_orphan_is_still_one_after_an_upgrade)
{
    note(C, 0, true, 0);
    note(C, FLOW, true, SECONDS(1));
    kill_daemon(C);
    note(B, FLOW, true, SECONDS(1));
    network_boot(network, C);
    network_run(network, 100);
    network_upgrade(network, A);
    ck_assert(via(A, 0) == C && via(A, FLOW) == B);
    network_run(network, LEASE);
    ck_assert(via(A, 0) == NOBODY && via(A, FLOW) == B);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_a_flow_that_lasts_is_forwarded);
    tcase_add_test(tests, a_reused_slot_waits_for_its_own_delay);
    tcase_add_loop_test(tests, a_new_holder_forwards_young_flows_at_once, 0, 2);
    tcase_add_test(tests, more_new_flows_than_can_wait_are_all_forwarded);
    tcase_add_test(tests, a_tuple_that_returns_to_its_first_node_outlasts_both_closes);
    tcase_add_loop_test(tests, a_node_that_serves_a_tuple_forwards_it_no_more, 0, 2);
    tcase_add_loop_test(tests, a_stale_flow_does_not_win_its_tuple_back_when_the_vip_moves, 0, 6);
    tcase_add_loop_test(tests, an_orphan_is_forwarded_for_its_lease_and_then_tickled, 0, 2);
    tcase_add_test(tests, a_tuple_that_the_dead_holder_reused_is_not_sent_to_its_earlier_node);
    tcase_add_test(tests, an_orphan_is_still_one_after_an_upgrade);
    tcase_add_test(tests, a_holder_that_restarts_before_the_vip_has_moved_leaves_no_gap);
    tcase_add_test(tests, unknown_packets_go_to_an_orphaned_holder_for_its_lease);
    tcase_add_test(tests, a_death_soon_after_a_handover_wakes_its_clients);
    tcase_add_test(tests, a_restarted_daemon_claims_what_lives_without_a_gap);
}
