#include "spread/turns.h"
#include "tests/suite.h"

static struct contender contenders[MAX_CONTENDERS];

static void set_up(void)
{
    for (size_t i = 0; i < MAX_CONTENDERS; i++)
        contenders[i] = (struct contender){{AF_INET, {192, 0, 2, 11 + i}}, 4};
}

/* Contenders are A, B, C. Valid until the next call. */
static const char *spell(struct turns turns, size_t most)
{
    static char letters[MAX_TURNS + 1];
    memset(letters, 0, sizeof(letters));
    for (size_t i = 0; i < MIN(turns.count, most); i++)
        letters[i] = (char)('A' + turns.items[i]);
    return letters;
}

static unsigned share(struct turns turns, size_t contender)
{
    unsigned count = 0;
    for (size_t i = 0; i < turns.count; i++)
        count += turns.items[i] == contender;
    return count;
}

START_TEST(turns_follow_the_weights_and_are_interleaved)
{
    ck_assert_str_eq(spell(turns_by_weight(contenders, 3), MAX_TURNS), "ABC");
    contenders[0].weight = 8;
    contenders[1].weight = 0;
    ck_assert_str_eq(spell(turns_by_weight(contenders, 3), MAX_TURNS), "ACA");
    contenders[1].weight = 1;
    struct turns turns = turns_by_weight(contenders, 3);
    ck_assert(share(turns, 0) == 8 && share(turns, 1) == 1 && share(turns, 2) == 4);
    ck_assert_ptr_null(strstr(spell(turns, MAX_TURNS), "AAA"));
}

START_TEST(without_a_weight_there_is_no_turn)
{
    contenders[0].weight = contenders[1].weight = 0;
    ck_assert_uint_eq(turns_by_weight(contenders, 2).count, 0);
    ck_assert_uint_eq(turns_by_load(contenders, 2, 1).count, 0);
    ck_assert_uint_eq(turns_by_address(contenders, 2).count, 0);
}

START_TEST(weights_that_exceed_the_list_keep_their_proportion)
{
    contenders[0].weight = 129;
    struct turns turns = turns_by_weight(contenders, MAX_CONTENDERS);
    ck_assert(turns.count == MAX_TURNS && share(turns, 0) == MAX_TURNS / 2);
    for (size_t i = 1; i < MAX_CONTENDERS; i++)
        ck_assert_uint_eq(share(turns, i), 2);
}

START_TEST(the_emptiest_are_filled_first_and_ties_rotate)
{
    ck_assert_str_eq(spell(turns_by_load(contenders, 3, 0), 4), "ABCA");
    ck_assert_str_eq(spell(turns_by_load(contenders, 3, 5), 4), "CABC");
    contenders[0].connections = 5;
    contenders[2].connections = 3;
    ck_assert_str_eq(spell(turns_by_load(contenders, 3, 0), 10), "BBBCBCBCAB");
}

START_TEST(by_address_the_order_of_the_contenders_does_not_matter)
{
    struct turns turns = turns_by_address(contenders, 3);
    const struct contender reversed[] = {contenders[2], contenders[1], contenders[0]};
    struct turns other = turns_by_address(reversed, 3);

    ck_assert_uint_eq(turns.count, MAX_TURNS);
    for (size_t i = 0; i < MAX_TURNS; i++)
        ck_assert_int_eq(turns.items[i], 2 - other.items[i]);
    for (size_t i = 0; i < 3; i++)
        ck_assert_uint_ge(share(turns, i), MAX_TURNS / 5);
}

START_TEST(by_address_one_that_leaves_gives_up_only_its_own_turns)
{
    struct turns before = turns_by_address(contenders, 5);
    contenders[_i].weight = 0;
    struct turns after = turns_by_address(contenders, 5);

    for (size_t i = 0; i < MAX_TURNS; i++)
        ck_assert_int_eq(before.items[i] != after.items[i], before.items[i] == _i);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, turns_follow_the_weights_and_are_interleaved);
    tcase_add_test(tests, without_a_weight_there_is_no_turn);
    tcase_add_test(tests, weights_that_exceed_the_list_keep_their_proportion);
    tcase_add_test(tests, the_emptiest_are_filled_first_and_ties_rotate);
    tcase_add_test(tests, by_address_the_order_of_the_contenders_does_not_matter);
    tcase_add_loop_test(tests, by_address_one_that_leaves_gives_up_only_its_own_turns, 0, 5);
}
