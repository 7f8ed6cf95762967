/* Payloads from a member, each after a byte that gives its length; and the same bytes as a file. */
#include "daemon/cluster/policy.h"
#include "daemon/cluster/record.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct ip own = {AF_INET, {192, 0, 2, 11}}, peer = {AF_INET, {192, 0, 2, 12}};

static void on_send(UNUSED void *context, const struct node_payload *payload)
{
    struct node_status status;
    struct entry_page page;

    assert(node_status_decode(&status, payload) || entry_page_decode(&page, payload));
}

static void on_merged(UNUSED void *context, const struct cluster_entry *entry,
                      UNUSED enum entry_state before, UNUSED const struct ip *sender)
{
    assert(entry->version < UINT32_MAX * UINT64_C(1024));
}

/* Whatever it has been sent, the node keeps a backend, stays in service, and can store it all. */
static void check(struct cluster_sync *sync)
{
    static struct usage_list usage;
    static struct cluster_table stored;
    bool maintenance;

    usage.count = 2;
    usage.items[0] = (struct backend_usage){{own, 6443}, .listed = true, .good = true};
    usage.items[1] = (struct backend_usage){{peer, 6443}, .listed = true, .good = true};
    cluster_sync_assert_own(sync);
    policy_choose_drains(sync, &usage);
    assert(!usage.items[0].drains || !usage.items[1].drains);
    assert(!policy_is_out_of_service(sync));
    policy_count_remote(sync, &usage);
    policy_count_inbound(sync);
    policy_find_replacement(sync, &usage);
    cluster_sync_send(sync, &sync->members[0].status, 0);

    json_auto_t *record = cluster_record_to_json(&sync->table, false);
    stored.count = 0;
    int result = cluster_record_parse(&stored, &maintenance, record, NULL);
    assert(result == 0 && stored.count == sync->table.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct cluster_sync sync;
    const struct node_view view = {{own}, .nodes = {{{peer}, true, true}}, .count = 1};
    json_auto_t *record = json_loadb((const char *)data, size, 0, NULL);
    struct reader reader = {data, size};
    bool maintenance;

    sync = (struct cluster_sync){.actions = {NULL, on_send, on_merged}};
    cluster_sync_set_view(&sync, &view, 0);
    cluster_record_parse(&sync.table, &maintenance, record, NULL);
    while (!record && reader.left > 0) {
        struct node_payload payload = {peer};
        size_t wanted = read_number(&reader, 1) * 5;
        payload.size = MIN(MIN(wanted, reader.left), sizeof(payload.bytes));
        read_bytes(&reader, payload.bytes, payload.size);
        cluster_sync_receive(&sync, &payload, 0);
    }
    check(&sync);
    return 0;
}
