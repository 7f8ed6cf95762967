#include "cmd/status/report.h"
#include "tests/suite.h"

#include <pty.h>
#include <stdlib.h>

static char *text;

static void tear_down(void)
{
    free(text);
}

/* In `json`, apostrophes stand for quotation marks. */
static void render(int (*report)(const struct terminal *, const json_t *), const char *json,
                   bool colour)
{
    char *source = strdup(json);
    for (char *c = source; (c = strchr(c, '\''));)
        *c = '"';
    json_t *answer = json_loads(source, 0, NULL);
    ck_assert_ptr_nonnull(answer);

    size_t size;
    struct terminal terminal = {open_memstream(&text, &size), colour};
    ck_assert_int_eq(report(&terminal, answer), 0);
    fclose(terminal.file);
    json_decref(answer);
    free(source);
}

static const char cluster[] =
    "{'version': '1.0', 'mode': 'run', 'node': 'c1', 'startedAt': 40000, 'time': 100000,"
    " 'specDigest': 'a', 'warnings': ['mind the gap'], 'verdict': 'degraded',"
    " 'verdictCause': 'a gap', 'signing': {'mode': 'enforce', 'activeKey': 2, 'keys': [1, 2]},"
    " 'waiting': [{'setting': 'authPass', 'vip': null, 'for': 'peers', 'cause': 'c3 lacks it'}],"
    " 'transitions': [{'time': 98000, 'subject': 'vrid 51', 'from': 'backup', 'to': 'master',"
    "                  'cause': 'handover'}],"
    " 'instances': [{'vrid': 51, 'state': 'master', 'holder': '192.0.2.11', 'interface': 'eth0',"
    "   'virtualIPs': ['192.0.2.100/24', '192.0.2.101/24'], 'since': 98000, 'cause': 'handover',"
    "   'address': '192.0.2.11', 'next': '192.0.2.12', 'peers': ["
    "   {'address': '192.0.2.12', 'name': 'c2', 'version': '1.0', 'state': 'backup',"
    "    'priority': 200, 'channel': true, 'lastContactMs': 40, 'specDigest': 'a',"
    "    'signing': {'mode': 'off', 'activeKey': null, 'keys': [1], 'keysAgree': false}},"
    "   {'address': '192.0.2.13', 'name': 'c3', 'version': '0.9', 'state': 'backup',"
    "    'priority': 200, 'channel': true, 'lastContactMs': 70, 'specDigest': 'b'},"
    "   {'address': '192.0.2.14', 'version': null, 'channel': false, 'lastContactMs': null}]}],"
    " 'backends': [{'address': '192.0.2.11:6443', 'state': 'up', 'cause': 'ready',"
    "               'since': 50000, 'connections': 12, 'probeMs': 3},"
    "              {'address': '192.0.2.12:6443', 'state': 'down', 'cause': 'refused',"
    "               'since': 99000, 'connections': 0, 'probeMs': null}],"
    " 'routes': {'source': 'spec'}}";

START_TEST(a_cluster_fits_one_screen)
{
    render(report_status, cluster, false);
    ck_assert_str_eq(text,
                     "degraded: a gap\n"
                     "cplb 1.0, controller on c1, up 1m\n"
                     "\n"
                     "VIP 192.0.2.100/24, 192.0.2.101/24 (vrid 51 on eth0)\n"
                     "  held by 192.0.2.11 (this node)\n"
                     "  this node is master for 2s: handover\n"
                     "  PEER        NAME  STATE   PRIORITY  VERSION  SIGNING                  "
                     "LAST CONTACT  NOTE\n"
                     "  192.0.2.12  c2    backup  200       1.0      off, key 1; keys differ  "
                     "40ms ago      next in line\n"
                     "  192.0.2.13  c3    backup  200       0.9      -                        "
                     "70ms ago      its spec differs\n"
                     "  192.0.2.14  -     -       -         -        -                        "
                     "never         plain VRRP only\n"
                     "\n"
                     "BACKEND          STATE  FOR  CONNECTIONS  PROBE  CAUSE\n"
                     "192.0.2.11:6443  up     50s  12           3ms    ready\n"
                     "192.0.2.12:6443  down   1s   0            -      refused\n"
                     "\n"
                     "Signing    enforce, keys 1, 2 (active)\n"
                     "Routes     source: spec\n"
                     "\n"
                     "WAITING   VIP  FOR    CAUSE\n"
                     "authPass  -    peers  c3 lacks it\n"
                     "\n"
                     "AGO  TRANSITION  FROM    TO      CAUSE\n"
                     "2s   vrid 51     backup  master  handover\n"
                     "\n"
                     "Warning: mind the gap\n");
}

