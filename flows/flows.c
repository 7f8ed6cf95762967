/* Joins the pure syncs, one for each instance, to the loop, the clock and the raw sockets. */
#include "flows/flows.h"

#include "base/json.h"
#include "base/random.h"
#include "flows/flow_queue.h"
#include "flows/sync.h"
#include "flows/tickle_socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The least time between batches. After a lull, a connection is reported at once. */
enum { BATCH = 10 };
enum { SAVED_VERSION = 1 };

struct sync_list {
    struct sync *items[MAX_INSTANCES];
    msec_t due[MAX_INSTANCES]; /* when each is to run next */
    size_t count;
    size_t last_found;
};

struct flows {
    struct sync_shared shared;
    struct sync_list syncs;
    struct sync_list prepared;  /* by a reload, until it is committed */
    struct sync_list withdrawn; /* removed by one, until their forwards have ended */
    struct flow_queue *queue;
    struct tickle_socket socket;
    struct timer *timer;
    struct async *wake;
    msec_t next_batch;
    uint64_t missed; /* by the queue */
};

/* Events mostly come in the order of the instances, so a search goes on from the last. */
static struct sync **find(struct sync_list *list, const struct instance_settings *instance)
{
    for (size_t step = 0; step < list->count; step++) {
        size_t i = (list->last_found + step) % list->count;
        if (settings_same_instance(sync_instance(list->items[i]), instance)) {
            list->last_found = i;
            return &list->items[i];
        }
    }
    return NULL;
}

static void make_all_due(struct sync_list *list)
{
    memset(list->due, 0, sizeof(list->due));
}

static void clear(struct sync_list *list)
{
    while (list->count > 0)
        sync_free(list->items[--list->count]);
}

static bool notes_waiting(struct flows *flows)
{
    return flows->shared.last_noted < flow_queue_total(flows->queue);
}

static void take_notes(struct flows *flows)
{
    struct flow_batch batch = flow_queue_take(flows->queue, SYNC_SLICE);

    flows->next_batch = clock_now() + (batch.more ? 0 : BATCH);
    flows->missed += batch.missed;
    if (batch.count == 0)
        return;
    make_all_due(&flows->syncs);
    for (size_t i = 0; i < flows->syncs.count; i++)
        sync_note(flows->syncs.items[i], batch.notes, batch.count);
    flows->shared.last_noted += batch.count;
}

static msec_t run_sync(struct flows *flows, struct sync *sync, msec_t now)
{
    struct tickle_burst burst;
    msec_t deadline = sync_run(sync, &burst, now);

    tickle_socket_send(&flows->socket, &burst);
    return deadline;
}

static void run_syncs(struct flows *flows)
{
    struct sync_list *withdrawn = &flows->withdrawn;
    msec_t now = clock_now(), deadline = notes_waiting(flows) ? flows->next_batch : NEVER;

    for (size_t i = 0; i < flows->syncs.count; i++) {
        if (flows->syncs.due[i] <= now)
            flows->syncs.due[i] = run_sync(flows, flows->syncs.items[i], now);
        deadline = MIN(deadline, flows->syncs.due[i]);
    }
    for (size_t i = withdrawn->count; i-- > 0;) {
        msec_t due = run_sync(flows, withdrawn->items[i], now);
        deadline = MIN(deadline, due);
        if (due == NEVER) {
            sync_free(withdrawn->items[i]);
            withdrawn->items[i] = withdrawn->items[--withdrawn->count];
        }
    }
    flows->shared.budget = SYNC_SLICE;

    /* The loop gets a turn in between, for the adverts. A timer would add a millisecond's sleep. */
    if (deadline <= clock_now())
        async_send(flows->wake);
    else
        timer_at(flows->timer, deadline);
}

static void run(void *context)
{
    struct flows *flows = context;

    if (notes_waiting(flows) && clock_now() >= flows->next_batch)
        take_notes(flows);
    run_syncs(flows);
}

