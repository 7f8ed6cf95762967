/* What a table and the members' statuses mean for one node, and the formats that carry them. */
#include "daemon/cluster/policy.h"
#include "daemon/cluster/record.h"
#include "tests/suite.h"

#define OWN "127.0.0.1:6443"
#define SECOND "[2001:db8::12]:6443"
#define THIRD "192.0.2.13:6443"

static struct cluster_sync cluster;
static struct usage_list usage;

static struct endpoint endpoint(const char *text)
{
    struct endpoint parsed;

    ck_assert_int_eq(endpoint_parse(&parsed, text, 0, NULL), 0);
    return parsed;
}

/* Every host has the same address on a container bridge. */
static struct node_id host(uint8_t number)
{
    const struct ip v4 = {AF_INET, {192, 0, 2, 10 + number}};
    const struct ip v6 = {AF_INET6, {0x20, 1, 0xd, 0xb8, [15] = 0x10 + number}};

    return (struct node_id){v4, {v4, v6, {AF_INET, {203, 0, 113, 1}}}, "c", 3};
}

static void set_up(void)
{
    static const char *const backends[] = {OWN, SECOND, THIRD};

    cluster = (struct cluster_sync){.self = host(1), .member_count = 2};
    for (uint8_t i = 0; i < 2; i++)
        cluster.members[i] = (struct cluster_member){{host(2 + i), true, true}, .heard = true};
    for (usage.count = 0; usage.count < ARRAY_SIZE(backends); usage.count++)
        usage.items[usage.count] =
            (struct backend_usage){endpoint(backends[usage.count]), .listed = true, .good = true};
}

static void report(size_t member, const char *address, uint16_t port, uint32_t connections)
{
    struct node_status *status = &cluster.members[member].status;

    status->loads[status->load_count++] =
        (struct backend_load){endpoint(address), port, true, connections, connections / 2};
}

static void drain(const char *address)
{
    const struct endpoint backend = endpoint(address);

    cluster_sync_write(&cluster, (struct cluster_entry){{backend.ip}, backend.port}, ENTRY_ON);
}

/* A digit for each backend: its reasons. */
static const char *drains(void)
{
    static char text[4];

    policy_choose_drains(&cluster, &usage);
    for (size_t i = 0; i < 3; i++)
        text[i] = (char)('0' + usage.items[i].drains);
    return text;
}

START_TEST(connections_are_counted_by_any_name_of_a_server)
{
    usage.items[usage.count++] = (struct backend_usage){endpoint(SECOND), 8132};
    report(0, OWN, 0, 1);
    report(0, "192.0.2.11:6443", 0, 2);
    report(0, OWN, 8132, 4);
    report(1, "192.0.2.12:6443", 0, 8);
    report(1, "[2001:db8::11]:6443", 0, 16);
    report(1, "192.0.2.12:7443", 0, 32);
    policy_count_remote(&cluster, &usage);
    ck_assert_uint_eq(usage.items[0].remote_connections, 2 + 16);
    ck_assert_uint_eq(usage.items[1].remote_connections, 1 + 8);
    ck_assert_uint_eq(usage.items[2].remote_connections, 0);
    ck_assert_uint_eq(usage.items[3].remote_connections, 4);
    ck_assert_uint_eq(policy_count_inbound(&cluster).movable, 1 + 8);

    cluster.members[1].heard = false;
    policy_count_remote(&cluster, &usage);
    ck_assert_uint_eq(usage.items[0].remote_connections, 2);
}

START_TEST(a_peer_never_drains_the_last_healthy_backend)
{
    drain("192.0.2.11:6443");
    cluster_sync_write(&cluster, (struct cluster_entry){host(2)}, ENTRY_ON);
    ck_assert_str_eq(drains(), "240");
    usage.items[2].good = false;
    ck_assert_str_eq(drains(), "000");
    usage.items[2].good = true;
    usage.items[0].good = false;
    drain(THIRD);
    ck_assert_str_eq(drains(), "200");
    ck_assert(!policy_leaves_a_backend(&cluster, &usage));
}

START_TEST(two_servers_on_one_host_are_drained_apart)
{
    usage.items[2].address = endpoint("192.0.2.12:6443");
    drain(SECOND);
    ck_assert_str_eq(drains(), "020");
}

START_TEST(a_node_in_maintenance_serves_only_when_no_other_can)
{
    usage.items[1].good = usage.items[2].good = false;
    cluster.maintenance = ENTRY_ON;
    report(0, OWN, 0, 0);
    report(1, OWN, 0, 0);
    ck_assert(policy_is_out_of_service(&cluster));
    ck_assert_str_eq(drains(), "400");

    cluster.members[0].node.can_serve = false;
    cluster_sync_write(&cluster, (struct cluster_entry){host(3)}, ENTRY_ON);
    ck_assert(!policy_is_out_of_service(&cluster));
    ck_assert_str_eq(drains(), "004");
}