START_TEST(colour_does_not_shift_the_columns)
{
    render(report_status, cluster, true);
    ck_assert_ptr_nonnull(strstr(text, "192.0.2.11:6443  \033[32mup\033[0m     50s"));
    ck_assert_ptr_nonnull(strstr(text, "192.0.2.12:6443  \033[31mdown\033[0m   1s"));
}

START_TEST(colour_needs_a_terminal_and_consent)
{
    int master, slave;
    ck_assert_int_eq(openpty(&master, &slave, NULL, NULL, NULL), 0);
    FILE *terminal = fdopen(slave, "w"), *file = tmpfile();

    setenv("TERM", "xterm", 1);
    setenv("NO_COLOR", "", 1);
    ck_assert(terminal_for(terminal).has_colour);
    ck_assert(!terminal_for(file).has_colour);
    setenv("NO_COLOR", "1", 1);
    ck_assert(!terminal_for(terminal).has_colour);
    unsetenv("NO_COLOR");
    setenv("TERM", "dumb", 1);
    ck_assert(!terminal_for(terminal).has_colour);
    fclose(terminal);
    fclose(file);
    close(master);
}

START_TEST(foreign_text_cannot_steer_the_terminal)
{
    render(report_status,
           "{'node': '\\u001b[2J', 'warnings': ['a\\nb%n'],"
           " 'instances': [{'peers': [{'name': '\\u001b]0;x\\u0007'}]}]}",
           false);
    ck_assert_ptr_null(strpbrk(text, "\033\007"));
    ck_assert_ptr_nonnull(strstr(text, "Warning: a\\x0ab%n\n"));
}

START_TEST(fields_may_be_missing_or_of_another_type)
{
    render(report_status,
           "{'instances': [1, {'virtualIPs': [2], 'peers': [null]}], 'backends': [[]],"
           " 'transitions': [true], 'warnings': [{}], 'proxy': 3, 'rebalance': {'active': true},"
           " 'discovery': [], 'external': {}, 'channel': {'flows': {}}}",
           false);
    ck_assert_ptr_nonnull(strstr(text, "no holder is known"));
}

START_TEST(connections_come_oldest_first)
{
    render(report_connections,
           "[{'client': '192.0.2.50:1', 'service': '192.0.2.100:6443', 'backend': null,"
           "  'ageMs': 5, 'idleMs': 5, 'bytesFromClient': 0, 'bytesToClient': 1023},"
           " {'client': '192.0.2.50:2', 'service': '192.0.2.100:6443', 'backend': 'b:1',"
           "  'ageMs': 9000, 'idleMs': 300, 'bytesFromClient': 1536, 'bytesToClient': 3145728}]",
           false);
    ck_assert_str_eq(text,
                     "CLIENT        SERVICE           BACKEND  AGE  IDLE   FROM CLIENT  TO CLIENT\n"
                     "192.0.2.50:2  192.0.2.100:6443  b:1      9s   300ms  1.5 KiB      3.0 MiB\n"
                     "192.0.2.50:1  192.0.2.100:6443  -        5ms  5ms    0 B          1023 B\n");
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, a_cluster_fits_one_screen);
    tcase_add_test(tests, colour_does_not_shift_the_columns);
    tcase_add_test(tests, colour_needs_a_terminal_and_consent);
    tcase_add_test(tests, foreign_text_cannot_steer_the_terminal);
    tcase_add_test(tests, fields_may_be_missing_or_of_another_type);
    tcase_add_test(tests, connections_come_oldest_first);
}
