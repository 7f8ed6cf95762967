#include "tests/flows/network.h"
#include "tests/suite.h"

enum { A, B, C };
enum { ONE_ROUND = 4, ALL_ROUNDS = 16 };
enum { MANY = FLOW_NUMBERS, FEW = 4096 }; /* flows in a table, and in one turn */

static struct network *network;

static void set_up(void)
{
    network = network_new(1);
}

static void tear_down(void)
{
    network_free(network);
}

static void open_flows(int node, unsigned first, unsigned count)
{
    for (unsigned i = first; i < first + count; i++)
        network_note(network, node, i, true);
    network_run(network, 5);
}

static int via(int node, unsigned flow)
{
    return network->nodes[node].via[flow] - 1;
}

static int tickles(int node, unsigned flow)
{
    return network->nodes[node].tickles[flow];
}

START_TEST(the_holders_flows_are_replicated_but_not_forwarded)
{
    open_flows(A, 0, 10);
    ck_assert_int_eq(network_counts(network, A).own, 10);
    ck_assert_int_eq(network_counts(network, B).replicated, 10);
    ck_assert_int_eq(network_counts(network, C).forwarded, 0);
}

START_TEST(a_flow_that_comes_and_goes_within_a_batch_costs_nothing)
{
    size_t before = network->messages;
    for (unsigned i = 0; i < 5000; i++) {
        network_note(network, A, i, true);
        network_note(network, A, i, false);
    }
    network_run(network, 100);
    ck_assert_uint_eq(network->messages, before);
}

START_TEST(ten_thousand_flows_are_cheap)
{
    open_flows(A, 0, 10000);
    network_run(network, 200);
    ck_assert_int_eq(network_counts(network, B).replicated, 10000);

    network->bytes = network->messages = 0;
    network_run(network, SECONDS(10));
    ck_assert_uint_le(network->bytes, 10 * 6 * 2 * FLOW_HEADER_SIZE);

    network->bytes = 0;
    network_note(network, A, 7, false);
    network_run(network, 2);
    ck_assert_uint_le(network->bytes, 2 * (FLOW_HEADER_SIZE + 4));
    ck_assert_int_eq(network_counts(network, B).replicated, 9999);
}

START_TEST(a_lost_last_message_is_repaired_and_holds_nothing_back)
{
    network->loss = 1;
    open_flows(A, 0, 1);
    network->loss = 0;
    open_flows(A, 1, 1);
    ck_assert_int_eq(network_counts(network, B).replicated, 2);

    network->loss = 1;
    open_flows(A, 2, 1);
    network->loss = 0;
    network_run(network, 40);
    ck_assert_int_eq(network_counts(network, B).replicated, 3);
    ck_assert_int_eq(network_counts(network, B).repairs, 2);
}

START_TEST(a_tuple_reused_before_its_close_stays)
{
    open_flows(A, 0, 1);
    network_note(network, A, 0, true);
    network_note(network, A, 0, false);
    network_run(network, 5);
    ck_assert_int_eq(network_counts(network, B).replicated, 1);
}

START_TEST(the_new_holder_alone_tickles_a_dead_ones_clients)
{
    open_flows(A, 0, 5000);
    network_run(network, 100);
    network_crash(network, A);
    network_declare_gone(network, A);
    network_run(network, SECONDS(60));
    ck_assert_int_eq(tickles(B, 0), 0);

    network_elect(network, B);
    network_run(network, 41);
    for (unsigned i = 0; i < 5000; i++)
        ck_assert_int_eq(tickles(B, i), 1);
    network_run(network, SECONDS(20));
    ck_assert_int_eq(tickles(B, 4999), ALL_ROUNDS);
    ck_assert_int_eq(tickles(C, 4999), 0);
    ck_assert_int_eq(network_counts(network, B).tickled, 5000);

    network_hand_over(network, C);
    network_run(network, SECONDS(1));
    ck_assert_int_eq(tickles(C, 4999), 0);
}

START_TEST(a_restart_does_not_wipe_out_the_clients_to_tickle)
{
    open_flows(A, 0, 2);
    network_crash(network, A);
    network->holder = NOBODY;
    network_boot(network, A);
    network_run(network, SECONDS(3));
    network_elect(network, B);
    network_run(network, 1);
    ck_assert_int_eq(tickles(B, 1), 1);
}

START_TEST(flows_follow_two_handovers_and_the_way_back)
{
    open_flows(A, 0, 2);
    network_hand_over(network, B);
    open_flows(B, 2, 2);
    ck_assert_int_eq(via(B, 1), A);
    network_hand_over(network, C);
    ck_assert_int_eq(via(C, 0), A);
    ck_assert_int_eq(via(C, 3), B);
    network_hand_over(network, A);
    ck_assert_int_eq(via(A, 0), NOBODY);
    ck_assert_int_eq(via(A, 2), B);
    ck_assert_int_eq(via(C, 0), NOBODY);

    network_run(network, SECONDS(10));
    ck_assert_int_eq(tickles(A, 2), ONE_ROUND);
    ck_assert_int_eq(network_counts(network, A).tickled, 0);
}

