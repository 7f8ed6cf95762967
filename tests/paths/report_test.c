#include "paths/report.h"
#include "tests/suite.h"

#include <string.h>

static const struct endpoint VIP = {{AF_INET, {192, 0, 2, 100}}, 6443};

/* As docs/protocols.md lays it out. */
/* clang-format off */
static const uint8_t REPORT[] = {
    1, 5, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0x27, 0x10, 3,
    2, 3, 0x19, 0x2c, 4, 192, 0, 2, 100, 0x19, 0x2b,
    4, 4, 0, 0, 0, 0, 0,
    2, 0, 0, 0, 0, 11, 1, 4, 192, 0, 2, 100, 0x19, 0x2b,
};
/* clang-format on */
enum { COUNT_AT = 39 };

START_TEST(a_report_has_its_layout)
{
    struct path_report report = {7,
                                 10000,
                                 true,
                                 {REACH_NONE, VIP, true, 6444, .unconfirmed = true},
                                 {REACH_FULL, .vip_only = true},
                                 {{{2, 0, 0, 0, 0, 11}}, {VIP}, 1, .holder_only = true}};
    uint8_t bytes[PATH_REPORT_MAX_SIZE] = {0};
    ck_assert_uint_eq(path_report_encode(bytes, &report), sizeof(REPORT));
    ck_assert_mem_eq(bytes, REPORT, sizeof(REPORT));

    memset(&report, 0, sizeof(report));
    ck_assert(path_report_decode(&report, bytes, sizeof(REPORT) + 5));
    ck_assert_uint_eq(path_report_encode(bytes, &report), sizeof(REPORT));
    ck_assert_mem_eq(bytes, REPORT, sizeof(REPORT));
}
END_TEST

START_TEST(the_largest_report_fits)
{
    const struct endpoint vip = {{AF_INET6, {0x20, 0x01, 0x0d, 0xb8}}, 6443};
    struct path_report report = {.sender.endpoint = vip, .receiver.endpoint = vip}, read;
    while (report.target.count < PATH_MAX_ENDPOINTS)
        report.target.endpoints[report.target.count++] = vip;
    uint8_t bytes[PATH_REPORT_MAX_SIZE];
    ck_assert(path_report_decode(&read, bytes, path_report_encode(bytes, &report)));
    ck_assert(endpoint_equal(&read.target.endpoints[PATH_MAX_ENDPOINTS - 1], &vip));
}
END_TEST

START_TEST(anything_else_is_left_alone)
{
    static const struct {
        size_t at;
        uint8_t value;
    } changes[] = {{0, 2}, {1, 4}, {COUNT_AT, UINT8_MAX}, {COUNT_AT + 1, 5}, {COUNT_AT + 1, 0}};
    struct path_report report;
    for (size_t size = 0; size < sizeof(REPORT); size++)
        ck_assert(!path_report_decode(&report, REPORT, size));
    for (size_t i = 0; i < sizeof(changes) / sizeof(*changes); i++) {
        uint8_t bytes[PATH_REPORT_MAX_SIZE] = {0};
        memcpy(bytes, REPORT, sizeof(REPORT));
        bytes[changes[i].at] = changes[i].value;
        ck_assert(!path_report_decode(&report, bytes, sizeof(bytes)));
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_report_has_its_layout);
    tcase_add_test(tests, the_largest_report_fits);
    tcase_add_test(tests, anything_else_is_left_alone);
}
