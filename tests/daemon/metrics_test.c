#include "daemon/http/metrics.h"
#include "tests/suite.h"

#include <stdlib.h>
#include <string.h>

static void expect_lines(const char *status_text, const char *lines)
{
    json_t *status = json_loads(status_text, 0, NULL);
    ck_assert_ptr_nonnull(status);
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    metrics_write(out, status, METRICS_PROMETHEUS);
    fclose(out);
    ck_assert_msg(strstr(text, lines), "%s", text);
    free(text);
    json_decref(status);
}

START_TEST(label_values_stay_text)
{
    expect_lines("{\"backends\": [{\"address\": \"a\\\"} 1\\n\\\\\", \"probeMs\": 1500}]}",
                 "\ncplb_backend_probe_seconds{backend=\"a\\\"} 1\\n\\\\\"} 1.5\n");
}
END_TEST

START_TEST(a_state_has_a_sample_for_each_choice)
{
    expect_lines(
        "{\"instances\": [{\"vrid\": 51, \"virtualIPs\": [\"v\"], \"state\": \"backup\"}]}",
        "# TYPE cplb_vrrp_state gauge\n"
        "cplb_vrrp_state{vrid=\"51\",vip=\"v\",state=\"master\"} 0\n"
        "cplb_vrrp_state{vrid=\"51\",vip=\"v\",state=\"backup\"} 1\n");
}
END_TEST

START_TEST(each_vip_has_a_sample_and_an_instance_still_one)
{
    const char *status =
        "{\"instances\": [{\"vrid\": 51, \"virtualIPs\": [\"a\", \"b\"], \"state\": \"master\"}]}";
    expect_lines(status, "cplb_vip_held{vrid=\"51\",vip=\"a\"} 1\n"
                         "cplb_vip_held{vrid=\"51\",vip=\"b\"} 1\n");
    expect_lines(status, "cplb_vrrp_state{vrid=\"51\",vip=\"a\",state=\"fault\"} 0\n# HELP");
}
END_TEST

START_TEST(counts_by_reason_are_one_counter)
{
    expect_lines("{\"channel\": {\"dropped\": {\"replay\": 12345678901, \"ttl\": 0}}}",
                 "# TYPE cplb_channel_dropped_total counter\n"
                 "cplb_channel_dropped_total{reason=\"replay\"} 12345678901\n"
                 "cplb_channel_dropped_total{reason=\"ttl\"} 0\n");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, label_values_stay_text);
    tcase_add_test(tests, a_state_has_a_sample_for_each_choice);
    tcase_add_test(tests, each_vip_has_a_sample_and_an_instance_still_one);
    tcase_add_test(tests, counts_by_reason_are_one_counter);
}
