/* What clients feel when backends fail. */
#include "tests/backends/world.h"
#include "tests/suite.h"

#include <errno.h>
#include <string.h>

static struct world world;

static void tear_down(void)
{
    world_end(&world);
}

static void start_with_clients(struct balance_settings settings)
{
    world_start(&world, settings, "ABC", 1);
    world_run(&world, SECONDS(3) + 500);
    world_connect(&world, 9, 0);
}

static void set_all(enum behaviour behaviour)
{
    for (int server = 0; server < SERVERS; server++)
        world.servers[server] = behaviour;
}

static void note_host(int server, bool alive)
{
    struct endpoint address = world_address(server);

    pool_note_host(world.pool, &address.ip, alive, world.now);
}

static const enum behaviour deaths[] = {HUNG, REFUSING, VANISHED};
static const enum behaviour outages[] = {UNREADY, HUNG, REFUSING, VANISHED};

START_TEST(an_unready_backend_keeps_its_connections_and_gets_no_more)
{
    start_with_clients(world_defaults());
    world.servers[B] = UNREADY;
    world_run(&world, MINUTES(5));
    ck_assert_str_eq(world_field(&world, B, "state"), "unready");
    ck_assert_str_eq(world_reached(&world, 12, 0), "AC");
    ck_assert_uint_eq(world_load(&world, B), 3);

    world.servers[B] = READY;
    world_run(&world, SECONDS(2));
    ck_assert_str_eq(world_reached(&world, 3, 0), "ABC");
}
END_TEST

START_TEST(a_down_backend_loses_its_connections)
{
    start_with_clients(world_defaults());
    world.servers[B] = deaths[_i];
    world_run(&world, SECONDS(7));
    ck_assert_str_eq(world_field(&world, B, "state"), "down");
    ck_assert_uint_eq(world.resets[RESET_DOWN], 3);
    world_run(&world, SECONDS(2));
    ck_assert_uint_eq(world_load(&world, A) + world_load(&world, C), 9);
}
END_TEST

START_TEST(a_hung_backend_is_avoided_before_it_is_down)
{
    start_with_clients(world_defaults());
    world.servers[B] = HUNG;
    world_run(&world, SECONDS(2));
    ck_assert_str_eq(world_field(&world, B, "state"), "up");
    ck_assert_str_eq(world_reached(&world, 12, 0), "AC");
}
END_TEST

START_TEST(nothing_is_reset_when_all_fail_together)
{
    start_with_clients(world_defaults());
    set_all(outages[_i]);
    world_run(&world, MINUTES(1));
    ck_assert(warning_mentions("no backend is healthy"));
    ck_assert_int_eq(world_can_serve(&world), outages[_i] < HUNG);
    if (outages[_i] <= HUNG)
        ck_assert_str_eq(world_reached(&world, 3, 0), "ABC");

    set_all(READY);
    world_run(&world, SECONDS(10));
    ck_assert(world_can_serve(&world));
    ck_assert(!warning_mentions("no backend is healthy"));
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
}
END_TEST

/* The nodes' checks are up to one period apart, which is the timeout while nothing answers. */
START_TEST(a_holder_gives_up_on_hung_backends_a_check_later_and_recovers_sooner)
{
    struct error cause;
    start_with_clients(world_defaults());
    set_all(HUNG);
    while (schedule_can_serve(world.pool, false, &cause))
        world_run(&world, 10);
    ck_assert_ptr_nonnull(strstr(cause.message, "no backend answers"));
    world_run(&world, world.settings.health.timeout - 20);
    ck_assert(world_can_serve(&world));
    world_run(&world, 100);
    ck_assert(!world_can_serve(&world));

    world.servers[B] = UNREADY;
    while (!world_can_serve(&world))
        world_run(&world, 10);
    world_run(&world, world.settings.health.interval - 20);
    ck_assert(!schedule_can_serve(world.pool, false, NULL));
    world_run(&world, 2 * world.settings.health.interval);
    ck_assert(schedule_can_serve(world.pool, false, NULL));
}
END_TEST

