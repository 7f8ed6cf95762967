#include "base/util.h"
#include "kube/metrics.h"
#include "tests/suite.h"

#include <string.h>

static const char text[] = "# TYPE apiserver_request_total counter\n"
                           "apiserver_request_total{code=\"200\",verb=\"GET\"} 1.5e+06\n"
                           "apiserver_request_total{verb=\"GET\",code=\"429\"} 20 1700000000\n"
                           "apiserver_request_total{code=\"503\",} 3\r\n"
                           "apiserver_request_total{status_code=\"500\",code=\"404\"} 100\n"
                           "apiserver_request_total{a=\"\\\",code=\\\"429\\\"} 9\",code=\"0\"} 1\n"
                           "apiserver_request_total{code=\"500\"} NaN\n"
                           "apiserver_request_total{code=\"500\"} -4\n"
                           "apiserver_request_total{code=\"500\n"
                           "apiserver_request_total_other{code=\"500\"} 7\n"
                           "apiserver_request_total{code=\"500\"} 77";

START_TEST(sums_are_the_same_however_the_text_is_split)
{
    for (size_t piece = 1; piece <= strlen(text); piece++) {
        struct metrics_scan scan = {0};

        for (size_t at = 0; at < strlen(text); at += piece)
            metrics_scan_feed(&scan, text + at, MIN(piece, strlen(text) - at));
        ck_assert(scan.found);
        ck_assert_double_eq(scan.counts.total, 1500124);
        ck_assert_double_eq(scan.counts.refused, 23);
    }
}

START_TEST(a_long_line_is_skipped)
{
    struct metrics_scan scan = {0};

    for (int i = 0; i < 1000; i++)
        metrics_scan_feed(&scan, "xxxxxxxxxx", 10);
    metrics_scan_feed(&scan, text, strlen(text));
    ck_assert_double_eq(scan.counts.refused, 23);
}

START_TEST(a_share_needs_enough_refusals_and_no_restart)
{
    const struct answer_counts before = {1000, 100};

    ck_assert_double_eq(refusal_share(&before, &(struct answer_counts){1100, 125}), 0.25);
    ck_assert_double_eq(refusal_share(&before, &(struct answer_counts){1004, 104}), 0);
    ck_assert_double_eq(refusal_share(&before, &before), 0);
    ck_assert_double_lt(refusal_share(&before, &(struct answer_counts){2000, 0}), 0);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, sums_are_the_same_however_the_text_is_split);
    tcase_add_test(tests, a_long_line_is_skipped);
    tcase_add_test(tests, a_share_needs_enough_refusals_and_no_restart);
}
