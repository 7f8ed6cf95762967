/* A router that calls itself ready takes over at full speed, and no peer holds it up for good. */
#include "tests/suite.h"
#include "tests/vrrp/sim.h"
#include "vrrp/readiness.h"

enum { SEEDS = 12, BACKUP = 0, HOLDER = 1, FULL_SPEED = 305 };

static struct sim *prepare(int seed)
{
    struct sim *sim = sim_new(2, seed);

    if (seed % 2)
        sim_use_unicast(sim);
    return sim;
}

static struct sim *boot(int seed)
{
    struct sim *sim = prepare(seed);

    sim_boot(sim);
    sim_run(sim, 7 * seed);
    ck_assert_int_eq(sim_master(sim), HOLDER);
    return sim;
}

static bool is_ready(const struct sim *sim, int node)
{
    struct readiness readiness = {0};

    router_check_readiness(&sim->nodes[node].router, 6445, sim->now, &readiness);
    return readiness_is_ready(&readiness);
}

static void await_ready(struct sim *sim, int node, msec_t bound)
{
    for (msec_t waited = 0; !is_ready(sim, node); waited++) {
        ck_assert_int_lt(waited, bound);
        sim_run(sim, 1);
    }
}

static void assert_stays(struct sim *sim, int node, bool ready)
{
    for (int step = 0; step < 300; step++) {
        ck_assert_msg(is_ready(sim, node) == ready, "it changed after %d ms", 100 * step);
        sim_run(sim, 100);
    }
}

static void assert_quick_takeover(struct sim *sim)
{
    sim_set_power(sim, HOLDER, SIM_OFF);
    sim_run(sim, FULL_SPEED);
    ck_assert_int_eq(sim_master(sim), BACKUP);
}

/* Carries over what vrrp/saved.c does. */
static void upgrade(struct sim *sim, int node, msec_t away)
{
    static struct router old;
    struct router *router = sim_router(sim, node);

    router_extend_hold_time(router, sim->now);
    old = *router;
    sim_set_power(sim, node, SIM_STARVED);
    sim_run(sim, away);
    sim_set_power(sim, node, SIM_RUNNING);
    router = sim_router(sim, node);
    router_init(router, old.actions, (struct rng){rng_next(&sim->rng)}, sim->now);
    router_configure(router, &old.settings, old.peers.group.detect_after, sim->now);
    router->holder = old.holder;
    router->running_since = old.running_since;
    router->peers.session = old.peers.session;
    router->peers.sequence = old.peers.sequence + 65536 * away;
    for_each_peer (peer, &old.peers)
        peer_table_add(&router->peers, &peer->address, sim->now)->remembered = true;
    router_resume(router, &old.peers.link, old.fsm.role, sim->now);
}

START_TEST(an_upgraded_node_is_back_at_full_speed_within_round_trips)
{
    struct sim *sim = boot(_i);
    int node = _i / 2 % 2;

    upgrade(sim, node, _i / 4 * 200);
    ck_assert(!is_ready(sim, node));
    await_ready(sim, node, 10);
    assert_quick_takeover(sim);
}
END_TEST

START_TEST(a_node_that_starts_is_ready_when_it_could_take_over)
{
    struct sim *sim = prepare(_i);

    sim_start(sim, HOLDER);
    sim_run(sim, SECONDS(3));
    ck_assert(!is_ready(sim, HOLDER));
    await_ready(sim, HOLDER, SECONDS(1));
    ck_assert_int_eq(sim_master(sim), HOLDER);
    assert_stays(sim, HOLDER, true);

    sim_start(sim, BACKUP);
    await_ready(sim, BACKUP, 10);
    assert_quick_takeover(sim);
}
END_TEST

