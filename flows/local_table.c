#include "flows/local_table.h"

#include <errno.h>
#include <string.h>

/* Heartbeats share the socket's buffers, so a long copy goes out in bursts of messages. */
enum { BURST = 16, BURST_GAP = 5 };
/* Only a later message shows that one was lost, so an empty one follows soon, and then now and
 * then. */
enum { TAIL_PROBE = 30, IDLE_PROBE = 500 };
/* How many slots a turn may go back, in search of the first one that a peer lacks. */
enum { MAX_SEEK = 4096 };

void local_table_init(struct local_table *table, uint64_t stream, uint64_t version, uint64_t seed)
{
    table->stream = stream;
    table->version = version;
    table->newest = table->changed = NO_INDEX;
    table->set.seed = seed;
}

static void set_state(struct local_table *table, uint32_t index, enum flow_state state)
{
    struct local_slot *slot = &table->slots[index];

    if (!slot->changed) {
        slot->changed = true;
        slot->known_free = slot->state == FLOW_FREE;
        slot->next_changed = table->changed;
        table->changed = index;
    }
    int change = (state == FLOW_OPEN) - (slot->state == FLOW_OPEN);
    table->open_count += change;
    if (change != 0)
        port_counts_add(table->ports, table->set.entries[index].flow.service.port, change);
    slot->state = state;
    table->end = MAX(table->end, index + 1);
}

static void release(struct local_table *table, uint32_t index)
{
    set_state(table, index, FLOW_FREE);
    flow_set_remove(&table->set, index);
}

uint32_t local_table_open(struct local_table *table, const struct flow *flow)
{
    uint32_t index = flow_set_add(&table->set, flow);
    if (index == NO_INDEX)
        return NO_INDEX;

    table->set.entries[index].references++;
    if (table->slots[index].state != FLOW_OPEN)
        set_state(table, index, FLOW_OPEN);
    return index;
}

void local_table_close(struct local_table *table, const struct flow *flow)
{
    uint32_t index = flow_set_find(&table->set, flow);
    if (index == NO_INDEX)
        return;

    uint32_t *references = &table->set.entries[index].references;
    *references -= *references > 0;
    if (*references == 0 && table->slots[index].state == FLOW_OPEN)
        release(table, index);
}

void local_table_lose(struct local_table *table, uint32_t index)
{
    set_state(table, index, FLOW_LOST);
}

void local_table_sweep(struct local_table *table, uint32_t index)
{
    if (table->slots[index].state != FLOW_FREE && table->set.entries[index].references == 0)
        release(table, index);
    else if (table->slots[index].state == FLOW_LOST)
        set_state(table, index, FLOW_OPEN);
}

static void make_newest(struct local_table *table, uint32_t index)
{
    struct local_slot *slots = table->slots, *slot = &slots[index];

    if (index != table->newest) {
        if (slot->version) {
            slots[slot->newer].older = slot->older;
            if (slot->older != NO_INDEX)
                slots[slot->older].newer = slot->newer;
        }
        slot->older = table->newest;
        slot->newer = NO_INDEX;
        if (table->newest != NO_INDEX)
            slots[table->newest].newer = index;
        table->newest = index;
    }
    slot->version = ++table->version;
}

static void end_batch(struct local_table *table)
{
    while (table->changed != NO_INDEX) {
        struct local_slot *slot = &table->slots[table->changed];
        if (slot->state != FLOW_FREE || !slot->known_free)
            make_newest(table, table->changed);
        slot->changed = false;
        table->changed = slot->next_changed;
    }
}

static size_t position_of(const struct local_table *table, const struct ip *peer)
{
    size_t i = 0;
    while (i < table->subscriber_count && !ip_equal(&table->subscribers[i].address, peer))
        i++;
    return i;
}

bool local_table_has_peer(const struct local_table *table, const struct ip *peer)
{
    return position_of(table, peer) < table->subscriber_count;
}

void local_table_set_peers(struct local_table *table, const struct ip *peers, size_t count)
{
    struct subscriber next[MAX_PEERS];

    count = MIN(count, MAX_PEERS);
    for (size_t i = 0; i < count; i++) {
        size_t known = position_of(table, &peers[i]);
        next[i] = known < table->subscriber_count
                      ? table->subscribers[known]
                      : (struct subscriber){.address = peers[i], .unsent = NO_INDEX};
    }
    memcpy(table->subscribers, next, count * sizeof(*next));
    table->subscriber_count = count;
}

