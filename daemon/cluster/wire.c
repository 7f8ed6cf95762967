#include "daemon/cluster/wire.h"

#include "base/packet_fields.h"

enum { WIRE_VERSION = 1, LOAD_FIXED_SIZE = 14 };

static struct writer begin_payload(struct node_payload *payload, int type)
{
    struct writer writer = {payload->bytes, .capacity = sizeof(payload->bytes)};

    write_number(&writer, WIRE_VERSION, 1);
    write_number(&writer, type, 1);
    return writer;
}

static struct reader open_payload(const struct node_payload *payload, unsigned type)
{
    struct reader reader = {payload->bytes, payload->size};

    if (read_number(&reader, 1) != WIRE_VERSION || read_number(&reader, 1) != type)
        reader.failed = true;
    return reader;
}

void node_status_encode(struct node_payload *payload, const struct node_status *status)
{
    struct writer writer = begin_payload(payload, PAYLOAD_NODE_STATUS);

    write_number(&writer, status->run, 8);
    write_number(&writer, status->sequence, 8);
    write_number(&writer, status->digest, 8);
    write_number(&writer, status->flags, 1);
    uint8_t *count = &writer.bytes[writer.size];
    write_number(&writer, 0, 1);
    for (; *count < status->load_count; ++*count) {
        const struct backend_load *load = &status->loads[*count];
        if (writer.capacity - writer.size < LOAD_FIXED_SIZE + ip_size(&load->address.ip))
            break;
        write_ip(&writer, &load->address.ip);
        write_number(&writer, load->address.port, 2);
        write_number(&writer, load->port, 2);
        write_number(&writer, load->in_service, 1);
        write_number(&writer, load->connections, 4);
        write_number(&writer, load->movable, 4);
    }
    payload->size = writer.size;
}

/* Here and below, whatever follows the known fields belongs to a later release. */
bool node_status_decode(struct node_status *status, const struct node_payload *payload)
{
    struct reader reader = open_payload(payload, PAYLOAD_NODE_STATUS);

    status->run = read_number(&reader, 8);
    status->sequence = read_number(&reader, 8);
    status->digest = read_number(&reader, 8);
    status->flags = read_number(&reader, 1);
    status->load_count = read_number(&reader, 1);
    if (status->load_count > MAX_LOADS)
        return false;
    for (size_t i = 0; i < status->load_count; i++) {
        struct backend_load *load = &status->loads[i];
        load->address.ip = read_ip(&reader);
        load->address.port = read_number(&reader, 2);
        load->port = read_number(&reader, 2);
        load->in_service = read_number(&reader, 1) & 1;
        load->connections = read_number(&reader, 4);
        load->movable = read_number(&reader, 4);
        reader.failed |= !ip_is_set(&load->address.ip);
    }
    return !reader.failed;
}

void entry_page_encode(struct node_payload *payload, const struct cluster_table *table,
                       size_t *cursor)
{
    struct writer writer = begin_payload(payload, PAYLOAD_CLUSTER_ENTRIES);
    uint8_t *count = &writer.bytes[writer.size];

    write_number(&writer, 0, 1);
    for (; *count < MIN(table->count, MAX_PAGE_ENTRIES); ++*count) {
        if (writer.capacity - writer.size < ENTRY_MAX_SIZE)
            break;
        *cursor %= table->count;
        entry_encode(&writer, &table->entries[(*cursor)++]);
    }
    payload->size = writer.size;
}

bool entry_page_decode(struct entry_page *page, const struct node_payload *payload)
{
    struct reader reader = open_payload(payload, PAYLOAD_CLUSTER_ENTRIES);

    page->count = read_number(&reader, 1);
    if (page->count > MAX_PAGE_ENTRIES)
        return false;
    for (size_t i = 0; i < page->count; i++)
        if (!entry_decode(&reader, &page->entries[i]))
            return false;
    return !reader.failed;
}