START_TEST(the_first_to_recover_does_not_reset_those_just_behind_it)
{
    world_start(&world, world_defaults(), "A", _i);
    world_run(&world, 1 + (msec_t)rng_below(&world.rng, SECONDS(1)));
    world_route(&world, "ABC");
    world_run(&world, SECONDS(3));
    world_connect(&world, 9, 0);
    set_all(HUNG);
    world_run(&world, SECONDS(20) + _i * 150);
    set_all(READY);
    world_run(&world, SECONDS(10));
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
}
END_TEST

START_TEST(one_that_stays_down_after_an_outage_of_all_is_reset)
{
    start_with_clients(world_defaults());
    set_all(REFUSING);
    world_run(&world, SECONDS(10));
    world.servers[A] = READY;
    world_run(&world, SECONDS(5));
    ck_assert_uint_eq(world.resets[RESET_DOWN], 6);
}
END_TEST

START_TEST(failing_dials_take_a_backend_out_though_checks_pass)
{
    start_with_clients(world_defaults());
    world.servers[B] = REFUSING_DIALS;
    for (int second = 0; second < 30; second++) {
        ck_assert_str_eq(world_reached(&world, 9, 0), "AC");
        world_run(&world, SECONDS(1));
        ck_assert_str_eq(world_field(&world, B, "state"), "down");
    }
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);

    world.servers[B] = READY;
    ck_assert_str_eq(world_reached(&world, 4, 0), "ABC");
    ck_assert_str_eq(world_field(&world, B, "state"), "up");
}
END_TEST

START_TEST(this_hosts_own_errors_do_not_count)
{
    world_start(&world, world_defaults(), "A", 1);
    world_run(&world, SECONDS(1));
    for (int i = 0; i < 5; i++) {
        struct pool_search search = {0};
        struct endpoint address;
        struct backend *backend = pool_pick(world.pool, &search, &address, world.now);
        pool_dial_ended(world.pool, backend, &search, -EMFILE, world.now);
    }
    ck_assert_str_eq(world_field(&world, A, "state"), "up");
}
END_TEST

START_TEST(a_denied_check_means_alive)
{
    start_with_clients(world_defaults());
    set_all(DENYING);
    world_run(&world, SECONDS(5));
    ck_assert_str_eq(world_field(&world, A, "state"), "up");
    ck_assert(warning_mentions("readiness is unknown"));
}
END_TEST

START_TEST(a_dead_host_is_reset_within_one_check)
{
    start_with_clients(world_defaults());
    world_connect(&world, 3, EXTRA_PORT);
    world.servers[B] = world.extra_ports[B] = VANISHED;
    note_host(B, false);
    ck_assert_str_eq(world_field(&world, B, "state"), "down");
    world_run(&world, CHECK_TIME - 1);
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
    world_run(&world, 1);
    ck_assert_uint_eq(world.resets[RESET_DOWN], 4);
}
END_TEST

START_TEST(a_node_that_is_cut_off_itself_resets_nothing)
{
    start_with_clients(world_defaults());
    set_all(VANISHED);
    note_host(B, false);
    note_host(C, false);
    world_run(&world, SECONDS(30));
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
    ck_assert(!world_can_serve(&world));
}
END_TEST

START_TEST(a_wrong_host_report_heals)
{
    start_with_clients(world_defaults());
    note_host(B, false);
    world_run(&world, CHECK_TIME);
    ck_assert_str_eq(world_field(&world, B, "state"), "up");
    ck_assert_str_eq(world_reached(&world, 3, 0), "ABC");
}
END_TEST

START_TEST(without_health_checks_dials_decide)
{
    struct balance_settings settings = world_defaults();
    settings.health.type = HEALTH_NONE;
    start_with_clients(settings);
    world.servers[B] = REFUSING;
    ck_assert_str_eq(world_reached(&world, 9, 0), "AC");
    world_run(&world, SECONDS(5));
    ck_assert_str_eq(world_field(&world, B, "state"), "down");

    world.servers[B] = READY;
    ck_assert_str_eq(world_reached(&world, 4, 0), "ABC");
    ck_assert_str_eq(world_field(&world, B, "state"), "unchecked");
    ck_assert_uint_eq(world.checks_sent[A] + world.checks_sent[B], 0);

    world.servers[B] = VANISHED;
    note_host(B, false);
    world_run(&world, CHECK_TIME);
    ck_assert_uint_eq(world.resets[RESET_DOWN], 3);
}
END_TEST

