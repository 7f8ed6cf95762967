#include "flows/replica.h"

#include "base/json.h"

#include <errno.h>

/* The peer's kernel may still have data to deliver after its proxy has closed a connection. */
enum { LINGER = 30000 };

struct replica *replica_new(struct list *list, struct forward_map *map, const struct ip *peer,
                            uint64_t stream, msec_t now)
{
    struct replica *replica = sparse_new(sizeof(*replica));
    if (!replica)
        return NULL;

    list_append(list, &replica->link);
    replica->map = map;
    replica->peer = *peer;
    replica->stream = stream;
    replica->heard_at = now;
    replica->forget_at = NEVER;
    return replica;
}

void replica_free(struct replica *replica)
{
    list_remove(&replica->link);
    sparse_free(replica, sizeof(*replica));
}

static bool is_superseded(const struct forward_map *map, const struct replica_slot *slot)
{
    uint32_t own = flow_set_find(&map->local->set, &slot->flow);
    uint32_t index = flow_set_find(&map->set, &slot->flow);

    return (own != NO_INDEX && map->local->slots[own].arrival > slot->arrival) ||
           (index != NO_INDEX && map->owners[index].epoch != NO_EPOCH &&
            map->owners[index].arrival > slot->arrival);
}

/* Returns the tenure that the claim is part of, or 0 without room. */
static uint32_t claim(struct forward_map *map, uint32_t epoch, const struct replica_slot *slot,
                      const struct ip *via)
{
    const struct flow *flow = &slot->flow;
    uint32_t index = flow_set_add(&map->set, flow);
    if (index == NO_INDEX) {
        map->missed++;
        return 0;
    }

    struct forward_owner *owner = &map->owners[index];
    if (owner->epoch != epoch) {
        map->last_tenure = map->last_tenure % UINT32_MAX + 1;
        *owner = (struct forward_owner){.epoch = epoch, .tenure = map->last_tenure};
        map->callbacks->forward(map->callbacks->context, map->instance, flow, via);
    }
    owner->arrival = slot->arrival;
    owner->claims++;
    map->set.entries[index].references++;
    return owner->tenure;
}

static void release(struct forward_map *map, uint32_t tenure, const struct flow *flow)
{
    uint32_t index = flow_set_find(&map->set, flow);
    struct forward_owner *owner = &map->owners[index];

    if (owner->tenure == tenure && --owner->claims == 0) {
        owner->epoch = NO_EPOCH;
        map->callbacks->forward(map->callbacks->context, map->instance, flow, NULL);
    }
    if (--map->set.entries[index].references == 0)
        flow_set_remove(&map->set, index);
}

bool forward_map_has(const struct forward_map *map, const struct flow *flow)
{
    uint32_t index = flow_set_find(&map->set, flow);
    return index != NO_INDEX && map->owners[index].epoch != NO_EPOCH;
}

void forward_map_disown(struct forward_map *map, const struct flow *flow)
{
    if (!forward_map_has(map, flow))
        return;
    map->owners[flow_set_find(&map->set, flow)] = (struct forward_owner){.epoch = NO_EPOCH};
    map->callbacks->forward(map->callbacks->context, map->instance, flow, NULL);
}

/* Forwards the slot's flow in this epoch, or in none. A change of next hop leaves no gap. */
static void move_to_epoch(struct replica *replica, struct replica_slot *slot, uint32_t epoch)
{
    struct forward_map *map = replica->map;
    const struct ip *via = next_hop(&replica->next_hops, slot->flow.client.ip.family);

    if (slot->epoch == epoch)
        return;
    bool wanted = epoch != NO_EPOCH && slot->state == FLOW_OPEN && ip_is_set(via) &&
                  !is_superseded(map, slot);
    uint32_t tenure = wanted ? claim(map, epoch, slot, via) : 0;
    if (!tenure)
        epoch = NO_EPOCH;
    if (slot->epoch != NO_EPOCH)
        release(map, slot->tenure, &slot->flow);
    map->slot_count += (epoch != NO_EPOCH) - (slot->epoch != NO_EPOCH);
    slot->epoch = epoch;
    slot->tenure = tenure;
}

/* Moves the claim of a closed flow from its slot, which the peer may reuse, to the ring. */
static void linger(struct replica *replica, struct replica_slot *slot, msec_t now)
{
    if (slot->epoch == NO_EPOCH || slot->epoch != replica->epoch ||
        replica->closing_count == MAX_CLOSING)
        return;

    uint32_t last = (replica->first_closing + replica->closing_count++) % MAX_CLOSING;
    replica->closing[last] =
        (struct closing_flow){slot->flow, slot->epoch, slot->tenure, now + LINGER};
    replica->map->slot_count--;
    slot->epoch = NO_EPOCH;
}

static void forward_when_due(struct replica *replica, struct replica_slot *slot, msec_t now)
{
    if (replica->map->delay == 0 || replica->opening_count == MAX_OPENING) {
        move_to_epoch(replica, slot, replica->epoch);
    } else if (slot->state == FLOW_OPEN && replica->epoch != NO_EPOCH) {
        slot->opening = (replica->first_opening + replica->opening_count++) % MAX_OPENING;
        replica->opening[slot->opening] = (struct opening_flow){slot - replica->slots, now};
    }
}

static int store(void *context, const struct flow_record *record)
{
    struct replica *replica = context;
    struct replica_slot *slot = &replica->slots[record->slot];

    replica->count += (record->state != FLOW_FREE) - (slot->state != FLOW_FREE);
    replica->end = MAX(replica->end, record->slot + 1);
    if (slot->state == FLOW_OPEN)
        port_counts_add(replica->ports, slot->flow.service.port, -1);
    if (record->state == FLOW_OPEN)
        port_counts_add(replica->ports, record->flow.service.port, 1);
    slot->state = record->state;
    slot->flow = record->flow;
    /* An orphan that is being restored has nothing newer than another replica. */
    slot->arrival = replica->state == REPLICA_ORPHANED ? 0 : ++replica->map->last_arrival;
    return 0;
}