/* The sync that an event is for, or NULL. What follows from the event is done soon after. */
static struct sync *sync_for_event(struct flows *flows, const struct instance_settings *instance)
{
    struct sync **sync = find(&flows->syncs, instance);

    flows->shared.last_queued = flow_queue_total(flows->queue);
    timer_after(flows->timer, 0);
    if (!sync)
        return NULL;
    flows->syncs.due[sync - flows->syncs.items] = 0;
    return *sync;
}

void flows_note(struct flows *flows, const struct flow *flow, bool open)
{
    if (flow_queue_add(flows->queue, flow, open))
        async_send(flows->wake);
}

void flows_update(struct flows *flows, const struct flows_view *view)
{
    struct sync *sync = sync_for_event(flows, view->instance);
    if (sync)
        sync_update(sync, view, clock_now());
}

void flows_receive(struct flows *flows, const struct instance_settings *instance,
                   const struct ip *peer, const void *payload, size_t size)
{
    struct sync *sync = sync_for_event(flows, instance);
    if (sync)
        sync_receive(sync, peer, payload, size, clock_now());
}

void flows_inherit(struct flows *flows, const struct instance_settings *instance,
                   const struct ip *previous)
{
    struct sync *sync = sync_for_event(flows, instance);
    if (sync)
        sync_inherit(sync, previous, clock_now());
}

void flows_peer_gone(struct flows *flows, const struct instance_settings *instance,
                     const struct ip *peer)
{
    struct sync *sync = sync_for_event(flows, instance);
    if (sync)
        sync_peer_gone(sync, peer, clock_now());
}

void flows_peer_orphaned(struct flows *flows, const struct instance_settings *instance,
                         const struct ip *peer, msec_t until)
{
    struct sync *sync = sync_for_event(flows, instance);
    if (sync)
        sync_peer_orphaned(sync, peer, until, clock_now());
}

void flows_abandon(struct flows *flows, const struct instance_settings *instance)
{
    struct sync *sync = sync_for_event(flows, instance);

    take_notes(flows);
    if (sync)
        sync_abandon(sync, clock_now());
}

void flows_flush(struct flows *flows)
{
    take_notes(flows);
    run_syncs(flows);
}

struct flows_standing flows_standing(struct flows *flows, const struct instance_settings *instance,
                                     const struct ip *peer)
{
    struct sync **sync = find(&flows->syncs, instance);
    return sync ? sync_standing(*sync, peer) : (struct flows_standing){0};
}

const struct ip *flows_lagging_peer(struct flows *flows, const struct instance_settings *instance)
{
    struct sync **sync = find(&flows->syncs, instance);
    return sync ? sync_lagging_peer(*sync) : NULL;
}

json_t *flows_describe(const struct flows *flows)
{
    struct flow_counts counts = {.missed = flows->missed};

    for (size_t i = 0; i < flows->syncs.count; i++)
        sync_count(flows->syncs.items[i], &counts);
    return json_pack("{sI sI sI sI sI sI sI}", "own", (json_int_t)counts.own, "mirrored",
                     (json_int_t)counts.replicated, "forwarded", (json_int_t)counts.forwarded,
                     "woken", (json_int_t)counts.tickled, "missed", (json_int_t)counts.missed,
                     "repairs", (json_int_t)counts.repairs, "rejected",
                     (json_int_t)counts.rejected);
}

json_t *flows_save(struct flows *flows)
{
    json_t *instances = json_array();

    /* Neither queued notes nor unfinished scans are saved. */
    for (uint64_t last = flow_queue_total(flows->queue); flows->shared.last_noted < last;)
        take_notes(flows);
    flows->shared.budget = UINT32_MAX;
    make_all_due(&flows->syncs);
    run_syncs(flows);

    for (size_t i = 0; i < flows->syncs.count; i++) {
        const struct sync *sync = flows->syncs.items[i];
        const struct instance_settings *instance = sync_instance(sync);
        json_list_add(&instances, json_pack("{si ss so}", "vrid", instance->vrid, "firstVIP",
                                            IP_TEXT(&instance->virtual_ips[0].ip), "exchange",
                                            sync_save(sync)));
    }
    return json_pack("{si so}", "version", SAVED_VERSION, "instances", instances);
}

