/* The rebalancer with the pool's steering, in virtual time. */
#include "backends/pool_cluster.h"
#include "tests/backends/world.h"
#include "tests/suite.h"

#include <stdio.h>
#include <string.h>

static struct world world;

static void tear_down(void)
{
    world_end(&world);
}

/* As after a rolling restart. */
static void pile_up(struct balance_settings settings, const char *on, size_t clients, uint64_t seed)
{
    settings.extra_port_count = 0;
    world_start(&world, settings, on, seed);
    world_connect(&world, clients, 0);
    world_route(&world, "ABC");
}

static size_t fullest(void)
{
    size_t most = 0;

    for (int server = 0; server < SERVERS; server++)
        most = MAX(most, world_load(&world, server));
    return most;
}

static void refuse(int server, double share)
{
    struct endpoint address = world_address(server);

    pool_note_refusals(world.pool, &address, share, "forbidden", world.now);
}

static bool status_mentions(const char *text)
{
    json_t *status = json_object();
    char dump[1024] = "";

    ck_assert_int_eq(pool_describe(world.pool, status, world.now), 0);
    json_dumpb(json_object_get(status, "rebalance"), dump, sizeof(dump) - 1, 0);
    json_decref(status);
    return strstr(dump, text) != NULL;
}

static const struct {
    const char *on;
    size_t clients, least_resets;
    enum algorithm algorithm;
} piles[] = {
    {"A", 250, 150},   {"AB", 250, 50},    {"A", 250, 150, ALGORITHM_LEAST_CONNECTIONS},
    {"A", 5000, 3000}, {"AB", 5000, 1000},
};

START_TEST(a_skew_evens_out_inside_the_window)
{
    struct balance_settings settings = world_defaults();
    size_t clients = piles[_i].clients, least = piles[_i].least_resets, limit = clients * 12 / 30;
    int seconds = 0;

    settings.algorithm = piles[_i].algorithm;
    pile_up(settings, piles[_i].on, clients, _i);
    for (; fullest() > limit; seconds++) {
        size_t before = world.resets[RESET_SHED];
        world_run(&world, SECONDS(1));
        ck_assert_uint_le(world.resets[RESET_SHED] - before, 4 + least / 100);
        ck_assert_int_lt(seconds, 600);
    }
    ck_assert_int_gt(seconds, 300);
    world_run(&world, SECONDS(5));
    size_t resets = world.resets[RESET_SHED];
    printf("%zu clients on %s: even after %d s and %zu resets, of at least %zu\n", clients,
           piles[_i].on, seconds, resets, least);
    ck_assert_uint_le(resets, least * 12 / 10);

    world_run(&world, MINUTES(10));
    ck_assert_uint_eq(world.resets[RESET_SHED], resets);
    ck_assert_uint_le(fullest(), limit);
    ck_assert(status_mentions("within the tolerance"));
}
END_TEST

START_TEST(short_connections_do_not_disturb_the_steering)
{
    pile_up(world_defaults(), "A", 250, 1);
    for (int i = 0; i < 1200; i++) {
        world_run(&world, 500);
        world_visit(&world, 0, 0);
    }
    ck_assert_uint_le(fullest(), 100);
    ck_assert_uint_le(world.resets[RESET_SHED], 180);
}
END_TEST

START_TEST(the_cap_holds_however_short_the_window)
{
    struct balance_settings settings = world_defaults();
    settings.rebalance.window = SECONDS(1);
    settings.rebalance.min_age = 0;
    pile_up(settings, "AB", 5000, 1);
    world_run(&world, SECONDS(10));
    ck_assert_uint_le(world.resets[RESET_SHED], 525);
    ck_assert_uint_ge(world.resets[RESET_SHED], 450);
}
END_TEST

START_TEST(a_handful_is_left_alone)
{
    pile_up(world_defaults(), "A", 7, 1);
    world_run(&world, MINUTES(20));
    ck_assert_uint_eq(world_load(&world, A), 7);
}
END_TEST

START_TEST(some_connections_are_never_reset)
{
    struct balance_settings settings = world_defaults();
    settings.affinity_ttl = _i == 0 ? MINUTES(180) : 0;
    settings.rebalance.min_age = _i == 1 ? MINUTES(21) : MINUTES(1);
    settings.rebalance.enabled = _i != 2;
    pile_up(settings, "A", 60, 1);
    for (size_t i = 0; i < 60; i++) {
        world.clients[i].h2 = _i != 3;
        world.clients[i].chatter = _i == 4 ? SECONDS(9) : 0;
    }
    world_run(&world, MINUTES(20));
    ck_assert_uint_eq(world.resets[RESET_SHED], 0);
    ck_assert(status_mentions(_i == 2 ? "is off" : "waiting for connections"));
}
END_TEST

START_TEST(a_drain_empties_a_backend_at_the_same_pace)
{
    pile_up(world_defaults(), "ABC", 300, 1);
    world_run(&world, MINUTES(2));
    world_drain(&world, B, true);
    world_run(&world, MINUTES(5));
    ck_assert_uint_ge(world_load(&world, B), 25);
    ck_assert_uint_le(world_load(&world, B), 50);
    world_run(&world, MINUTES(5));
    ck_assert_uint_eq(world_load(&world, A), 150);
    ck_assert_uint_eq(world.resets[RESET_SHED], 100);
}
END_TEST

START_TEST(a_drain_waits_for_somewhere_to_go)
{
    pile_up(world_defaults(), "A", 30, 1);
    world.servers[B] = world.servers[C] = UNREADY;
    world_drain(&world, A, true);
    world_run(&world, MINUTES(10));
    ck_assert_uint_eq(world.resets[RESET_SHED], 0);
    ck_assert(warning_mentions("every healthy backend is drained"));
}
END_TEST

