/*
 * A node sends each member its status when that changes, REPEATS times more in the next steps, and
 * then every REFRESH_INTERVAL. The status has the digest of its table. For as long as a member's
 * digest differs from this node's, it is sent a page of entries in each step. So nothing is
 * acknowledged but by an equal digest, and whatever is lost is sent again.
 */
#include "daemon/cluster/sync.h"

#include "base/text.h"

enum { REPEATS = 2, REFRESH_INTERVAL = SECONDS(1), STATUS_LIFETIME = SECONDS(5) };

/* One forged entry must not use up the versions. An honest one is caught up with in steps. */
#define MAX_VERSION_STEP (UINT64_C(1) << 24)

static struct cluster_member *find_member(struct cluster_sync *sync, const struct ip *address)
{
    for_each_member (member, sync)
        if (ip_equal(&member->node.id.address, address))
            return member;
    return NULL;
}

const struct cluster_member *cluster_sync_find(const struct cluster_sync *sync,
                                               const struct node_id *node)
{
    for_each_member (member, sync)
        if (node_is_same(&member->node.id, node))
            return member;
    return NULL;
}

static bool is_in_view(const struct node_view *view, const struct ip *address)
{
    for (size_t i = 0; i < view->count; i++)
        if (ip_equal(&view->nodes[i].id.address, address))
            return true;
    return false;
}

void cluster_sync_set_view(struct cluster_sync *sync, const struct node_view *view, msec_t now)
{
    sync->self = view->self;
    sync->holds_vip = view->holds_vip;
    for (size_t i = sync->member_count; i-- > 0;)
        if (!is_in_view(view, &sync->members[i].node.id.address) && i != --sync->member_count)
            sync->members[i] = sync->members[sync->member_count];

    for (size_t i = 0; i < view->count; i++) {
        struct cluster_member *member = find_member(sync, &view->nodes[i].id.address);
        if (!member) {
            member = &sync->members[sync->member_count++];
            *member = (struct cluster_member){.heard = false};
        }
        member->node = view->nodes[i];
        member->heard &= member->node.takes_payloads && now - member->heard_at < STATUS_LIFETIME;
    }
}

static void take_status(struct cluster_member *member, const struct node_status *status, msec_t now)
{
    bool same_run = member->heard && member->status.run == status->run;

    if (same_run && status->sequence <= member->status.sequence)
        return;
    if (!same_run)
        member->sent_hash = 0; /* it knows nothing of this node */
    member->status = *status;
    member->heard = true;
    member->heard_at = now;
}

static void take_page(struct cluster_sync *sync, struct entry_page *page, const struct ip *sender)
{
    uint64_t limit = cluster_table_version(&sync->table) + MAX_VERSION_STEP;

    for (size_t i = 0; i < page->count; i++) {
        struct cluster_entry *entry = &page->entries[i];
        const struct cluster_entry *old =
            cluster_table_find(&sync->table, &entry->node.address, entry->port);
        enum entry_state before = old ? old->state : ENTRY_OFF;

        entry->version = MIN(entry->version, limit);
        if (cluster_table_merge(&sync->table, entry))
            sync->actions.merged(sync->actions.context, entry, before, sender);
    }
}

void cluster_sync_receive(struct cluster_sync *sync, const struct node_payload *payload, msec_t now)
{
    struct cluster_member *member = find_member(sync, &payload->node);
    struct node_status status;
    struct entry_page page;

    if (member && node_status_decode(&status, payload))
        take_status(member, &status, now);
    else if (member && entry_page_decode(&page, payload))
        take_page(sync, &page, &payload->node);
}

int cluster_sync_write(struct cluster_sync *sync, struct cluster_entry entry,
                       enum entry_state state)
{
    entry.state = state;
    entry.origin = sync->self.address;
    return cluster_table_write(&sync->table, entry);
}

static bool has_same_addresses(const struct node_id *a, const struct node_id *b)
{
    bool same = a->address_count == b->address_count;

    for (size_t i = 0; same && i < a->address_count; i++)
        same = ip_equal(&a->addresses[i], &b->addresses[i]);
    return same;
}

int cluster_sync_assert_own(struct cluster_sync *sync)
{
    const struct node_id *self = &sync->self;

    if (!ip_is_set(&self->address))
        return 0;
    /* It was known by another address while its first instance was in fault, for one. */
    for_each_entry (entry, &sync->table)
        if (entry_is_maintenance(entry) && entry->state != ENTRY_OFF &&
            node_is_same(self, &entry->node) && !ip_equal(&entry->node.address, &self->address))
            cluster_sync_write(sync, *entry, ENTRY_OFF);

    const struct cluster_entry *own = cluster_table_find(&sync->table, &self->address, 0);
    if ((own ? own->state : ENTRY_OFF) == sync->maintenance &&
        (sync->maintenance == ENTRY_OFF || has_same_addresses(&own->node, self)))
        return 0;
    return cluster_sync_write(sync, (struct cluster_entry){*self}, sync->maintenance);
}

static bool is_status_due(struct cluster_member *member, uint64_t hash, msec_t now)
{
    if (member->sent_hash != hash)
        member->repeats = REPEATS;
    else if (member->repeats > 0)
        member->repeats--;
    else if (now < member->send_at)
        return false;
    member->sent_hash = hash;
    member->send_at = now + REFRESH_INTERVAL;
    return true;
}

void cluster_sync_send(struct cluster_sync *sync, const struct node_status *status, msec_t now)
{
    struct node_status own = *status;
    struct node_payload payload, page;

    own.run = sync->run;
    own.digest = cluster_table_digest(&sync->table);
    own.sequence = 0;
    node_status_encode(&payload, &own);
    uint64_t hash = text_hash(0, (const char *)payload.bytes, payload.size);
    own.sequence = ++sync->sequence;
    node_status_encode(&payload, &own);

    for_each_member (member, sync) {
        payload.node = page.node = member->node.id.address;
        if (member->heard && member->status.digest != own.digest && sync->table.count > 0) {
            entry_page_encode(&page, &sync->table, &member->cursor);
            sync->actions.send(sync->actions.context, &page);
        }
        if (member->node.takes_payloads && is_status_due(member, hash, now))
            sync->actions.send(sync->actions.context, &payload);
    }
}

bool cluster_member_agrees(const struct cluster_sync *sync, const struct cluster_member *member)
{
    return member->heard && member->status.digest == cluster_table_digest(&sync->table);
}
