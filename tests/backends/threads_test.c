/* Workers use the pool while the daemon's side changes everything that it can. */
#include "tests/backends/world.h"
#include "tests/suite.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

enum { WORKERS = 3, VISITS = 6000 };

static struct world world;
static atomic_int working, visits[SERVERS], refusals;
static bool dials_fail;

static void tear_down(void)
{
    world_end(&world);
}

static void *work(UNUSED void *context)
{
    for (unsigned i = 0; i < VISITS; i++) {
        struct pool_search search = {.client = world_client_ip(i % 50)};
        struct endpoint address;
        struct backend *backend = pool_pick(world.pool, &search, &address, MINUTES(1000));
        if (!backend) {
            refusals++;
            continue;
        }
        int result = dials_fail && i % 500 == 0 ? -ECONNREFUSED : 0;
        pool_dial_ended(world.pool, backend, &search, result, MINUTES(1000));
        if (result < 0)
            continue;
        visits[backend_address(backend)->ip.bytes[3] - world_address(A).ip.bytes[3]]++;
        pool_release(world.pool, backend, 0);
    }
    working--;
    return NULL;
}

static void run_workers(void (*meanwhile)(unsigned round))
{
    pthread_t threads[WORKERS];

    working = WORKERS;
    world.threaded = true;
    for (int i = 0; i < WORKERS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, work, NULL), 0);
    for (unsigned round = 0; working > 0; round++)
        meanwhile(round);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(refusals, 0);
}

static void set_the_same_routes(UNUSED unsigned round)
{
    world_route(&world, "ABC");
}

static void change_everything(unsigned round)
{
    struct endpoint address = world_address(C);

    world_route(&world, round % 2 ? "ABC" : "CD");
    world_drain(&world, C, round % 3 == 0);
    pool_note_host(world.pool, &address.ip, round % 5 != 0, world.now);
    world.settings.affinity_ttl = round % 4 ? MINUTES(1) : 0;
    world.settings.algorithm = round / 2 % 3;
    pool_configure(world.pool, &world.settings, world.now);
    world_run(&world, 300);
    world_field(&world, C, "state");
    json_decref(pool_save(world.pool));
}

START_TEST(the_rotation_is_one_across_threads)
{
    world_start(&world, world_defaults(), "ABC", 1);
    run_workers(set_the_same_routes);
    for (int server = A; server <= C; server++)
        ck_assert_int_eq(visits[server], WORKERS * VISITS / 3);
}
END_TEST

START_TEST(no_backend_is_held_once_the_workers_are_done)
{
    json_t *status = json_object();

    world_start(&world, world_defaults(), "ABC", 1);
    dials_fail = true;
    run_workers(change_everything);
    world_route(&world, "C");
    ck_assert_int_eq(pool_describe(world.pool, status, world.now), 0);
    ck_assert_uint_eq(json_array_size(json_object_get(status, "formerBackends")), 0);
    json_decref(status);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, the_rotation_is_one_across_threads);
    tcase_add_test(tests, no_backend_is_held_once_the_workers_are_done);
}
