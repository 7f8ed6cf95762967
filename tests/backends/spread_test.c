/* The pool of node A, when spread gives some of its backends to other nodes. */
#include "backends/pool_cluster.h"
#include "tests/backends/world.h"
#include "tests/suite.h"

enum { LAN = 2, POD_LINK = 7 };

static struct world world;
static struct spread_duty duty;

static void tear_down(void)
{
    world_end(&world);
}

static void publish_duty(void)
{
    pool_set_spread(world.pool, &duty, world.now);
}

/* B is a member, C a peer that is none, and D no node at all. */
static void start(enum algorithm algorithm, const char *routes, bool holds)
{
    struct balance_settings settings = world_defaults();

    settings.algorithm = algorithm;
    duty = (struct spread_duty){.on = true,
                                .serves_others = holds,
                                .hosts = {{world_address(A).ip, HOST_OWN},
                                          {world_address(B).ip, HOST_MEMBER},
                                          {world_address(C).ip, HOST_PEER}},
                                .host_count = holds ? 3 : 1,
                                .links = {LAN}};
    world_start(&world, settings, routes, 1);
    world.clients_leave = true;
    publish_duty();
    world_run(&world, SECONDS(3));
}

static struct summarised_backend summary_of(int server)
{
    struct backend_summary summary;
    pool_summarise(world.pool, &summary, world.now);
    return summary.backends[server];
}

static void set_remote(int server, size_t connections)
{
    static struct usage_list usage = {.count = 1};
    usage.items[0] =
        (struct backend_usage){world_address(server), .remote_connections = connections};
    pool_set_remote_connections(world.pool, &usage);
}

START_TEST(a_backup_serves_its_own_and_the_holder_those_of_no_member)
{
    start(ALGORITHM_ROUND_ROBIN, "ABCD", _i);
    ck_assert_str_eq(world_reached(&world, 20, 0), _i ? "ACD" : "A");
    duty = (struct spread_duty){0};
    publish_duty();
    ck_assert_str_eq(world_reached(&world, 20, 0), "ABCD");
}

START_TEST(a_delegated_backend_comes_before_an_own_that_is_not_good)
{
    start(ALGORITHM_ROUND_ROBIN, "AB", true);
    world.servers[A] = REFUSING;
    ck_assert_str_eq(world_reached(&world, 5, 0), "B");
    world.servers[A] = READY;
    world_run(&world, SECONDS(10));
    ck_assert_str_eq(world_reached(&world, 5, 0), "A");
    world_drain(&world, A, true);
    ck_assert_str_eq(world_reached(&world, 5, 0), "B");
}

static unsigned reached_on_extra_port(struct ip client, int ifindex)
{
    unsigned servers = 0;

    for (int i = 0; i < 8; i++) {
        struct pool_search search = {client, EXTRA_PORT, ifindex};
        struct endpoint address;
        struct backend *backend = pool_pick(world.pool, &search, &address, world.now);
        pool_dial_ended(world.pool, backend, &search, 0, world.now);
        pool_release(world.pool, backend, EXTRA_PORT);
        servers |= 1U << (address.ip.bytes[3] - 11);
    }
    return servers;
}

START_TEST(on_an_extra_port_a_client_that_was_not_steered_meets_every_server)
{
    start(ALGORITHM_ROUND_ROBIN, "AB", true);
    ck_assert_uint_eq(reached_on_extra_port(world_client_ip(1), LAN), 1 << A);
    ck_assert_uint_eq(reached_on_extra_port(world_client_ip(1), POD_LINK), 1 << A | 1 << B);
    ck_assert_uint_eq(reached_on_extra_port(world_address(B).ip, LAN), 1 << A | 1 << B);
}

START_TEST(the_summary_has_each_port_that_would_get_clients)
{
    start(ALGORITHM_ROUND_ROBIN, "ABCD", false);
    world.servers[B] = UNREADY;
    world.extra_ports[C] = REFUSING;
    world_drain(&world, D, true);
    world_run(&world, SECONDS(5));
    ck_assert(summary_of(A).fit == 3 && summary_of(B).fit == 0 && summary_of(C).fit == 1);
    ck_assert(summary_of(D).fit == 0 && summary_of(D).drained);
}

/* Else the proxy would leave a server to which the holder still steers, and come back to it. */
START_TEST(under_failover_the_summary_agrees_with_the_proxy)
{
    start(ALGORITHM_FAILOVER, "AB", false);
    ck_assert_str_eq(world_reached(&world, 2, 0), "A");
    world.servers[A] = _i ? HUNG : UNREADY;
    for (int step = 0; step < 100; step++) {
        world_run(&world, 100);
        ck_assert_int_eq(summary_of(A).fit & 1, world_visit(&world, 0, 0) == A);
    }
    ck_assert_uint_eq(summary_of(A).fit, 0);
}

START_TEST(a_node_that_stands_by_closes_its_connections)
{
    start(ALGORITHM_FAILOVER, "ABC", false);
    world_connect(&world, 20, 0);
    world_run(&world, MINUTES(15));
    ck_assert_uint_eq(world_load(&world, A), 20);
    duty.standing_by = true;
    publish_duty();
    ck_assert_str_ne(world_field(&world, A, "rank"), "active");
    world_run(&world, MINUTES(10));
    ck_assert_uint_eq(world_load(&world, A), 0);
}

START_TEST(a_node_with_its_share_of_the_cluster_sheds_nothing)
{
    start(ALGORITHM_ROUND_ROBIN, "ABC", false);
    set_remote(B, 95);
    set_remote(C, 300);
    world_connect(&world, 100, 0);
    world_run(&world, MINUTES(15));
    ck_assert_uint_eq(world.resets[RESET_SHED], 0);
}

START_TEST(a_node_with_a_pile_sheds_it_within_the_window)
{
    start(ALGORITHM_ROUND_ROBIN, "ABC", false);
    world_connect(&world, 300, 0);
    for (msec_t end = world.now + MINUTES(10); world.now < end;) {
        world_run(&world, SECONDS(1));
        size_t shed = world.resets[RESET_SHED];
        set_remote(B, shed / 2);
        set_remote(C, shed - shed / 2);
    }
    ck_assert(world_load(&world, A) <= 120 && world_load(&world, A) >= 100);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, a_backup_serves_its_own_and_the_holder_those_of_no_member, 0, 2);
    tcase_add_test(tests, a_delegated_backend_comes_before_an_own_that_is_not_good);
    tcase_add_test(tests, on_an_extra_port_a_client_that_was_not_steered_meets_every_server);
    tcase_add_test(tests, the_summary_has_each_port_that_would_get_clients);
    tcase_add_loop_test(tests, under_failover_the_summary_agrees_with_the_proxy, 0, 2);
    tcase_add_test(tests, a_node_that_stands_by_closes_its_connections);
    tcase_add_test(tests, a_node_with_its_share_of_the_cluster_sheds_nothing);
    tcase_add_test(tests, a_node_with_a_pile_sheds_it_within_the_window);
}
