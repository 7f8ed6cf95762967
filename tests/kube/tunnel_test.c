#include "base/http/tunnel.h"
#include "tests/suite.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static struct tunnel tunnel;
static struct host_port host;

static const struct {
    const char *url, *host, *user, *password;
    enum tunnel_type type;
} urls[] = {
    {"http://proxy.test:3128", "proxy.test:3128", "", "", TUNNEL_HTTP_CONNECT},
    {"proxy.test:3128/", "proxy.test:3128", "", "", TUNNEL_HTTP_CONNECT},
    {"HTTP://192.0.2.1", "192.0.2.1:80", "", "", TUNNEL_HTTP_CONNECT},
    {"socks5://a%40b:p%3Aw@[2001:db8::1]", "[2001:db8::1]:1080", "a@b", "p:w", TUNNEL_SOCKS5},
    {"socks5h://me@proxy.test:9", "proxy.test:9", "me", "", TUNNEL_SOCKS5},
};

START_TEST(reads_urls)
{
    ck_assert_int_eq(tunnel_parse(&tunnel, &host, urls[_i].url, NULL, NULL), 0);
    ck_assert_int_eq(tunnel.type, urls[_i].type);
    ck_assert_int_eq(strcmp(HOST_PORT_TEXT(&host), urls[_i].host), 0);
    ck_assert_str_eq(tunnel.user, urls[_i].user);
    ck_assert_str_eq(tunnel.password, urls[_i].password);
}

static const char *const bad_urls[] = {
    "https://u:secret@proxy.test", "http://u:secret@",          "http://u:secret@proxy.test:0",
    "http://u:secret@a b",         "http://u:secret%00@a.test",
};

START_TEST(refuses_urls_without_quoting_them)
{
    struct error error;

    ck_assert_int_eq(tunnel_parse(&tunnel, &host, bad_urls[_i], NULL, &error), -EINVAL);
    ck_assert_ptr_nonnull(strstr(error.message, "HTTPS_PROXY"));
    ck_assert_ptr_null(strstr(error.message, "secret"));
}

static const struct {
    const char *no_proxy, *server;
    bool tunnelled;
} choices[] = {
    {NULL, "192.0.2.11:6443", true},
    {"", "127.0.0.1:6443", false},
    {"*", "[2001:db8::11]:6443", false},
    {"other.test, 192.0.2.11", "192.0.2.11:6443", false},
    {"192.0.2.1", "192.0.2.11:6443", true},
    {"192.0.2.11:443", "192.0.2.11:6443", true},
    {"192.0.2.11:6443", "192.0.2.11:6443", false},
    {"192.0.2.0/28", "192.0.2.11:6443", false},
    {"192.0.2.0/29", "192.0.2.11:6443", true},
    {"0.0.0.0/0", "[2001:db8::11]:6443", true},
    {"2001:db8::11", "[2001:db8::11]:6443", false},
    {"[2001:db8::11]:6443", "[2001:db8::11]:6443", false},
    {"2001:db8::/32", "[2001:db8::11]:6443", false},
    {":,/,[,:1,]:2", "192.0.2.11:6443", true},
    /* Each server is named api.corp.test. */
    {"CORP.test", "192.0.2.11:6443", false},
    {".corp.test", "192.0.2.11:6443", false},
    {"*.corp.test", "192.0.2.11:6443", false},
    {"api.corp.test:6443", "192.0.2.11:6443", false},
    {"api.corp.test:443", "192.0.2.11:6443", true},
    {".api.corp.test", "192.0.2.11:6443", true},
    {"orp.test", "192.0.2.11:6443", true},
};

START_TEST(applies_no_proxy_to_each_server)
{
    struct endpoint server;

    ck_assert_int_eq(endpoint_parse(&server, choices[_i].server, 0, NULL), 0);
    ck_assert_int_eq(tunnel_parse(&tunnel, &host, "proxy.test", choices[_i].no_proxy, NULL), 0);
    tunnel_exempt_by_name(&tunnel, choices[_i].no_proxy, "api.corp.test", &server);
    ck_assert_int_eq(tunnel_leads_to(&tunnel, &server), choices[_i].tunnelled);
}

START_TEST(only_a_proxy_on_loopback_leads_to_loopback)
{
    struct endpoint server = {{AF_INET, {127, 0, 0, 2}}, 6443};

    ck_assert_int_eq(tunnel_parse(&tunnel, &host, "localhost", "127.0.0.3", NULL), 0);
    tunnel.address.ip = (struct ip){AF_INET, {127, 0, 0, 1}};
    ck_assert(tunnel_leads_to(&tunnel, &server));
    server.ip.bytes[3] = 3;
    ck_assert(!tunnel_leads_to(&tunnel, &server));
}

START_TEST(refuses_more_exemptions_than_it_can_hold)
{
    char list[4096] = "";

    for (int i = 0; i < 255; i++)
        snprintf(list + strlen(list), 16, "192.0.2.%d,", i);
    ck_assert_int_eq(tunnel_parse(&tunnel, &host, "proxy.test", list, NULL), -E2BIG);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, reads_urls, 0, ARRAY_SIZE(urls));
    tcase_add_loop_test(tests, refuses_urls_without_quoting_them, 0, ARRAY_SIZE(bad_urls));
    tcase_add_loop_test(tests, applies_no_proxy_to_each_server, 0, ARRAY_SIZE(choices));
    tcase_add_test(tests, only_a_proxy_on_loopback_leads_to_loopback);
    tcase_add_test(tests, refuses_more_exemptions_than_it_can_hold);
}