START_TEST(unknown_packets_go_to_the_last_holder_for_a_while)
{
    network_hand_over(network, B);
    ck_assert_int_eq(network->nodes[B].unknown_via[0] - 1, A);
    ck_assert_int_eq(network->nodes[B].unknown_via[1] - 1, A);
    network_hand_over(network, C);
    ck_assert_int_eq(network->nodes[B].unknown_via[0] - 1, NOBODY);
    network_run(network, SECONDS(11));
    ck_assert_int_eq(network->nodes[C].unknown_via[0] - 1, NOBODY);
}

START_TEST(a_closed_flow_is_forwarded_until_its_last_bytes_can_be_through)
{
    open_flows(A, 0, 1);
    network_hand_over(network, B);
    network_note(network, A, 0, false);
    network_run(network, SECONDS(20));
    ck_assert_int_eq(via(B, 0), A);
    ck_assert_int_eq(network_counts(network, B).forwarded, 0);
    network_run(network, SECONDS(20));
    ck_assert_int_eq(via(B, 0), NOBODY);
}

START_TEST(a_reused_tuple_goes_to_its_latest_owner)
{
    open_flows(A, 0, 1);
    network_hand_over(network, B);
    open_flows(B, 0, 1);
    network_hand_over(network, C);
    network_note(network, A, 0, false);
    network_run(network, SECONDS(40));
    ck_assert_int_eq(via(C, 0), B);
}

START_TEST(the_death_of_an_old_holder_ends_forwarding_and_tickles)
{
    open_flows(A, 0, 2);
    network_hand_over(network, B);
    network_note(network, A, 1, false);
    network_run(network, SECONDS(1));
    network_crash(network, A);
    if (_i == 0)
        network_declare_gone(network, A);
    else
        network_elect(network, B); /* it just drops out of the list */
    network_run(network, SECONDS(10));
    ck_assert_int_eq(via(B, 0), NOBODY);
    ck_assert_int_eq(via(B, 1), NOBODY);
    ck_assert_int_eq(network->nodes[B].unknown_via[0] - 1, NOBODY);
    ck_assert_int_eq(tickles(B, 0), ONE_ROUND + ALL_ROUNDS);
}

START_TEST(the_loser_of_a_split_brain_has_its_clients_tickled)
{
    network->loss = 1;
    open_flows(B, 0, 2);
    sync_abandon(network->nodes[B].sync, network->now);
    ck_assert(network->nodes[B].reset[0] && network->nodes[B].reset[1]);
    network_note(network, B, 0, false);
    network_note(network, B, 1, false);
    network_run(network, SECONDS(1));

    network->loss = 0;
    network_run(network, SECONDS(20));
    ck_assert_int_eq(tickles(A, 1), ALL_ROUNDS);
    ck_assert_int_eq(via(A, 1), NOBODY);
    ck_assert_int_eq(network_counts(network, A).replicated, 0);
}

START_TEST(an_upgrade_keeps_forwarding_and_drops_what_was_not_taken_over)
{
    open_flows(A, 0, 3);
    network_hand_over(network, B);
    network->loss = 1;
    network_upgrade(network, B);
    ck_assert_int_eq(via(B, 1), A);
    ck_assert_int_eq(network->nodes[B].unknown_via[1] - 1, A);

    network->loss = 0;
    network_upgrade(network, A);
    network_run(network, SECONDS(1));
    open_flows(A, 0, 2);
    ck_assert_int_eq(network_counts(network, B).forwarded, 3);
    network_run(network, SECONDS(10));
    ck_assert_int_eq(network_counts(network, B).forwarded, 2);
    ck_assert_int_eq(network_counts(network, B).tickled, 0);
}

static bool lags(int node)
{
    return sync_lagging_peer(network->nodes[node].sync) != NULL;
}

START_TEST(a_node_lags_until_it_has_all_of_a_long_copy)
{
    open_flows(A, 0, 10000);
    ck_assert(lags(A));
    network_run(network, SECONDS(1));
    ck_assert(!lags(A) && !lags(B));
    network_crash(network, B);
    network_declare_gone(network, B);
    ck_assert(!lags(A));
    network_boot(network, B);
    for (int waited = 0; lags(B); waited++) {
        ck_assert_int_lt(waited, SECONDS(1));
        network_run(network, 1);
    }
    ck_assert_int_eq(network_counts(network, B).replicated, 10000);
}

