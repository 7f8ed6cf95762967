/* How soon an agent's clients learn of a dead host, and what must not be taken for one. */
#include "tests/backends/world.h"
#include "tests/suite.h"

#define BOUND 2500

static struct world world;

static void tear_down(void)
{
    world_end(&world);
}

/* Returns the server of the one client. */
static int start_with(struct balance_settings settings, uint64_t seed)
{
    world_end(&world);
    settings.algorithm = ALGORITHM_FAILOVER;
    world_start(&world, settings, "ABC", seed);
    world_run(&world, SECONDS(3));
    return world_connect(&world, 1, 0)->server;
}

static int start(uint64_t seed)
{
    return start_with(world_defaults(), seed);
}

static void set_host(int server, enum behaviour behaviour)
{
    world.servers[server] = world.extra_ports[server] = behaviour;
}

static void set_all(enum behaviour behaviour)
{
    for (int server = 0; server < SERVERS; server++)
        set_host(server, behaviour);
}

START_TEST(a_dead_host_is_found_within_the_bound_at_every_phase)
{
    for (msec_t phase = 0; phase <= SECONDS(1); phase++) {
        int server = start(phase);
        world_run(&world, phase);
        set_host(server, VANISHED);
        world_run(&world, HOST_PROBE_LEAST_SILENCE);
        ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
        world_run(&world, BOUND - HOST_PROBE_LEAST_SILENCE);
        ck_assert_uint_eq(world.resets[RESET_DOWN], 1);
        ck_assert_str_eq(world_field(&world, server, "state"), "down");
    }
}
END_TEST

static const enum behaviour slow[] = {HUNG, BACKLOGGED};

START_TEST(the_bound_holds_for_a_host_that_was_slow_first)
{
    for (msec_t phase = 0; phase < SECONDS(3); phase += 13) {
        int server = start(phase);
        set_host(server, slow[_i]);
        world_run(&world, phase);
        set_host(server, VANISHED);
        world_run(&world, BOUND);
        ck_assert_uint_eq(world.resets[RESET_DOWN], 1);
    }
}
END_TEST

/* The others' checks hang while etcd elects a leader, or a second host goes with the first. */
START_TEST(the_bound_holds_when_the_others_suffer_too)
{
    for (msec_t phase = 0; phase < SECONDS(1); phase += 7) {
        int server = start(phase);
        world_run(&world, phase);
        set_all(HUNG);
        set_host(server, VANISHED);
        set_host((server + 1) % 3, _i ? VANISHED : HUNG);
        world_run(&world, BOUND);
        ck_assert_uint_eq(world.resets[RESET_DOWN], 1);
    }
}
END_TEST

START_TEST(the_verdict_covers_every_port_and_a_check_undoes_it)
{
    int server = start(1);
    world_connect(&world, 3, EXTRA_PORT);
    set_host(server, VANISHED);
    world_run(&world, BOUND);
    ck_assert_uint_eq(world.resets[RESET_DOWN], 2);

    set_host(server, READY);
    world_run(&world, SECONDS(5));
    ck_assert_str_eq(world_field(&world, server, "state"), "up");
    ck_assert_str_eq(world_reached(&world, 3, EXTRA_PORT), "ABC");
}
END_TEST

START_TEST(a_slow_server_keeps_its_clients_and_gets_a_keepalive_a_second)
{
    for (msec_t phase = 0; phase < SECONDS(1); phase += 50) {
        int server = start(phase);
        world_run(&world, phase);
        set_host(server, slow[_i]);
        world_run(&world, SECONDS(5));
        ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
        ck_assert_uint_gt(world.keepalives[server], 0);
        ck_assert_uint_le(world.keepalives[server], 5);
        ck_assert_uint_eq(world.pings[A] + world.pings[B] + world.pings[C], 0);
    }
}
END_TEST