void local_table_rewind(struct local_table *table, const struct ip *peer,
                        const struct flow_header *request)
{
    size_t i = position_of(table, peer);
    if (i < table->subscriber_count && request->stream == table->stream)
        table->subscribers[i].sent = MIN(table->subscribers[i].sent, request->from);
}

/* Moves `unsent` back towards the first slot that the peer lacks, and says whether it is there. */
static bool seek(const struct local_table *table, struct subscriber *subscriber)
{
    for (unsigned steps = 0; steps < MAX_SEEK; steps++) {
        uint32_t older =
            subscriber->unsent == NO_INDEX ? table->newest : table->slots[subscriber->unsent].older;
        if (older == NO_INDEX || table->slots[older].version <= subscriber->sent)
            return true;
        subscriber->unsent = older;
    }
    return false;
}

static void record_at(const void *context, uint32_t index, struct flow_record *record)
{
    const struct local_table *table = context;

    *record = (struct flow_record){.slot = index, .state = table->slots[index].state};
    if (record->state != FLOW_FREE)
        record->flow = table->set.entries[index].flow;
}

/* Fills a message with the peer's next records, counts them as sent, and returns its size. */
static size_t write_changes(const struct local_table *table, struct subscriber *subscriber,
                            uint8_t message[FLOW_MAX_MESSAGE])
{
    struct flow_cursor cursor = {.offset = FLOW_HEADER_SIZE};
    struct flow_header header = {
        .type = FLOW_CHANGES,
        .stream = table->stream,
        .from = subscriber->sent,
        .next_hops = table->next_hops,
    };

    while (subscriber->unsent != NO_INDEX && !flow_message_is_full(cursor.offset)) {
        struct flow_record record;
        record_at(table, subscriber->unsent, &record);
        flow_write_record(message, &cursor, &record);
        subscriber->sent = table->slots[subscriber->unsent].version;
        subscriber->unsent = table->slots[subscriber->unsent].newer;
    }
    if (subscriber->unsent == NO_INDEX)
        subscriber->sent = table->version;
    header.to = subscriber->sent;
    flow_write_header(message, &header);
    return cursor.offset;
}

static void send_burst(const struct local_table *table, struct subscriber *subscriber,
                       const struct flows_callbacks *callbacks,
                       const struct instance_settings *instance, msec_t now)
{
    unsigned sent = 0;

    /* On a grid, so that one wakeup serves all peers and instances. */
    subscriber->next_probe =
        subscriber->unsent == NO_INDEX ? now - now % IDLE_PROBE + IDLE_PROBE : now + TAIL_PROBE;
    do {
        uint8_t message[FLOW_MAX_MESSAGE];
        size_t size = write_changes(table, subscriber, message);
        callbacks->send(callbacks->context, instance, &subscriber->address, message, size);
    } while (++sent < BURST && subscriber->unsent != NO_INDEX);
    subscriber->next_burst = sent == BURST ? now + BURST_GAP : now;
}

static msec_t deadline_of(const struct local_table *table, const struct subscriber *subscriber)
{
    return subscriber->sent < table->version ? subscriber->next_burst : subscriber->next_probe;
}

msec_t local_table_publish(struct local_table *table, const struct flows_callbacks *callbacks,
                           const struct instance_settings *instance, msec_t now)
{
    msec_t deadline = NEVER;

    end_batch(table);
    for (size_t i = 0; i < table->subscriber_count; i++) {
        struct subscriber *subscriber = &table->subscribers[i];
        if (deadline_of(table, subscriber) <= now && seek(table, subscriber))
            send_burst(table, subscriber, callbacks, instance, now);
        deadline = MIN(deadline, deadline_of(table, subscriber));
    }
    return deadline;
}

json_t *local_table_save(const struct local_table *table)
{
    return flow_records_save(table, table->end, record_at);
}

static int take_record(void *context, const struct flow_record *record)
{
    struct local_table *table = context;
    bool used = record->state != FLOW_FREE;

    if (record->slot != table->end ||
        (used && flow_set_find(&table->set, &record->flow) != NO_INDEX))
        return -EBADMSG;
    if (used)
        flow_set_put(&table->set, record->slot, &record->flow);
    set_state(table, record->slot, record->state);
    /* A peer may have missed the news that it is free. */
    table->slots[record->slot].known_free = false;
    return 0;
}

int local_table_restore(struct local_table *table, const json_t *saved)
{
    int result = flow_records_restore(table, saved, take_record);
    end_batch(table);
    return result;
}
