#include "spread/offer.h"
#include "tests/suite.h"

static const uint8_t SAMPLE[] = {1,   6,    0, 0,    0,    0, 0, 0,    0x30, 0x39, 0x1c, 5,
                                 0xb, 0xb8, 2, 0x19, 0x2b, 0, 4, 0x1f, 0xc4, 0,    1};
enum { FLAGS_AT = 10, PATH_AT = 11, COUNT_AT = 14 };

START_TEST(the_layout_is_fixed)
{
    struct offer offer;
    uint8_t bytes[OFFER_MAX_SIZE];

    ck_assert(offer_decode(&offer, SAMPLE, sizeof(SAMPLE)));
    ck_assert(offer.made_at == 12345 && offer.lease == 3000 && offer.path == STEERING_WORKS);
    ck_assert(offer.holds && offer.takes_api && offer.steered);
    ck_assert(!offer.wants_offer && !offer.refilling);
    ck_assert_uint_eq(offer_weight(&offer, 6443), 4);
    ck_assert_uint_eq(offer_weight(&offer, 8132), 1);
    ck_assert_uint_eq(offer_weight(&offer, 443), 0);
    ck_assert_uint_eq(offer_encode(bytes, &offer), sizeof(SAMPLE));
    ck_assert_mem_eq(bytes, SAMPLE, sizeof(SAMPLE));
}

START_TEST(each_flag_has_its_bit)
{
    const struct offer offers[] = {{.wants_offer = true},
                                   {.refilling = true},
                                   {.holds = true},
                                   {.takes_api = true},
                                   {.steered = true}};
    struct offer decoded;
    uint8_t bytes[OFFER_MAX_SIZE];

    for (size_t bit = 0; bit < ARRAY_SIZE(offers); bit++) {
        ck_assert(offer_decode(&decoded, bytes, offer_encode(bytes, &offers[bit])));
        offer_encode(bytes, &decoded);
        ck_assert_uint_eq(bytes[FLAGS_AT], 1U << bit);
    }
}

START_TEST(a_part_and_another_version_or_type_are_refused)
{
    struct offer offer;
    uint8_t bytes[sizeof(SAMPLE)];

    for (size_t size = 0; size < sizeof(SAMPLE); size++)
        ck_assert(!offer_decode(&offer, SAMPLE, size));
    for (size_t i = 0; i < 2; i++) {
        memcpy(bytes, SAMPLE, sizeof(bytes));
        bytes[i]++;
        ck_assert(!offer_decode(&offer, bytes, sizeof(bytes)));
    }
}

START_TEST(what_a_later_release_adds_is_passed_over)
{
    struct offer offer;
    uint8_t bytes[1100] = {0};

    memcpy(bytes, SAMPLE, sizeof(SAMPLE));
    bytes[FLAGS_AT] |= 0xe0;
    bytes[PATH_AT] = bytes[COUNT_AT] = UINT8_MAX;
    ck_assert(offer_decode(&offer, bytes, sizeof(bytes)));
    ck_assert(offer.port_count == SPREAD_MAX_PORTS && offer.path == STEERING_UNTESTABLE);
    ck_assert_uint_eq(offer_weight(&offer, 6443), 4);
    ck_assert(offer_decode(&offer, bytes, offer_encode(bytes, &offer)));
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_layout_is_fixed);
    tcase_add_test(tests, each_flag_has_its_bit);
    tcase_add_test(tests, a_part_and_another_version_or_type_are_refused);
    tcase_add_test(tests, what_a_later_release_adds_is_passed_over);
}
