#include "tests/suite.h"
#include "vrrp/holders.h"

enum { START = SECONDS(100) };

static struct holders holders;
static struct router router;
static struct ip nodes[MAX_HOLDERS];
static const struct mismatch *list[MAX_MISMATCHES];

static struct ip node(uint8_t number)
{
    return ip_from_bytes(AF_INET, (uint8_t[]){192, 0, 2, number});
}

static void set_up(void)
{
    holders = (struct holders){0};
    router = (struct router){
        .fsm = {.role = ROLE_MASTER, .address = node(1), .priority = 100, .master_interval = 1000},
        .holder = node(1),
        .since = START,
    };
}

static void drop_advert(uint8_t from, uint8_t priority, msec_t at)
{
    const struct ip source = node(from);
    const struct advert advert = {.priority = priority, .interval = 1000};
    holders_note_drop(&holders, &source, DROP_PASSWORD, &advert, START + at);
}

static size_t count_at(msec_t at)
{
    return holders_count(&holders, &router, START + at, nodes);
}

START_TEST(a_master_that_is_not_heard_counts_until_it_falls_silent_or_resigns)
{
    drop_advert(2, 100, 0);
    ck_assert_uint_eq(count_at(1), 0);
    drop_advert(2, 100, 1000);
    ck_assert_uint_eq(count_at(1001), 2);
    ck_assert_uint_eq(holders_list_mismatches(&holders, &router, START + 1001, list), 1);
    if (_i)
        drop_advert(2, PRIORITY_RESIGN, 1500);
    ck_assert_uint_eq(count_at(_i ? 2000 : 4000), 0);
    ck_assert_uint_eq(holders_list_mismatches(&holders, &router, START + 4500, list), 0);
}

START_TEST(the_last_adverts_before_a_change_are_no_alarm)
{
    drop_advert(2, 100, 0);
    drop_advert(2, 100, 100);
    for (msec_t at = 101; at < 5000; at += 1000) {
        ck_assert_uint_eq(count_at(at), 0);
        ck_assert_uint_eq(holders_list_mismatches(&holders, &router, START + at, list), 0);
    }
}

START_TEST(many_senders_do_not_push_out_the_first)
{
    for (msec_t at = 0; at <= 1000; at += 1000)
        for (uint8_t from = 2; from < 200; from++)
            drop_advert(from, 100, at);
    ck_assert_uint_eq(holders_list_mismatches(&holders, &router, START + 1001, list),
                      MAX_MISMATCHES);
    ck_assert_uint_eq(list[0]->address.bytes[3], 2);
}

START_TEST(an_election_and_a_stop_are_given_their_time)
{
    router.fsm.role = ROLE_BACKUP;
    router.holder = (struct ip){0};
    count_at(0);
    ck_assert(!holders_are_missing(&holders, &router, START + 4000));
    ck_assert(holders_are_missing(&holders, &router, START + 6000));
    router.shutting_down = true;
    count_at(7000);
    ck_assert(!holders_are_missing(&holders, &router, START + 20000));
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, a_master_that_is_not_heard_counts_until_it_falls_silent_or_resigns,
                        0, 2);
    tcase_add_test(tests, the_last_adverts_before_a_change_are_no_alarm);
    tcase_add_test(tests, many_senders_do_not_push_out_the_first);
    tcase_add_test(tests, an_election_and_a_stop_are_given_their_time);
}