START_TEST(a_peer_in_mid_upgrade_holds_it_up)
{
    struct sim *sim = boot(_i);

    router_extend_hold_time(sim_router(sim, HOLDER), sim->now);
    sim_set_power(sim, HOLDER, SIM_STARVED);
    sim_run(sim, 5);
    ck_assert(!is_ready(sim, BACKUP));
    sim_set_power(sim, HOLDER, SIM_RUNNING);
    await_ready(sim, BACKUP, 60);
}
END_TEST

START_TEST(a_peer_that_is_dead_or_stopped_does_not)
{
    struct sim *sim = boot(_i);
    int gone = _i / 6;

    if (_i % 3 == 2)
        router_stop(sim_router(sim, gone), VRRP_RESIGNED, "stopping", sim->now);
    sim_set_power(sim, gone, _i % 3 ? SIM_KILLED : SIM_OFF);
    sim_run(sim, FULL_SPEED);
    assert_stays(sim, !gone, true);
}
END_TEST

START_TEST(keepalived_does_not_even_in_the_place_of_cplb)
{
    struct sim *sim = prepare(_i);

    if (_i % 4 < 2) {
        sim_boot(sim);
        sim_set_power(sim, HOLDER, SIM_KILLED);
        sim_run(sim, SECONDS(1));
    } else {
        sim_start(sim, BACKUP);
    }
    sim->nodes[HOLDER].plain = true;
    sim->nodes[HOLDER].settings.priority = 250;
    sim_start(sim, HOLDER);
    sim->nodes[HOLDER].router.fsm.preempt = true;
    sim_run(sim, SECONDS(8));
    ck_assert_int_eq(sim_master(sim), HOLDER);
    assert_stays(sim, BACKUP, true);
}
END_TEST

START_TEST(a_blocked_channel_does_until_it_heals_or_the_peer_dies)
{
    struct sim *sim = boot(_i);
    unsigned messages = SIM_ONLY(SIM_MESSAGE);

    sim_block(sim, BACKUP, _i % 3 == 1 ? 0 : messages, _i % 3 == 2 ? 0 : messages);
    sim_run(sim, 400);
    assert_stays(sim, BACKUP, false);
    assert_stays(sim, HOLDER, false);
    upgrade(sim, HOLDER, 20);
    assert_stays(sim, HOLDER, false);

    if (_i < SEEDS / 2)
        sim_heal(sim);
    else
        sim_set_power(sim, BACKUP, SIM_OFF);
    await_ready(sim, HOLDER, SECONDS(5));
    assert_stays(sim, HOLDER, true);
}
END_TEST

START_TEST(so_does_a_firewall_that_rejects_the_holders_port)
{
    struct sim *sim = boot(_i);

    sim->nodes[HOLDER].rejects_port = true;
    sim_run(sim, 400);
    assert_stays(sim, BACKUP, false);
}
END_TEST

START_TEST(without_detection_the_timer_is_full_speed)
{
    struct sim *sim = prepare(_i);

    sim->nodes[BACKUP].detect_after = NEVER;
    sim_boot(sim);
    ck_assert(is_ready(sim, BACKUP) && is_ready(sim, HOLDER));
    sim_block(sim, BACKUP, SIM_ONLY(SIM_MESSAGE), SIM_ONLY(SIM_MESSAGE));
    sim_run(sim, SECONDS(5));
    assert_stays(sim, BACKUP, true);
}
END_TEST

void add_tests(TCase *tests)
{
    const TTest *const seeded[] = {
        an_upgraded_node_is_back_at_full_speed_within_round_trips,
        a_node_that_starts_is_ready_when_it_could_take_over,
        a_peer_in_mid_upgrade_holds_it_up,
        a_peer_that_is_dead_or_stopped_does_not,
        keepalived_does_not_even_in_the_place_of_cplb,
        a_blocked_channel_does_until_it_heals_or_the_peer_dies,
        so_does_a_firewall_that_rejects_the_holders_port,
        without_detection_the_timer_is_full_speed,
    };

    for (size_t i = 0; i < ARRAY_SIZE(seeded); i++)
        tcase_add_loop_test(tests, seeded[i], 0, SEEDS);
}
