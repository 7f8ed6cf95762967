#include "base/path_check.h"
#include "base/util.h"
#include "conntrack/table.h"
#include "tests/suite.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>

static const struct ip VIP = {AF_INET, {192, 0, 2, 100}}, OWN = {AF_INET, {192, 0, 2, 11}},
                       CLIENT = {AF_INET, {192, 0, 2, 50}}, POD = {AF_INET, {203, 0, 113, 7}};

static struct conntrack_vip vip;
static struct conntrack_scope scope;
static struct conntrack_table *table;
static unsigned opened, closed, dropped;
static enum sock_presence presence;

static void on_changed(UNUSED void *context, UNUSED const struct conntrack_entry *entry, bool open)
{
    ++*(open ? &opened : &closed);
}

static void on_dropped(UNUSED void *context, UNUSED const struct conntrack_entry *entry)
{
    dropped++;
}

static enum sock_presence find_socket(UNUSED const struct flow *flow)
{
    return presence;
}

static void set_up(void)
{
    vip = (struct conntrack_vip){VIP, OWN};
    scope = (struct conntrack_scope){{{6443}, 1}, &vip, 1};
    opened = closed = dropped = 0;
    presence = SOCKET_UNKNOWN;
    table = sparse_new(sizeof(*table));
    ck_assert_ptr_nonnull(table);
    table->changed = on_changed;
    table->find_socket = find_socket;
    table->scope = &scope;
}

static void tear_down(void)
{
    sparse_free(table, sizeof(*table));
}

static struct conntrack_entry entry_of(uint32_t id, uint8_t state, struct ip local)
{
    const struct endpoint client = {CLIENT, 40000};
    return (struct conntrack_entry){{client, {VIP, 6443}},
                                    {client, {local, 6443}},
                                    id,
                                    state == TCP_CONNTRACK_SYN_SENT ? 0 : IPS_SEEN_REPLY,
                                    state};
}

static void event(struct conntrack_entry entry)
{
    conntrack_table_take_event(table, &entry, 0);
}

static void dump(struct conntrack_entry entry)
{
    conntrack_table_begin_dump(table);
    conntrack_table_take_dumped(table, &entry, 0);
    conntrack_table_end_dump(table);
}

#define EXPECT(opens, closes)                                                                      \
    ck_assert_msg(opened == (opens) && closed == (closes), "%u, %u", opened, closed)

START_TEST(a_flow_is_reported_once_each_way)
{
    struct conntrack_entry destroyed = entry_of(1, TCP_CONNTRACK_NONE, OWN);
    destroyed.destroyed = true;
    const struct conntrack_entry ends[] = {entry_of(1, TCP_CONNTRACK_TIME_WAIT, OWN),
                                           entry_of(1, TCP_CONNTRACK_CLOSE, OWN), destroyed};

    event(entry_of(1, TCP_CONNTRACK_SYN_SENT, OWN));
    for (int state = TCP_CONNTRACK_SYN_SENT; state <= TCP_CONNTRACK_LAST_ACK; state++)
        dump(entry_of(1, state, OWN));
    EXPECT(1, 0);
    event(ends[_i]);
    EXPECT(1, 1);
    dump(ends[_i]);
    event(destroyed);
    EXPECT(1, 1);
}

START_TEST(the_end_of_an_earlier_use_of_the_ports_closes_nothing)
{
    event(entry_of(1, TCP_CONNTRACK_SYN_SENT, OWN));
    event(entry_of(2, TCP_CONNTRACK_SYN_SENT, OWN));
    EXPECT(2, 1);
    event(entry_of(1, TCP_CONNTRACK_CLOSE, OWN));
    EXPECT(2, 1);
}

START_TEST(a_dump_finds_and_closes_what_had_no_events)
{
    dump(entry_of(1, TCP_CONNTRACK_ESTABLISHED, OWN));
    ck_assert_uint_eq(table->dumped_count, 1);
    conntrack_table_begin_dump(table);
    EXPECT(1, 0);
    conntrack_table_end_dump(table);
    EXPECT(1, 1);
    ck_assert_uint_eq(table->dumped_count, 0);
}

START_TEST(an_entry_that_has_outlived_its_socket_is_no_flow)
{
    const struct conntrack_entry entry = entry_of(1, TCP_CONNTRACK_ESTABLISHED, OWN);
    event(entry_of(1, TCP_CONNTRACK_SYN_SENT, OWN));
    conntrack_table_take_dumped(table, &entry, MINUTES(1));
    presence = SOCKET_GONE;
    dump(entry); /* while it is young */
    vip.in_vrf = true;
    conntrack_table_take_dumped(table, &entry, MINUTES(1));
    EXPECT(1, 0);
    vip.in_vrf = false;
    conntrack_table_take_dumped(table, &entry, MINUTES(1));
    EXPECT(1, 1);
    dump(entry);
    EXPECT(1, 1);
}

START_TEST(what_does_not_end_here_is_left_out)
{
    struct conntrack_entry check = entry_of(1, TCP_CONNTRACK_SYN_SENT, OWN), other_port = check;
    struct conntrack_entry stray = entry_of(1, TCP_CONNTRACK_ESTABLISHED, OWN);
    check.original.client.port = PATH_CHECK_FIRST_PORT;
    other_port.original.service.port = 22;
    stray.status = 0;

    event(check);
    event(other_port);
    event(stray);
    event(entry_of(1, TCP_CONNTRACK_SYN_SENT, POD));
    event(entry_of(1, TCP_CONNTRACK_SYN_SENT, VIP));
    EXPECT(0, 0);
}

START_TEST(a_new_holder_tells_its_own_old_connections_from_bound_ones)
{
    vip.held = true;
    dump(entry_of(1, TCP_CONNTRACK_ESTABLISHED, VIP));
    EXPECT(0, 0);
    presence = SOCKET_EXISTS;
    dump(entry_of(1, TCP_CONNTRACK_ESTABLISHED, VIP));
    EXPECT(1, 0);
}

START_TEST(a_flow_outlasts_its_port_but_not_its_vip)
{
    event(entry_of(1, TCP_CONNTRACK_SYN_SENT, OWN));
    scope.ports.count = 0;
    const struct conntrack_ports ports = conntrack_table_begin_dump(table);
    ck_assert(ports.count == 1 && ports.items[0] == 6443);
    dump(entry_of(1, TCP_CONNTRACK_ESTABLISHED, OWN));
    EXPECT(1, 0);

    conntrack_table_drop_removed_vips(table, on_dropped);
    EXPECT(1, 0);
    scope.vip_count = 0;
    conntrack_table_drop_removed_vips(table, on_dropped);
    EXPECT(1, 1);
    ck_assert_uint_eq(dropped, 1);
    ck_assert_uint_eq(conntrack_table_begin_dump(table).count, 0);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_flow_is_reported_once_each_way, 0, 3);
    tcase_add_test(tests, the_end_of_an_earlier_use_of_the_ports_closes_nothing);
    tcase_add_test(tests, a_dump_finds_and_closes_what_had_no_events);
    tcase_add_test(tests, an_entry_that_has_outlived_its_socket_is_no_flow);
    tcase_add_test(tests, what_does_not_end_here_is_left_out);
    tcase_add_test(tests, a_new_holder_tells_its_own_old_connections_from_bound_ones);
    tcase_add_test(tests, a_flow_outlasts_its_port_but_not_its_vip);
}