bool replica_apply(struct replica *replica, const struct flow_record *record, uint64_t version,
                   msec_t now)
{
    struct replica_slot *slot = &replica->slots[record->slot];

    if (version <= slot->version)
        return false;
    slot->version = version;
    if (slot->state == record->state && flow_equal(&slot->flow, &record->flow))
        return false;

    if (record->state != FLOW_LOST)
        linger(replica, slot, now);
    move_to_epoch(replica, slot, NO_EPOCH);
    store(replica, record);
    /* The holder's flows are not forwarded, but they too end an earlier use of their tuple. */
    if (record->state == FLOW_OPEN && replica->epoch == NO_EPOCH)
        forward_map_disown(replica->map, &record->flow);
    forward_when_due(replica, slot, now);
    return true;
}

void replica_set_forwarding(struct replica *replica, bool forwarding)
{
    if (forwarding == (replica->epoch != NO_EPOCH))
        return;
    replica->epoch = forwarding ? ++replica->map->last_epoch : NO_EPOCH;
    replica->unscanned = replica->count ? replica->end : 0;
}

void replica_set_next_hops(struct replica *replica, const struct next_hops *next_hops)
{
    bool forwarding = replica->epoch != NO_EPOCH;

    if (ip_equal(&replica->next_hops.ipv4, &next_hops->ipv4) &&
        ip_equal(&replica->next_hops.ipv6, &next_hops->ipv6))
        return;
    replica->next_hops = *next_hops;
    replica_set_forwarding(replica, false);
    replica_set_forwarding(replica, forwarding);
}

static msec_t opening_deadline(const struct replica *replica)
{
    if (replica->opening_count == 0)
        return NEVER;
    return replica->opening[replica->first_opening].since + replica->map->delay;
}

/* Those of past epochs are the oldest in the ring, and are due at once. */
static msec_t closing_deadline(const struct replica *replica)
{
    if (replica->closing_count == 0)
        return NEVER;
    const struct closing_flow *oldest = &replica->closing[replica->first_closing];
    return oldest->epoch == replica->epoch ? oldest->until : 0;
}

void replica_scan(struct replica *replica, uint32_t *budget, msec_t now)
{
    for (; *budget > 0 && replica->unscanned > 0; --*budget)
        move_to_epoch(replica, &replica->slots[--replica->unscanned], replica->epoch);

    for (; *budget > 0 && opening_deadline(replica) <= now; --*budget) {
        struct replica_slot *slot = &replica->slots[replica->opening[replica->first_opening].slot];
        if (slot->opening == replica->first_opening)
            move_to_epoch(replica, slot, replica->epoch);
        replica->first_opening = (replica->first_opening + 1) % MAX_OPENING;
        replica->opening_count--;
    }

    for (; *budget > 0 && closing_deadline(replica) <= now; --*budget) {
        const struct closing_flow *oldest = &replica->closing[replica->first_closing];
        release(replica->map, oldest->tenure, &oldest->flow);
        replica->first_closing = (replica->first_closing + 1) % MAX_CLOSING;
        replica->closing_count--;
    }
}

msec_t replica_deadline(const struct replica *replica)
{
    return replica->unscanned > 0 ? 0 : MIN(opening_deadline(replica), closing_deadline(replica));
}

static void record_at(const void *context, uint32_t index, struct flow_record *record)
{
    const struct replica_slot *slot = &((const struct replica *)context)->slots[index];
    *record = (struct flow_record){.slot = index, .state = slot->state, .flow = slot->flow};
}

json_t *replica_save(const struct replica *replica)
{
    /* To a release without orphans it is live, and ends by its silence. */
    bool orphaned = replica->state == REPLICA_ORPHANED;
    int state = orphaned ? REPLICA_LIVE : (int)replica->state;

    return json_pack("{ss sI ss ss si sI sb so}", "peer", IP_TEXT(&replica->peer), "stream",
                     (json_int_t)replica->stream, "ipv4", IP_TEXT(&replica->next_hops.ipv4), "ipv6",
                     IP_TEXT(&replica->next_hops.ipv6), "life", state, "orphanedUntil",
                     (json_int_t)(orphaned ? replica->orphaned_until : 0), "forwarding",
                     replica->epoch != NO_EPOCH, "flows",
                     flow_records_save(replica, replica->end, record_at));
}

int replica_restore(struct list *list, struct forward_map *map, const json_t *saved, msec_t now)
{
    struct ip peer;
    json_int_t state = json_number_at(saved, "life");
    if (ip_parse(&peer, json_text_at(saved, "peer")) < 0 || state < REPLICA_LIVE ||
        state > REPLICA_REPLACED)
        return -EBADMSG;

    struct replica *replica = replica_new(list, map, &peer, json_number_at(saved, "stream"), now);
    if (!replica)
        return -ENOMEM;
    ip_parse(&replica->next_hops.ipv4, json_text_at(saved, "ipv4")); /* either may be unset */
    ip_parse(&replica->next_hops.ipv6, json_text_at(saved, "ipv6"));
    replica->orphaned_until = json_number_at(saved, "orphanedUntil");
    replica->state = replica->orphaned_until ? REPLICA_ORPHANED : state;

    int result = flow_records_restore(replica, json_object_get(saved, "flows"), store);
    replica_set_forwarding(replica, json_flag_at(saved, "forwarding"));
    return result;
}
