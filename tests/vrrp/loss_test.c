/* The peers' verdicts on a LAN that loses frames, in virtual time. */
#include "tests/suite.h"
#include "tests/vrrp/sim.h"

enum { SEEDS = 12, DETECT_AFTER = 300 };

static struct sim *boot(int count, int seed)
{
    struct sim *sim = sim_new(count, seed);

    sim_boot(sim);
    return sim;
}

static void assert_replaced_within(struct sim *sim, msec_t limit)
{
    sim_set_power(sim, sim->count - 1, SIM_OFF);
    sim_run(sim, limit);
    ck_assert_int_ne(sim_master(sim), SIM_NOBODY);
    ck_assert_int_eq(sim->nodes[sim_master(sim)].change.reason, VRRP_HOST_DEAD);
}

/* Of two nodes, the backup has no other to contradict it. */
START_TEST(heavy_loss_kills_no_host_and_hides_no_death)
{
    struct sim *sim = boot(2 + _i % 2, _i);

    sim->loss = 0.3;
    sim_run(sim, MINUTES(5));
    ck_assert_uint_eq(sim->claims, 1);
    for (int i = 0; i < sim->count; i++)
        ck_assert_uint_eq(sim->nodes[i].deaths_reported + sim->nodes[i].peers_gone, 0);
    assert_replaced_within(sim, 5 * DETECT_AFTER);
}
END_TEST

START_TEST(takeover_is_at_full_speed_soon_after_the_loss)
{
    struct sim *sim = boot(3, _i);

    sim->loss = 0.3;
    sim_run(sim, SECONDS(20));
    sim->loss = 0;
    sim_run(sim, SECONDS(4));
    assert_replaced_within(sim, DETECT_AFTER + 5);
}
END_TEST

START_TEST(a_starved_daemon_is_not_taken_for_loss)
{
    struct sim *sim = boot(3, _i);
    int starved = 1 + _i % 2;

    for (int i = 0; i < 8; i++) {
        sim_set_power(sim, starved, SIM_STARVED);
        sim_run(sim, 130);
        sim_set_power(sim, starved, SIM_RUNNING);
        sim_run(sim, 170);
    }
    assert_replaced_within(sim, DETECT_AFTER + 5);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, heavy_loss_kills_no_host_and_hides_no_death, 0, SEEDS);
    tcase_add_loop_test(tests, takeover_is_at_full_speed_soon_after_the_loss, 0, SEEDS);
    tcase_add_loop_test(tests, a_starved_daemon_is_not_taken_for_loss, 0, SEEDS);
}