START_TEST(after_an_upgrade_the_replicas_are_repaired_at_once)
{
    open_flows(A, 0, 3);
    network_run(network, 100 * _i);
    network_upgrade(network, B);
    ck_assert(lags(B));
    network_run(network, 10);
    ck_assert(!lags(B));
}

START_TEST(a_removed_instance_forwards_nothing)
{
    open_flows(A, 0, 1);
    network_hand_over(network, B);
    sync_withdraw(network->nodes[B].sync, network->now);
    ck_assert_int_eq(via(B, 0), NOBODY);
    ck_assert_int_eq(network->nodes[B].unknown_via[0] - 1, NOBODY);
}

START_TEST(flows_past_the_limit_are_counted)
{
    struct flow flow = numbered_flow(0);
    for (unsigned i = 0; i < MAX_FLOWS + 3; i++) {
        flow.client.port = i;
        flow.client.ip.bytes[3] = i >> 16;
        sync_note(network->nodes[A].sync, &(struct flow_note){flow, true}, 1);
    }
    ck_assert_int_eq(network_counts(network, A).own, MAX_FLOWS);
    ck_assert_int_eq(network_counts(network, A).missed, 3);
}

START_TEST(a_node_that_takes_clients_without_the_vip_tickles_only_live_flows)
{
    struct ip peers[] = {node_address(A, AF_INET)};
    struct flows_view view = {
        .takes_clients = true, .holder = peers[0], .peers = peers, .peer_count = 1};

    open_flows(A, 0, 1);
    open_flows(C, 1, 1);
    network_crash(network, C);
    network_declare_gone(network, C);
    sync_update(network->nodes[B].sync, &view, network->now);
    network_run(network, SECONDS(10));
    ck_assert_int_eq(tickles(B, 0), ONE_ROUND);
    ck_assert_int_eq(tickles(B, 1), 0);
}

static void open_many(int node)
{
    open_flows(node, 0, MANY);
    network_run(network, 200);
}

static unsigned count_via(int node, int peer)
{
    unsigned count = 0;
    for (unsigned i = 0; i < MANY; i++)
        count += via(node, i) == peer;
    return count;
}

START_TEST(many_forwards_are_added_in_slices_while_loading)
{
    open_many(A);
    network_hand_over(network, B);
    if (_i) {
        network_run(network, 100);
        network_upgrade(network, B);
    }
    for (unsigned turns = 0; count_via(B, A) < MANY; turns++) {
        ck_assert(network->nodes[B].loading && turns < 20);
        ck_assert_int_eq(tickles(B, MANY - 1), 0);
        network_run(network, 1);
    }
    ck_assert(!network->nodes[B].loading);
    ck_assert_uint_eq(network->nodes[B].loads, 1);
    ck_assert_uint_le(network->nodes[B].most_actions, FEW);
}

START_TEST(a_few_forwards_need_no_loading)
{
    open_flows(A, 0, 1000);
    network_run(network, 20);
    network_hand_over(network, B);
    ck_assert_uint_eq(count_via(B, A), 1000);
    ck_assert_uint_eq(network->nodes[B].loads, 0);
}

START_TEST(many_forwards_end_in_slices)
{
    struct node *node = &network->nodes[B];

    open_many(A);
    network_hand_over(network, B);
    network_run(network, 100);
    if (_i == 0) {
        network_hand_over(network, A);
    } else if (_i == 1) {
        network_crash(network, A);
        network_declare_gone(network, A);
    } else if (_i == 2) {
        network_crash(network, A);
        network_crash(network, C);
        sync_withdraw(node->sync, network->now);
        node->deadline = network->now;
    } else {
        for (unsigned i = 0; i < MANY; i++)
            network_note(network, A, i, false);
        network_run(network, SECONDS(1));
        network->now += SECONDS(30); /* a stall, after which all of them have lingered enough */
    }
    network_run(network, 100);
    ck_assert_uint_eq(count_via(B, NOBODY), MANY);
    ck_assert_uint_le(node->most_actions, FEW);
    ck_assert_uint_eq(node->loads, 1);
    ck_assert(_i != 2 || node->deadline == NEVER);
}

START_TEST(a_load_can_be_overtaken_by_closes_and_handovers)
{
    open_many(A);
    network_hand_over(network, B);
    for (unsigned i = 0; i < MANY; i += 20)
        network_note(network, A, i, false);
    network_run(network, 3);
    network_hand_over(network, A);
    ck_assert(!network->nodes[B].loading);
    network_run(network, 1);
    network_hand_over(network, B);
    network_run(network, 100);
    ck_assert(!network->nodes[B].loading);
    for (unsigned i = 0; i < MANY; i++)
        ck_assert_int_eq(via(B, i), i % 20 ? A : NOBODY);
    ck_assert_uint_eq(network_counts(network, B).forwarded, MANY - MANY / 20);
}

