/* Which new specs wait, on real sockets: 7001 and 7003 listen, and 7002 only when a test says so.
 */
#include "base/events.h"
#include "base/json.h"
#include "base/listener.h"
#include "daemon/trial.h"
#include "tests/sandbox.h"
#include "tests/spec/texts.h"
#include "tests/suite.h"

#include <string.h>

#define COMMON "workers: 1, discovery: {kubeconfig: /proc/none}, "
#define TCP "health: {type: tcp}, "
#define LIST(backends) OWN(COMMON TCP "backends: [" backends "]")
#define ON_PORT(port, keepalived, own)                                                             \
    "spec: {api: {port: " #port "}, network: {controlPlaneLoadBalancing: {enabled: true, "         \
    "keepalived: {vrrpInstances: [{" REQUIRED "}], " keepalived "}}}}\n"                           \
    "cplb: {" COMMON TCP own "}\n"
#define GOOD LIST("'127.0.0.1:7001'")
#define WRONG LIST("'127.0.0.1:7002'")
#define DIRECT "disableLoadBalancer: true"

static uv_loop_t loop;
static struct spec *in_force, *wanted;
static struct balancer *balancer;
static struct trial *trial;
static struct error error;
static int servers[3];
static unsigned changes;

static void serve(uint16_t port, const char *address)
{
    servers[port - 7001] = listener_open(&(struct endpoint){sandbox_ip(address), port}, 100);
    ck_assert_int_ge(servers[port - 7001], 0);
}

static void set_up(void)
{
    sandbox_enter();
    ck_assert_int_eq(uv_loop_init(&loop), 0);
    serve(7001, "0.0.0.0");
    servers[1] = -1;
    serve(7003, "127.0.0.1");
}

static void tear_down(void)
{
    trial_free(trial);
    balancer_free(balancer);
    loop_finish(&loop);
    spec_free(in_force);
    spec_free(wanted);
    for (size_t i = 0; i < ARRAY_SIZE(servers); i++)
        fd_close(&servers[i]);
}

static struct spec *parse(const char *text)
{
    struct spec_source source = {"spec", (char *)text, strlen(text)};
    struct spec *spec;
    char *report = NULL;
    int result = spec_parse(&spec, SPEC_ANY, &source, 1, NULL, &report);
    ck_assert_msg(result == 0, "%s", report);
    return spec;
}

static void run_on(const char *text)
{
    in_force = parse(text);
    const struct balancer_options options = {in_force->role == SPEC_AGENT ? BALANCER_AGENT
                                                                          : BALANCER_CONTROLLER};
    ck_assert_int_eq(balancer_start(&balancer, &loop, in_force, &options, NULL, NULL), 0);
    balancer_serve(balancer, NULL);
}

static void on_changed(void *context UNUSED)
{
    changes++;
}

static int next_outcome(void)
{
    for (unsigned seen = changes; changes == seen;)
        uv_run(&loop, UV_RUN_ONCE);
    return trial_outcome(trial, &error);
}

static int try(const char *text)
{
    wanted = parse(text);
    ck_assert_int_eq(
        trial_start(&trial, &loop, balancer, in_force, wanted, false, on_changed, NULL, NULL), 0);
    ck_assert_uint_eq(changes, 0);
    return trial ? next_outcome() : trial_outcome(trial, &error);
}

static void run_for(msec_t duration)
{
    for (msec_t until = clock_now() + duration; clock_now() < until;)
        uv_run(&loop, UV_RUN_ONCE);
}

