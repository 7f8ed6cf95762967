#include "paths/report.h"

#include "base/packet.h"

/* Types 1 to 4 are those of flows/wire.h and vip/inquiry.h. */
enum { REPORT_VERSION = 1, TYPE_REPORT = 5 };
enum { WANTS_REPORT = 1 << 0, HOLDER_ONLY = 1 << 1, SPREADS = 1 << 2, HEARS_PROBES = 1 << 3 };
enum { REFUSED = 1 << 0, UNCONFIRMED = 1 << 1, VIP_ONLY = 1 << 2 };

static void write_endpoint(struct writer *writer, const struct endpoint *endpoint)
{
    write_number(writer, ip_size(&endpoint->ip), 1);
    write_bytes(writer, endpoint->ip.bytes, ip_size(&endpoint->ip));
    write_number(writer, endpoint->port, 2);
}

static void write_result(struct writer *writer, const struct path_result *result)
{
    unsigned flags = (result->refused ? REFUSED : 0) | (result->unconfirmed ? UNCONFIRMED : 0) |
                     (result->vip_only ? VIP_ONLY : 0);
    write_number(writer, result->reach, 1);
    write_number(writer, flags, 1);
    write_number(writer, result->local_port, 2);
    write_endpoint(writer, &result->endpoint);
}

size_t path_report_encode(uint8_t bytes[PATH_REPORT_MAX_SIZE], const struct path_report *report)
{
    struct writer writer = {bytes, .capacity = PATH_REPORT_MAX_SIZE};
    unsigned flags =
        (report->wants_report ? WANTS_REPORT : 0) | (report->target.holder_only ? HOLDER_ONLY : 0) |
        (report->target.spreads ? SPREADS : 0) | (report->hears_probes ? HEARS_PROBES : 0);
    write_number(&writer, REPORT_VERSION, 1);
    write_number(&writer, TYPE_REPORT, 1);
    write_number(&writer, report->made_at, 8);
    write_number(&writer, report->hold_time, 4);
    write_number(&writer, flags, 1);
    write_result(&writer, &report->sender);
    write_result(&writer, &report->receiver);
    write_bytes(&writer, &report->target.mac, sizeof(report->target.mac));
    write_number(&writer, report->target.count, 1);
    for (size_t i = 0; i < report->target.count; i++)
        write_endpoint(&writer, &report->target.endpoints[i]);
    return writer.size;
}

static void read_endpoint(struct reader *reader, struct endpoint *endpoint)
{
    size_t size = read_number(reader, 1);
    *endpoint = (struct endpoint){0};
    if (size == sizeof(struct in_addr) || size == sizeof(struct in6_addr)) {
        endpoint->ip.family = size == sizeof(struct in_addr) ? AF_INET : AF_INET6;
        read_bytes(reader, endpoint->ip.bytes, size);
    } else {
        reader->failed |= size != 0;
    }
    endpoint->port = read_number(reader, 2);
}

static void read_result(struct reader *reader, struct path_result *result)
{
    uint64_t reach = read_number(reader, 1), flags = read_number(reader, 1);
    result->reach = reach > REACH_FULL ? REACH_UNTESTED : reach;
    result->refused = flags & REFUSED;
    result->unconfirmed = flags & UNCONFIRMED;
    result->vip_only = flags & VIP_ONLY;
    result->local_port = read_number(reader, 2);
    read_endpoint(reader, &result->endpoint);
}

/* Whatever follows the known fields belongs to a later release. */
bool path_report_decode(struct path_report *report, const uint8_t *payload, size_t size)
{
    struct reader reader = {payload, size};
    struct path_target *target = &report->target;
    uint64_t version = read_number(&reader, 1), type = read_number(&reader, 1);
    if (version != REPORT_VERSION || type != TYPE_REPORT)
        return false;
    report->made_at = (msec_t)read_number(&reader, 8);
    report->hold_time = (msec_t)read_number(&reader, 4);
    uint64_t flags = read_number(&reader, 1);
    report->wants_report = flags & WANTS_REPORT;
    target->holder_only = flags & HOLDER_ONLY;
    target->spreads = flags & SPREADS;
    report->hears_probes = flags & HEARS_PROBES;
    read_result(&reader, &report->sender);
    read_result(&reader, &report->receiver);
    read_bytes(&reader, &target->mac, sizeof(target->mac));
    target->count = read_number(&reader, 1);
    if (target->count > PATH_MAX_ENDPOINTS)
        return false;
    for (size_t i = 0; i < target->count; i++) {
        read_endpoint(&reader, &target->endpoints[i]);
        reader.failed |= !ip_is_set(&target->endpoints[i].ip);
    }
    return !reader.failed;
}