START_TEST(a_member_without_a_server_does_not_keep_the_last_resort_out)
{
    cluster.maintenance = ENTRY_ON;
    cluster.member_count = 1;
    report(0, OWN, 0, 0);
    ck_assert(policy_is_out_of_service(&cluster));
    cluster.members[0].status.loads[0].in_service = false;
    ck_assert(!policy_is_out_of_service(&cluster));
    cluster.members[0].heard = false;
    ck_assert(policy_is_out_of_service(&cluster));
}

START_TEST(with_spread_a_members_server_stands_in_though_it_is_not_listed)
{
    usage.count = 1;
    report(0, OWN, 0, 0);
    drain("192.0.2.11:6443");
    ck_assert(policy_choose_drains(&cluster, &usage));
    cluster.spreads = true;
    ck_assert(!policy_choose_drains(&cluster, &usage));
    ck_assert_uint_eq(usage.items[0].drains, DRAIN_CLUSTER);
    drain("192.0.2.12:6443");
    ck_assert(policy_choose_drains(&cluster, &usage));
}

START_TEST(a_replacement_needs_a_server_on_another_host)
{
    report(0, "[2001:db8::11]:6443", 0, 0);
    ck_assert_ptr_null(policy_find_replacement(&cluster, &usage));
    report(1, OWN, 0, 0);
    ck_assert_ptr_eq(policy_find_replacement(&cluster, &usage), &cluster.members[1]);
    cluster.members[1].status.digest = 1;
    ck_assert_ptr_null(policy_find_replacement(&cluster, &usage));
}

START_TEST(a_table_full_of_drains_refuses_another)
{
    struct cluster_entry entry = {host(2)};

    for (entry.port = 1; entry.port <= MAX_ENTRIES; entry.port++)
        ck_assert_int_eq(cluster_sync_write(&cluster, entry, ENTRY_ON), 0);
    ck_assert_int_eq(cluster_sync_write(&cluster, entry, ENTRY_ON), -ENOSPC);
    entry.port = 1;
    ck_assert_int_eq(cluster_sync_write(&cluster, entry, ENTRY_OFF), 0);
}

START_TEST(a_status_has_the_loads_that_fit_and_no_part_of_one_is_taken)
{
    struct node_status decoded;
    struct node_payload payload;

    for (size_t i = 0; i < MAX_LOADS; i++)
        report(0, SECOND, i, 7);
    node_status_encode(&payload, &cluster.members[0].status);
    ck_assert(node_status_decode(&decoded, &payload));
    ck_assert_uint_eq(decoded.load_count, 37);
    ck_assert(decoded.loads[36].port == 36 && decoded.loads[36].connections == 7);
    while (payload.size-- > 0)
        ck_assert(!node_status_decode(&decoded, &payload));
}

/* Nodes of different releases compare this number. */
START_TEST(the_digest_never_changes)
{
    cluster_sync_write(&cluster, (struct cluster_entry){host(2)}, ENTRY_ON);
    drain(THIRD);
    ck_assert_uint_eq(cluster_table_digest(&cluster.table), UINT64_C(0xcb968ed2fb0ce3bc));
}

static const struct {
    const char *text;
    int result;
} records[] = {
    {"{\"version\": 2}", -EPROTONOSUPPORT},
    {"{\"version\": 1, \"entries\": []}", -EINVAL},
    {"{\"version\": 1, \"maintenance\": true, \"entries\": [{\"address\": \"192.0.2.1\", "
     "\"port\": 70000, \"state\": \"on\", \"version\": 1}]}",
     -EINVAL},
    {"{\"version\": 1, \"maintenance\": true, \"entries\": [], \"later\": 1}", 0},
};

START_TEST(a_record_is_taken_whole_or_not_at_all)
{
    json_auto_t *record = json_loads(records[_i].text, 0, NULL);
    bool maintenance = false;

    ck_assert_int_eq(cluster_record_parse(&cluster.table, &maintenance, record, NULL),
                     records[_i].result);
    ck_assert(maintenance == (records[_i].result == 0) && cluster.table.count == 0);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, connections_are_counted_by_any_name_of_a_server);
    tcase_add_test(tests, a_peer_never_drains_the_last_healthy_backend);
    tcase_add_test(tests, two_servers_on_one_host_are_drained_apart);
    tcase_add_test(tests, a_node_in_maintenance_serves_only_when_no_other_can);
    tcase_add_test(tests, a_member_without_a_server_does_not_keep_the_last_resort_out);
    tcase_add_test(tests, with_spread_a_members_server_stands_in_though_it_is_not_listed);
    tcase_add_test(tests, a_replacement_needs_a_server_on_another_host);
    tcase_add_test(tests, a_table_full_of_drains_refuses_another);
    tcase_add_test(tests, a_status_has_the_loads_that_fit_and_no_part_of_one_is_taken);
    tcase_add_test(tests, the_digest_never_changes);
    tcase_add_loop_test(tests, a_record_is_taken_whole_or_not_at_all, 0, ARRAY_SIZE(records));
}