static const struct {
    const char *in_force, *wanted;
    const char *cause; /* NULL: nothing waits */
} cases[] = {
    {GOOD, WRONG, "127.0.0.1:7002: a check failed: connection refused"},
    {GOOD, LIST("'localhost:7002'"), "no backend would answer"},
    {GOOD, LIST("'nowhere.invalid:7001'"), "nowhere.invalid does not resolve"},
    {GOOD, LIST("'localhost:7003'")},
    {GOOD, LIST("'127.0.0.1:7002', '127.0.0.1:7001'")},
    {WRONG, LIST("'127.0.0.1:7004'")},
    {GOOD, OWN(COMMON TCP)},
    {GOOD, OWN(COMMON "health: {type: http, timeout: 200ms}, backends: ['127.0.0.1:7001']"),
     "no backend would answer"},
    {GOOD, OWN(COMMON "health: {type: http, timeout: 1m}, backends: ['127.0.0.1:7001']"),
     "no backend has answered yet"},
    {GOOD, OWN(COMMON "health: {type: none}, backends: ['127.0.0.1:7001']")},
    {ON_PORT(7001, "", ""), ON_PORT(7002, "", ""), "127.0.0.1:7002"},
    {ON_PORT(7001, "", ""), ON_PORT(7003, "", "")},
    {ON_PORT(7001, "", ""), ON_PORT(7001, DIRECT, "")},
    {ON_PORT(7002, "", "backends: ['127.0.0.1:7001']"),
     ON_PORT(7002, DIRECT, "backends: ['127.0.0.1:7001']"), "port 7002"},
    {ON_PORT(7003, "", "external: {type: nginx, path: /proc/none, reload: ['true']}"),
     ON_PORT(7003, DIRECT, ""), "port 7003"},
    {ON_PORT(7001, DIRECT, ""), ON_PORT(7002, DIRECT, ""), "port 7002"},
    {ON_PORT(7001, DIRECT, ""), ON_PORT(7001, "", "backends: ['127.0.0.1:7002']"),
     "127.0.0.1:7002"},
    {"cplb: {" COMMON TCP "agent: {server: '127.0.0.1:7001'}}",
     "cplb: {" COMMON TCP "agent: {server: '127.0.0.1:7002'}}", "127.0.0.1:7002"},
};

START_TEST(only_what_would_serve_worse_waits)
{
    run_on(cases[_i].in_force);
    int outcome = try(cases[_i].wanted);
    if (!cases[_i].cause) {
        ck_assert_msg(outcome == 0, "%s", error.message);
        return;
    }
    ck_assert_int_eq(outcome, -EHOSTUNREACH);
    ck_assert_msg(strstr(error.message, cases[_i].cause), "%s", error.message);

    ck_assert_int_eq(trial_hold_back(wanted, in_force), 0);
    json_auto_t *held = spec_describe(wanted), *old = spec_describe(in_force);
    json_object_del(held, "digest");
    json_object_del(old, "digest");
    ck_assert(json_equal(held, old));
}

START_TEST(other_settings_need_no_trial)
{
    run_on(GOOD);
    ck_assert_int_eq(try(OWN(COMMON "health: {type: tcp, rise: 5}, backends: ['127.0.0.1:7001']")),
                     0);
    ck_assert_ptr_null(trial);
}

START_TEST(a_list_that_is_overridden_does_not_wait)
{
    run_on(GOOD);
    const struct host_port route = {"127.0.0.1", 7003};
    ck_assert_int_eq(balancer_override_routes(balancer, &route, 1, NULL), 0);
    ck_assert_int_eq(try(WRONG), 0);
}

START_TEST(the_wait_ends_when_a_new_backend_answers_and_not_when_the_old_fail)
{
    run_on(GOOD);
    ck_assert_int_lt(try(WRONG), 0);
    fd_close(&servers[0]);
    run_for(1200);
    ck_assert_uint_eq(changes, 1);
    serve(7002, "127.0.0.1");
    ck_assert_int_eq(next_outcome(), 0);
}

START_TEST(a_trial_leaves_no_trace)
{
    run_on(GOOD);
    run_for(100);
    json_auto_t *before = json_pack("[oo]", transitions_describe(), warnings_describe());
    ck_assert_int_lt(try(LIST("'nowhere.invalid:7001', '127.0.0.1:7002'")), 0);
    json_auto_t *after = json_pack("[oo]", transitions_describe(), warnings_describe());
    ck_assert(json_equal(before, after));
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, only_what_would_serve_worse_waits, 0, ARRAY_SIZE(cases));
    tcase_add_test(tests, other_settings_need_no_trial);
    tcase_add_test(tests, a_list_that_is_overridden_does_not_wait);
    tcase_add_test(tests, the_wait_ends_when_a_new_backend_answers_and_not_when_the_old_fail);
    tcase_add_test(tests, a_trial_leaves_no_trace);
}