START_TEST(each_port_has_its_own_health)
{
    start_with_clients(world_defaults());
    world_connect(&world, 3, EXTRA_PORT);
    world.extra_ports[A] = REFUSING;
    world.servers[B] = REFUSING;
    world_run(&world, SECONDS(2));
    ck_assert_uint_eq(world.resets[RESET_DOWN], 1 + 3);
    ck_assert_str_eq(world_reached(&world, 6, 0), "AC");
    ck_assert_str_eq(world_reached(&world, 6, EXTRA_PORT), "C");
}
END_TEST

START_TEST(a_removed_backend_is_watched_while_it_has_connections)
{
    start_with_clients(world_defaults());
    world_route(&world, "AC");
    world_run(&world, MINUTES(20));
    ck_assert_uint_eq(world_load(&world, B), 3);

    world.servers[B] = HUNG;
    world_run(&world, SECONDS(10));
    ck_assert_uint_eq(world.resets[RESET_DOWN], 3);
    unsigned checks = world.checks_sent[B];
    world_run(&world, SECONDS(10));
    ck_assert_uint_eq(world.checks_sent[B], checks);
}
END_TEST

START_TEST(a_lossy_path_resets_nobody_and_hides_no_death)
{
    struct balance_settings settings = world_defaults();
    settings.health.fall = 1 + _i % 3;
    start_with_clients(settings);
    world.rng.state = _i;
    world.losses[B] = world.losses[C] = 0.5;
    bool left_rotation = false;
    for (int second = 0; second < 300; second++) {
        world_run(&world, SECONDS(1));
        left_rotation |= strcmp(world_field(&world, B, "state"), "down") == 0;
    }
    ck_assert(left_rotation);
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);

    world.servers[B] = _i % 2 ? HUNG : VANISHED;
    world_run(&world, (settings.health.fall + 1) * settings.health.timeout);
    ck_assert_uint_eq(world.resets[RESET_DOWN], 3);
}
END_TEST

/* Repeats are a load, and servers that hang may have too much already. */
START_TEST(checks_are_repeated_only_while_connections_are_at_stake)
{
    start_with_clients(world_defaults());
    world.servers[B] = HUNG;
    world_run(&world, MINUTES(1));
    ck_assert_uint_eq(world.checks_repeated[B], 1);
    set_all(HUNG);
    world_run(&world, MINUTES(1));
    ck_assert_uint_le(world.checks_repeated[A] + world.checks_repeated[C], 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, an_unready_backend_keeps_its_connections_and_gets_no_more);
    tcase_add_loop_test(tests, a_down_backend_loses_its_connections, 0, ARRAY_SIZE(deaths));
    tcase_add_loop_test(tests, a_lossy_path_resets_nobody_and_hides_no_death, 0, 18);
    tcase_add_test(tests, checks_are_repeated_only_while_connections_are_at_stake);
    tcase_add_test(tests, a_hung_backend_is_avoided_before_it_is_down);
    tcase_add_loop_test(tests, nothing_is_reset_when_all_fail_together, 0, ARRAY_SIZE(outages));
    tcase_add_loop_test(tests, the_first_to_recover_does_not_reset_those_just_behind_it, 0, 20);
    tcase_add_test(tests, one_that_stays_down_after_an_outage_of_all_is_reset);
    tcase_add_test(tests, failing_dials_take_a_backend_out_though_checks_pass);
    tcase_add_test(tests, this_hosts_own_errors_do_not_count);
    tcase_add_test(tests, a_denied_check_means_alive);
    tcase_add_test(tests, a_dead_host_is_reset_within_one_check);
    tcase_add_test(tests, a_node_that_is_cut_off_itself_resets_nothing);
    tcase_add_test(tests, a_wrong_host_report_heals);
    tcase_add_test(tests, a_holder_gives_up_on_hung_backends_a_check_later_and_recovers_sooner);
    tcase_add_test(tests, without_health_checks_dials_decide);
    tcase_add_test(tests, each_port_has_its_own_health);
    tcase_add_test(tests, a_removed_backend_is_watched_while_it_has_connections);
}
