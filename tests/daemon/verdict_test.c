#include "base/json.h"
#include "base/text.h"
#include "daemon/verdict.h"
#include "tests/suite.h"

#include <string.h>

#define WARNING(kind) "'warningDetails': [{'kind': '" kind "', 'node': 'a', 'cause': 'why'}]"
#define INSTANCE(fields) "'instances': [{'virtualIPs': ['v'], " fields "}]"
#define HOLDING(fields) INSTANCE("'state': 'master', 'holder': 'a'" fields)
#define BEHIND(peer)                                                                               \
    INSTANCE("'state': 'backup', 'holder': 'a', 'peers': [{'address': 'a', " peer "}]")
#define UNHELD INSTANCE("'state': 'backup', 'holder': null, 'cause': 'new'")
#define BACKEND(state) "'backends': [{'address': 'b', 'state': '" state "', 'cause': 'c'}]"

/* Apostrophes stand for quotation marks. */
static const struct {
    const char *status, *line;
} cases[] = {
    {HOLDING("") ", " WARNING("advice"), "healthy: a holds v"},
    {HOLDING("") ", 'maintenanceNodes': [{'address': 'b'}]",
     "healthy: a holds v; b is in maintenance"},
    {HOLDING("") ", " WARNING("of a later release"), "degraded: why"},
    {HOLDING("") ", 'stopping': true", "degraded: this daemon is stopping"},
    {UNHELD, "degraded: no holder of v is known yet; this node is backup: new"},
    {UNHELD ", " WARNING("noHolder"), "down: why"},
    {BEHIND("'canServe': true") ", " WARNING("noBackend") ", " BACKEND("down"),
     "degraded: no backend is ready: b is down (c)"},
    {BEHIND("'canServe': false") ", " WARNING("noBackend") ", " BACKEND("down"),
     "down: no backend is ready: b is down (c)"},
    {BEHIND("'canServe': true") ", " WARNING("noBackend") ", " BACKEND("unready"),
     "down: no backend is ready: b is unready (c)"},
    {WARNING("noBackend") ", " BACKEND("down") ", 'standby': {'state': 'up'}",
     "degraded: no backend is ready: b is down (c)"},
    {"'proxy': {}, 'backends': []", "degraded: no backend is known yet"},
    {HOLDING("") ", " WARNING("external"), "down: why"},
    {BEHIND("'canServe': true") ", " WARNING("external"), "degraded: why"},
    {BEHIND("'reachable': false") ", 'proxy': {}, " WARNING("unreachable"), "down: why"},
    {BEHIND("'reachable': false") ", " WARNING("unreachable"), "degraded: why"},
    {HOLDING(", 'reachable': false, 'peers': [{'reachable': true}]") ", " WARNING("unreachable"),
     "down: why"},
    {HOLDING(", 'reachable': false") ", 'proxy': {}, 'channel': {'flows': {'own': 1}}, " WARNING(
         "unreachable"),
     "degraded: why"},
};

START_TEST(the_verdict_follows_from_the_status)
{
    struct long_text text = text_format("{%s}", cases[_i].status);
    for (char *c = text.text; (c = strchr(c, '\''));)
        *c = '"';
    json_auto_t *status = json_loads(text.text, 0, NULL);
    ck_assert_int_eq(verdict_add(status), 0);
    text = text_format("%s: %s", json_text_at(status, "verdict"),
                       json_text_at(status, "verdictCause"));
    ck_assert_str_eq(text.text, cases[_i].line);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_verdict_follows_from_the_status, 0, ARRAY_SIZE(cases));
}