START_TEST(many_dead_flows_are_queued_for_tickling_in_slices)
{
    open_many(A);
    network_crash(network, A);
    network_declare_gone(network, A);
    network_elect(network, B);
    for (uint64_t before = 0, turns = 0; before < MANY; turns++) {
        network_run(network, 1);
        ck_assert_uint_le(network_counts(network, B).tickled - before, FEW);
        ck_assert_uint_lt(turns, 20);
        before = network_counts(network, B).tickled;
    }
}

START_TEST(many_flows_are_reset_and_swept_in_slices)
{
    struct node *node = &network->nodes[A];

    open_many(A);
    sync_abandon(node->sync, network->now);
    node->deadline = network->now;
    network_run(network, 20);
    for (unsigned i = 0; i < MANY; i++)
        ck_assert(node->reset[i]);
    ck_assert_uint_le(node->most_actions, FEW);
    ck_assert_uint_eq(network_counts(network, A).own, 0);

    /* The proxy has closed none, so the sweep opens them again. */
    network_run(network, SECONDS(9));
    for (uint64_t before = 0, turns = 0; before < MANY; turns++) {
        network_run(network, 1);
        ck_assert_uint_le(network_counts(network, A).own - before, FEW);
        ck_assert_uint_lt(turns, SECONDS(2));
        before = network_counts(network, A).own;
    }
}

START_TEST(abandoning_covers_queued_notes_and_spares_later_ones)
{
    struct node *node = &network->nodes[A];

    open_flows(A, 0, 1);
    node->shared.last_queued++;
    sync_abandon(node->sync, network->now);
    network_run(network, 5);
    open_flows(A, 1, 2);
    ck_assert(node->reset[0] && node->reset[1] && !node->reset[2]);
}

START_TEST(the_start_of_a_long_copy_is_sought_over_several_turns)
{
    size_t before = network->messages;

    for (unsigned i = 0; i < MANY; i++)
        network_note(network, A, i, true);
    network_run(network, 2);
    ck_assert_uint_eq(network->messages, before);
    network_run(network, 200);
    ck_assert_uint_eq(network_counts(network, B).replicated, MANY);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_holders_flows_are_replicated_but_not_forwarded);
    tcase_add_test(tests, a_flow_that_comes_and_goes_within_a_batch_costs_nothing);
    tcase_add_test(tests, ten_thousand_flows_are_cheap);
    tcase_add_test(tests, a_lost_last_message_is_repaired_and_holds_nothing_back);
    tcase_add_test(tests, a_tuple_reused_before_its_close_stays);
    tcase_add_test(tests, the_new_holder_alone_tickles_a_dead_ones_clients);
    tcase_add_test(tests, a_restart_does_not_wipe_out_the_clients_to_tickle);
    tcase_add_test(tests, flows_follow_two_handovers_and_the_way_back);
    tcase_add_test(tests, unknown_packets_go_to_the_last_holder_for_a_while);
    tcase_add_test(tests, a_closed_flow_is_forwarded_until_its_last_bytes_can_be_through);
    tcase_add_test(tests, a_reused_tuple_goes_to_its_latest_owner);
    tcase_add_loop_test(tests, the_death_of_an_old_holder_ends_forwarding_and_tickles, 0, 2);
    tcase_add_test(tests, the_loser_of_a_split_brain_has_its_clients_tickled);
    tcase_add_test(tests, an_upgrade_keeps_forwarding_and_drops_what_was_not_taken_over);
    tcase_add_test(tests, a_node_lags_until_it_has_all_of_a_long_copy);
    tcase_add_loop_test(tests, after_an_upgrade_the_replicas_are_repaired_at_once, 0, 5);
    tcase_add_test(tests, a_removed_instance_forwards_nothing);
    tcase_add_test(tests, flows_past_the_limit_are_counted);
    tcase_add_test(tests, a_node_that_takes_clients_without_the_vip_tickles_only_live_flows);
    tcase_add_loop_test(tests, many_forwards_are_added_in_slices_while_loading, 0, 2);
    tcase_add_test(tests, a_few_forwards_need_no_loading);
    tcase_add_loop_test(tests, many_forwards_end_in_slices, 0, 4);
    tcase_add_test(tests, a_load_can_be_overtaken_by_closes_and_handovers);
    tcase_add_test(tests, many_dead_flows_are_queued_for_tickling_in_slices);
    tcase_add_test(tests, many_flows_are_reset_and_swept_in_slices);
    tcase_add_test(tests, abandoning_covers_queued_notes_and_spares_later_ones);
    tcase_add_test(tests, the_start_of_a_long_copy_is_sought_over_several_turns);
}
