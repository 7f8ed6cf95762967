/* The messages by which nodes tell each other their flows; docs/protocols.md has the layout. */
#pragma once

#include "flows/set.h"

#include <jansson.h>

enum { FLOW_WIRE_VERSION = 1, FLOW_MAX_MESSAGE = 1100 };

enum flow_message_type { FLOW_CHANGES = 1, FLOW_RESEND = 2 };

enum flow_state {
    FLOW_FREE,
    FLOW_OPEN,
    FLOW_LOST, /* its node has given it up, and the client may not know */
};

/* A node's addresses on the VIP's link, to which packets can be forwarded. Either may be unset. */
struct next_hops {
    struct ip ipv4, ipv6;
};

struct flow_header {
    enum flow_message_type type;
    uint64_t stream; /* names one life of the local table in question */
    /* CHANGES holds each slot whose last change lies in (from, to]; RESEND asks for all after
     * `from`. */
    uint64_t from, to;
    struct next_hops next_hops;
};

struct flow_record {
    uint32_t slot;
    enum flow_state state;
    struct flow flow; /* zero in a free slot */
};

/* A place in a run of records, for reading or for writing. */
struct flow_cursor {
    size_t offset;
    struct endpoint service; /* of the last record that had one */
};

enum { FLOW_HEADER_SIZE = 46, FLOW_MAX_RECORD = 40 };

const struct ip *next_hop(const struct next_hops *next_hops, int family);

void flow_write_header(uint8_t bytes[FLOW_HEADER_SIZE], const struct flow_header *header);
/* Records are added until a message is full, so one that is not has the sender's latest change. */
static inline bool flow_message_is_full(size_t size)
{
    return size + FLOW_MAX_RECORD > FLOW_MAX_MESSAGE;
}

/* Needs room for FLOW_MAX_RECORD bytes. */
void flow_write_record(uint8_t *bytes, struct flow_cursor *cursor,
                       const struct flow_record *record);

/* Checks the whole message. -EPROTONOSUPPORT: it is from another release; -EBADMSG: broken. */
int flow_read_header(struct flow_header *header, const uint8_t *bytes, size_t size);
/* 1 for a record, 0 at the end, or -EBADMSG. */
int flow_read_record(struct flow_record *record, struct flow_cursor *cursor, const uint8_t *bytes,
                     size_t size);

/* Across an upgrade, a table is a string: its records in base64. NULL without memory. */
typedef void (*flow_record_at_fn)(const void *table, uint32_t slot, struct flow_record *record);
json_t *flow_records_save(const void *table, uint32_t end, flow_record_at_fn record_at);
/* Calls `take` for each record in turn, and stops at the first error. */
typedef int (*flow_record_take_fn)(void *table, const struct flow_record *record);
int flow_records_restore(void *table, const json_t *saved, flow_record_take_fn take);