START_TEST(a_server_that_answers_its_checks_gets_nothing_more)
{
    int server = start(1);
    world_run(&world, MINUTES(1));
    set_host(server, UNREADY);
    world_run(&world, MINUTES(1));
    ck_assert_uint_eq(world.keepalives[server], 0);
}
END_TEST

/* 30% lost in each direction. */
START_TEST(hours_of_loss_reset_nobody)
{
    struct balance_settings settings = world_defaults();
    settings.extra_port_count = 0;
    int server = start_with(settings, _i);
    world.losses[A] = world.losses[B] = world.losses[C] = 0.51;
    for (int minute = 0; minute < 60; minute++) {
        world_run(&world, MINUTES(1));
        ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
    }
    ck_assert_uint_gt(world.keepalives[server], 100);
}
END_TEST

/* Afterwards the client's server stays out of reach for a second more, as when ARP has to retry. */
START_TEST(an_outage_of_this_node_resets_nothing_however_long)
{
    for (msec_t outage = 200; outage < SECONDS(4); outage += 17) {
        int server = start(outage);
        world_run(&world, _i * 250);
        set_all(VANISHED);
        world_run(&world, outage);
        set_all(READY);
        set_host(server, VANISHED);
        world_run(&world, 900);
        set_host(server, READY);
        world_run(&world, SECONDS(5));
        ck_assert_msg(world.resets[RESET_DOWN] == 0, "an outage of %d ms", (int)outage);
    }
}
END_TEST

START_TEST(an_outage_that_begins_during_the_wait_resets_nothing)
{
    int server = start(1);
    set_host(server, VANISHED);
    while (world.pings[server] == 0)
        world_run(&world, 10);
    set_all(VANISHED);
    world_run(&world, MINUTES(1));
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
    ck_assert_uint_le(world.pings[server], 20);
    ck_assert_uint_le(world.pings[A] + world.pings[B] + world.pings[C], 45);
}
END_TEST

START_TEST(a_stall_of_this_process_is_not_silence)
{
    int server = start(1);
    set_host(server, VANISHED);
    while (world.pings[server] == 0)
        world_run(&world, 10);
    world.now += SECONDS(2);
    world_run(&world, 300);
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
}
END_TEST

START_TEST(settings_that_ask_for_patience_get_it)
{
    struct balance_settings settings = world_defaults();
    settings.health.timeout += _i == 0;
    settings.health.fall += _i == 1;
    settings.health.type = _i == 2 ? HEALTH_NONE : HEALTH_HTTPS;
    settings.health.interval = _i == 3 ? SECONDS(10) : SECONDS(1);
    int server = start_with(settings, 1);
    set_host(server, VANISHED);
    world_run(&world, SECONDS(5));
    ck_assert_uint_eq(world.keepalives[server], 0);
    ck_assert_uint_eq(world.resets[RESET_DOWN], 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, a_dead_host_is_found_within_the_bound_at_every_phase);
    tcase_add_loop_test(tests, the_bound_holds_for_a_host_that_was_slow_first, 0, ARRAY_SIZE(slow));
    tcase_add_loop_test(tests, the_bound_holds_when_the_others_suffer_too, 0, 2);
    tcase_add_test(tests, the_verdict_covers_every_port_and_a_check_undoes_it);
    tcase_add_loop_test(tests, a_slow_server_keeps_its_clients_and_gets_a_keepalive_a_second, 0,
                        ARRAY_SIZE(slow));
    tcase_add_test(tests, a_server_that_answers_its_checks_gets_nothing_more);
    tcase_add_loop_test(tests, hours_of_loss_reset_nobody, 0, 3);
    tcase_add_loop_test(tests, an_outage_of_this_node_resets_nothing_however_long, 0, 4);
    tcase_add_test(tests, an_outage_that_begins_during_the_wait_resets_nothing);
    tcase_add_test(tests, a_stall_of_this_process_is_not_silence);
    tcase_add_loop_test(tests, settings_that_ask_for_patience_get_it, 0, 4);
}
