#include "spread/members.h"
#include "tests/suite.h"

static struct members members;

static struct ip host(uint8_t number)
{
    return (struct ip){AF_INET, {192, 0, 2, number}};
}

/* 0 if it is no member. */
static uint32_t id_of(uint8_t number)
{
    const struct ip via = host(number);
    size_t index = members_find(&members, &via);
    return index < members.count ? members.items[index].id : 0;
}

static uint32_t list(uint8_t number)
{
    const struct ip via = host(number);
    members_list(&members, &via, true);
    return id_of(number);
}

static void release(uint8_t number, msec_t until)
{
    const struct ip via = host(number);
    members_release(&members, &via, until);
}

START_TEST(an_id_lasts_while_its_member_is_listed_and_is_never_reused)
{
    uint32_t first = list(1), second = list(2);
    ck_assert(first && second && first != second);
    members_sweep(&members, 10);
    ck_assert_uint_eq(list(2), second);
    members_sweep(&members, 20);
    ck_assert(id_of(1) == 0 && id_of(2) == second);
    ck_assert_uint_gt(list(1), second);
}

START_TEST(one_whose_connections_died_gets_a_new_id_though_it_is_back_at_once)
{
    uint32_t before = list(1);
    release(1, 0);
    release(2, 0);
    ck_assert(list(1) != before && members.count == 1);
}

START_TEST(one_whose_kernel_serves_on_keeps_its_id_until_then)
{
    uint32_t id = list(1);
    members_sweep(&members, 10);
    release(1, 100);
    members_sweep(&members, 99);
    ck_assert_uint_eq(id_of(1), id);
    members_sweep(&members, 100);
    ck_assert_uint_eq(id_of(1), 0);
}

START_TEST(past_the_limit_the_known_ones_stay)
{
    for (int round = 0; round < 2; round++) {
        for (int number = 1; number <= MAX_MEMBER_HOSTS + 5; number++)
            ck_assert_int_eq(list(number), number <= MAX_MEMBER_HOSTS ? number : 0);
        members_sweep(&members, 10);
    }
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, an_id_lasts_while_its_member_is_listed_and_is_never_reused);
    tcase_add_test(tests, one_whose_connections_died_gets_a_new_id_though_it_is_back_at_once);
    tcase_add_test(tests, one_whose_kernel_serves_on_keeps_its_id_until_then);
    tcase_add_test(tests, past_the_limit_the_known_ones_stay);
}
