#include "base/address.h"
#include "tests/suite.h"

#include <string.h>

static const struct {
    const char *text, *expected; /* the canonical form, or part of the error */
    bool valid;
} host_ports[] = {
    {"192.0.2.1", "192.0.2.1:6443", true},
    {"192.0.2.1:80", "192.0.2.1:80", true},
    {"[2001:DB8:0::1]:80", "[2001:db8::1]:80", true},
    {"[2001:db8::1]", "[2001:db8::1]:6443", true},
    {"2001:db8::1", "[2001:db8::1]:6443", true},
    {"[::ffff:192.0.2.1]:80", "192.0.2.1:80", true},
    {"api-1.example.:1", "api-1.example.:1", true},
    {"1a", "1a:6443", true},
    {"", "neither", false},
    {":80", "neither", false},
    {"192.0.2.300", "neither", false},
    {"192.0.2", "neither", false},
    {"a..b", "neither", false},
    {"a b", "neither", false},
    {"-a", "neither", false},
    {"a:0", "from 1 to 65535", false},
    {"a:65536", "from 1 to 65535", false},
    {"a:", "from 1 to 65535", false},
    {"a:+1", "from 1 to 65535", false},
    {"[::1", "not HOST:PORT", false},
    {"[::1]80", "not HOST:PORT", false},
    {"https://a:1", "URL", false},
};

START_TEST(hosts_and_ports_are_read_or_refused)
{
    struct host_port parsed;
    struct error error;
    int result = host_port_parse(&parsed, host_ports[_i].text, 6443, &error);
    ck_assert_int_eq(result == 0, host_ports[_i].valid);
    if (result == 0)
        ck_assert_str_eq(HOST_PORT_TEXT(&parsed), host_ports[_i].expected);
    else
        ck_assert_msg(strstr(error.message, host_ports[_i].expected), "%s", error.message);
}
END_TEST

START_TEST(an_endpoint_may_leave_out_its_address_but_not_name_a_host)
{
    struct endpoint endpoint;
    ck_assert_int_eq(endpoint_parse(&endpoint, ":6444", 0, NULL), 0);
    ck_assert(!ip_is_set(&endpoint.ip));
    ck_assert_int_eq(endpoint.port, 6444);
    ck_assert_int_lt(endpoint_parse(&endpoint, "example:1", 0, NULL), 0);
    ck_assert_int_lt(endpoint_parse(&endpoint, "192.0.2.1", 0, NULL), 0);
}
END_TEST

static bool contains(const char *prefix_text, const char *ip_text)
{
    struct prefix prefix;
    struct ip ip;
    ck_assert_int_eq(prefix_parse(&prefix, prefix_text, NULL), 0);
    ck_assert_int_eq(ip_parse(&ip, ip_text), 0);
    return prefix_contains(&prefix, &ip);
}

START_TEST(prefixes_end_at_any_bit)
{
    ck_assert(contains("192.0.2.100/26", "192.0.2.127"));
    ck_assert(!contains("192.0.2.100/26", "192.0.2.128"));
    ck_assert(contains("2001:db8::1/128", "2001:db8::1"));
    ck_assert(!contains("2001:db8::1/128", "2001:db8::"));
    ck_assert(!contains("0.0.0.0/0", "2001:db8::1"));

    struct prefix prefix;
    ck_assert_int_lt(prefix_parse(&prefix, "192.0.2.1", NULL), 0);
    ck_assert_int_lt(prefix_parse(&prefix, "192.0.2.1/33", NULL), 0);
}
END_TEST

START_TEST(macs_take_colons_or_dashes)
{
    struct mac mac;
    ck_assert_int_eq(mac_parse(&mac, "02-AB-00-00-00-0f"), 0);
    ck_assert_str_eq(MAC_TEXT(&mac), "02:ab:00:00:00:0f");
    ck_assert_int_lt(mac_parse(&mac, "02:ab:00-00:00:0f"), 0);
    ck_assert_int_lt(mac_parse(&mac, "eth0"), 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, hosts_and_ports_are_read_or_refused, 0, ARRAY_SIZE(host_ports));
    tcase_add_test(tests, an_endpoint_may_leave_out_its_address_but_not_name_a_host);
    tcase_add_test(tests, prefixes_end_at_any_bit);
    tcase_add_test(tests, macs_take_colons_or_dashes);
}