static const json_t *saved_sync(const json_t *saved, const struct instance_settings *instance)
{
    const json_t *instances = json_object_get(saved, "instances");

    for (size_t i = 0; i < json_array_size(instances); i++)
        if (settings_match_saved(instance, json_array_get(instances, i)))
            return json_object_get(json_array_get(instances, i), "exchange");
    return NULL;
}

/* Fills an empty list. */
static int add_syncs(struct flows *flows, struct sync_list *list,
                     const struct instance_settings *instances, size_t count, const json_t *saved,
                     struct error *error)
{
    for (; list->count < count; list->count++) {
        const struct instance_settings *instance = &instances[list->count];
        int result = sync_new(&list->items[list->count], &flows->shared, instance,
                              rng_from_system().state, saved_sync(saved, instance), clock_now());
        if (result < 0) {
            clear(list);
            return error_system(error, result, "cannot keep track of the connections of vrid %u",
                                instance->vrid);
        }
    }
    return 0;
}

int flows_prepare_reload(struct flows *flows, const struct instance_settings *instances,
                         size_t count, struct error *error)
{
    size_t removed = flows->syncs.count;

    for (size_t i = 0; i < count; i++)
        removed -= find(&flows->syncs, &instances[i]) != NULL;
    flows_cancel_reload(flows);
    if (flows->withdrawn.count + removed > MAX_INSTANCES)
        return error_system(error, -EBUSY, "the last reload is still removing instances");
    return add_syncs(flows, &flows->prepared, instances, count, NULL, error);
}

void flows_commit_reload(struct flows *flows)
{
    for (size_t i = 0; i < flows->syncs.count; i++) {
        struct sync *sync = flows->syncs.items[i];
        struct sync **prepared = find(&flows->prepared, sync_instance(sync));
        if (prepared) {
            sync_reload(sync, sync_instance(*prepared));
            sync_free(*prepared);
            *prepared = sync;
        } else {
            sync_withdraw(sync, clock_now());
            flows->withdrawn.items[flows->withdrawn.count++] = sync;
        }
    }
    flows->syncs = flows->prepared;
    flows->prepared.count = 0;
    make_all_due(&flows->syncs);
    timer_after(flows->timer, 0);
}

void flows_cancel_reload(struct flows *flows)
{
    clear(&flows->prepared);
}

int flows_new(struct flows **created, uv_loop_t *loop, const struct instance_settings *instances,
              size_t count, const struct flows_callbacks *callbacks, const json_t *saved,
              struct error *error)
{
    struct flows *flows = calloc(1, sizeof(*flows));
    if (!flows)
        return error_no_memory(error);
    flows->shared = (struct sync_shared){.callbacks = *callbacks, .budget = SYNC_SLICE};
    tickle_socket_open(&flows->socket);
    flows->queue = flow_queue_new();

    int result = flows->queue ? timer_new(&flows->timer, loop, run, flows) : -ENOMEM;
    if (result < 0 || (result = async_new(&flows->wake, loop, run, flows)) < 0)
        error_system(error, result, "cannot keep track of connections");
    else
        result = add_syncs(flows, &flows->syncs, instances, count, saved, error);

    if (result < 0)
        flows_free(flows);
    else
        *created = flows;
    return result;
}

void flows_free(struct flows *flows)
{
    if (!flows)
        return;
    clear(&flows->syncs);
    clear(&flows->prepared);
    clear(&flows->withdrawn);
    flow_queue_free(flows->queue);
    timer_free(flows->timer);
    async_free(flows->wake);
    tickle_socket_close(&flows->socket);
    free(flows);
}