static void begin_maintenance(int server)
{
    struct endpoint address = world_address(server);

    pool_set_cluster_drains(world.pool, &address, DRAIN_MAINTENANCE, world.now);
}

static const struct {
    size_t clients;
    msec_t early, late;
} vacated[] = {{100, SECONDS(1), SECONDS(6)}, {1000, SECONDS(19), SECONDS(24)}};

START_TEST(maintenance_empties_a_backend_in_seconds_under_the_cap)
{
    pile_up(world_defaults(), "ABC", 3 * vacated[_i].clients, 1);
    begin_maintenance(B);
    world_run(&world, vacated[_i].early);
    ck_assert_uint_gt(world_load(&world, B), 0);
    world_run(&world, vacated[_i].late - vacated[_i].early);
    ck_assert_uint_eq(world_load(&world, B), 0);
    ck_assert_uint_eq(world.resets[RESET_SHED], vacated[_i].clients);
}
END_TEST

START_TEST(maintenance_waits_for_somewhere_to_go)
{
    pile_up(world_defaults(), "A", 30, 1);
    world.servers[A] = world.servers[B] = world.servers[C] = UNREADY;
    world_run(&world, SECONDS(10));
    begin_maintenance(A);
    world_run(&world, MINUTES(1));
    ck_assert_uint_eq(world.resets[RESET_SHED], 0);
}
END_TEST

START_TEST(a_node_is_vacated_of_all_but_the_busy_and_those_who_would_return)
{
    struct balance_settings settings = world_defaults();

    settings.affinity_ttl = MINUTES(60);
    pile_up(settings, "ABC", 3, 1);
    world.clients[0].chatter = SECONDS(1);
    world.clients[1].to_proxy_port = true;
    world.clients[2].h2 = false;
    pool_set_vacating(world.pool, true, world.now);
    world_run(&world, SECONDS(20));
    ck_assert_uint_eq(world.resets[RESET_SHED], 0);
    world.clients[2].h2 = true;
    world_run(&world, SECONDS(5));
    ck_assert_uint_gt(world.resets[RESET_SHED], 0);
}
END_TEST

START_TEST(an_overloaded_server_gets_fewer_new_connections)
{
    pile_up(world_defaults(), "ABC", 0, 1);
    refuse(A, 0.3);
    world_connect(&world, 300, 0);
    ck_assert_uint_le(world_load(&world, A), 50);
    ck_assert_uint_gt(world_load(&world, A), 0);
}
END_TEST

START_TEST(an_overloaded_server_sheds_fast_and_is_not_filled_again)
{
    pile_up(world_defaults(), "ABC", 300, 1);
    if (_i == 1)
        world_drain(&world, C, true);
    world_run(&world, MINUTES(10));
    for (int i = 0; i < 4; i++) {
        refuse(A, 0.3);
        world_run(&world, SECONDS(30));
    }
    ck_assert_uint_le(world_load(&world, A), _i ? 120 : 72);
    ck_assert(status_mentions("\"metrics\""));

    size_t resets = world.resets[RESET_SHED];
    refuse(A, 0);
    world_run(&world, MINUTES(30));
    ck_assert_uint_eq(world.resets[RESET_SHED], resets);
}
END_TEST

START_TEST(nothing_is_shed_onto_an_overloaded_server)
{
    pile_up(world_defaults(), "A", 250, 1);
    for (int i = 0; i < 10; i++) {
        refuse(A, _i ? 0.3 : 0);
        refuse(B, 0.3);
        refuse(C, 0.3);
        world_run(&world, MINUTES(1));
    }
    ck_assert_uint_eq(world.resets[RESET_SHED], 0);
    ck_assert_int_eq(status_mentions("every backend is overloaded"), _i);
}
END_TEST

START_TEST(old_metrics_give_way_to_counts)
{
    pile_up(world_defaults(), "ABC", 3, 1);
    refuse(A, 0.3);
    refuse(A, -1);
    world_run(&world, MINUTES(2) + SECONDS(1));
    ck_assert(status_mentions("\"counts\""));
    ck_assert(status_mentions("without metrics: forbidden"));
    ck_assert_str_eq(world_reached(&world, 3, 0), "ABC");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, a_skew_evens_out_inside_the_window, 0, ARRAY_SIZE(piles));
    tcase_add_test(tests, short_connections_do_not_disturb_the_steering);
    tcase_add_test(tests, the_cap_holds_however_short_the_window);
    tcase_add_test(tests, a_handful_is_left_alone);
    tcase_add_loop_test(tests, some_connections_are_never_reset, 0, 5);
    tcase_add_test(tests, a_drain_empties_a_backend_at_the_same_pace);
    tcase_add_test(tests, a_drain_waits_for_somewhere_to_go);
    tcase_add_loop_test(tests, maintenance_empties_a_backend_in_seconds_under_the_cap, 0,
                        ARRAY_SIZE(vacated));
    tcase_add_test(tests, maintenance_waits_for_somewhere_to_go);
    tcase_add_test(tests, a_node_is_vacated_of_all_but_the_busy_and_those_who_would_return);
    tcase_add_test(tests, an_overloaded_server_gets_fewer_new_connections);
    tcase_add_loop_test(tests, an_overloaded_server_sheds_fast_and_is_not_filled_again, 0, 2);
    tcase_add_loop_test(tests, nothing_is_shed_onto_an_overloaded_server, 0, 2);
    tcase_add_test(tests, old_metrics_give_way_to_counts);
}
