#include "daemon/cluster/table.h"

#include "base/packet_fields.h"
#include "base/random.h"
#include "base/text.h"

#include <errno.h>

void entry_encode(struct writer *writer, const struct cluster_entry *entry)
{
    write_number(writer, entry->version, 8);
    write_number(writer, entry->state, 1);
    write_ip(writer, &entry->node.address);
    write_number(writer, entry->port, 2);
    write_ip(writer, &entry->origin);
    write_ips(writer, entry->node.addresses, entry->node.address_count);
    write_text(writer, entry->node.name);
}

bool entry_decode(struct reader *reader, struct cluster_entry *entry)
{
    struct node_id *node = &entry->node;

    *entry = (struct cluster_entry){.version = read_number(reader, 8)};
    uint64_t state = read_number(reader, 1);
    node->address = read_ip(reader);
    entry->port = read_number(reader, 2);
    entry->origin = read_ip(reader);
    node->address_count = read_ips(reader, node->addresses, ARRAY_SIZE(node->addresses));
    read_text(reader, node->name, sizeof(node->name));
    entry->state = MIN(state, ENTRY_ON);
    return !reader->failed && state <= ENTRY_ON && entry->version > 0 &&
           entry->version <= INT64_MAX && ip_is_set(&node->address);
}

/* The digest adds these up, and sums of bare FNV hashes collide too easily. */
uint64_t entry_hash(const struct cluster_entry *entry)
{
    uint8_t bytes[ENTRY_MAX_SIZE];
    struct writer writer = {bytes, .capacity = sizeof(bytes)};

    entry_encode(&writer, entry);
    struct rng mixer = {text_hash(0, (const char *)bytes, writer.size)};
    return rng_next(&mixer);
}

static bool overrules(const struct cluster_entry *a, const struct cluster_entry *b)
{
    if (a->version != b->version)
        return a->version > b->version;
    return a->state != b->state ? a->state < b->state : entry_hash(a) > entry_hash(b);
}

static bool is_worth_more(const struct cluster_entry *a, const struct cluster_entry *b)
{
    if ((a->state == ENTRY_OFF) != (b->state == ENTRY_OFF))
        return b->state == ENTRY_OFF;
    return overrules(a, b);
}

static size_t find_index(const struct cluster_table *table, const struct ip *address, uint16_t port)
{
    size_t index = 0;

    while (index < table->count && !(table->entries[index].port == port &&
                                     ip_equal(&table->entries[index].node.address, address)))
        index++;
    return index;
}

static size_t find_least(const struct cluster_table *table)
{
    size_t least = 0;

    for (size_t i = 1; i < table->count; i++)
        if (is_worth_more(&table->entries[least], &table->entries[i]))
            least = i;
    return least;
}

const struct cluster_entry *cluster_table_find(const struct cluster_table *table,
                                               const struct ip *address, uint16_t port)
{
    size_t index = find_index(table, address, port);

    return index < table->count ? &table->entries[index] : NULL;
}

bool cluster_table_merge(struct cluster_table *table, const struct cluster_entry *entry)
{
    size_t index = find_index(table, &entry->node.address, entry->port);

    if (index == MAX_ENTRIES) {
        index = find_least(table);
        if (!is_worth_more(entry, &table->entries[index]))
            return false;
    } else if (index == table->count) {
        table->count++;
    } else if (!overrules(entry, &table->entries[index])) {
        return false;
    }
    table->entries[index] = *entry;
    return true;
}

uint64_t cluster_table_version(const struct cluster_table *table)
{
    uint64_t version = 0;

    for_each_entry (entry, table)
        version = MAX(version, entry->version);
    return version;
}

int cluster_table_write(struct cluster_table *table, struct cluster_entry entry)
{
    if (find_index(table, &entry.node.address, entry.port) == MAX_ENTRIES &&
        table->entries[find_least(table)].state != ENTRY_OFF)
        return -ENOSPC;
    entry.version = cluster_table_version(table) + 1;
    cluster_table_merge(table, &entry);
    return 0;
}

uint64_t cluster_table_digest(const struct cluster_table *table)
{
    uint64_t digest = 0;

    for_each_entry (entry, table)
        digest += entry_hash(entry);
    return digest;
}

enum entry_state cluster_table_maintenance(const struct cluster_table *table,
                                           const struct node_id *node)
{
    enum entry_state state = ENTRY_OFF;

    for_each_entry (entry, table)
        if (entry_is_maintenance(entry) && node_is_same(node, &entry->node))
            state = MAX(state, entry->state);
    return state;
}
