/*
 * Events keep the table current. After a lull the first is read at once, and then they are read
 * every BATCH until none has come.
 *
 * A dump finds what they did not tell: at the start, after a change of scope or an overflow, and
 * every REPAIR_INTERVAL. An entry that was made while nobody listened has no events at all, so
 * dumps come sooner while one that a dump found is open. No event is read during a dump, whose next
 * part may be older than the event.
 */
#include "conntrack/watch.h"

#include "base/cleanup.h"
#include "base/events.h"
#include "base/file.h"
#include "base/random.h"
#include "base/sock_diag.h"
#include "conntrack/events.h"
#include "conntrack/table.h"
#include "flows/flow_queue.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

enum {
    BATCH = 5,
    REPAIR_INTERVAL = SECONDS(60),
    LEAST_INTERVAL = SECONDS(1),
    /* The pause after a dump, as a multiple of what it took. */
    POLL_SPACING = 200,
    LEAST_SPACING = 4,
    READS_BEFORE_DUMP = 16,
    RESETS_PER_TURN = 256,
};

#define WARNING_KEY "conntrack"
#define EVENTS_SYSCTL "/proc/sys/net/netfilter/nf_conntrack_events"

struct conntrack_watch {
    struct conntrack_watch_events events;
    struct loop_thread *thread;
    struct async *requested;
    struct flow_queue *resets;

    pthread_mutex_t lock;
    /* Under the lock. */
    struct conntrack_scope wanted;
    bool wanted_changed;
    int result;
    struct bound_count {
        struct ip vip;
        uint32_t open;
    } bound[MAX_SCOPE_VIPS];
    size_t bound_count;

    atomic_bool running;
    int start_result;

    /* The thread's own. */
    int fd;
    struct watch *readable;
    struct timer *batch_timer, *dump_timer;
    msec_t now, dumped_at, dump_took;
    struct conntrack_scope scope;
    struct conntrack_table table;

    struct conntrack_vip wanted_vips[MAX_SCOPE_VIPS], scope_vips[MAX_SCOPE_VIPS];
};

/* Under the lock. The end of the list if it has none. */
static struct bound_count *find_bound(struct conntrack_watch *watch, const struct ip *vip)
{
    struct bound_count *bound = watch->bound;
    while (bound < watch->bound + watch->bound_count && !ip_equal(&bound->vip, vip))
        bound++;
    return bound;
}

static void count_bound(struct conntrack_watch *watch, const struct ip *vip, bool open)
{
    pthread_mutex_lock(&watch->lock);
    size_t before = watch->bound_count;
    struct bound_count *bound = find_bound(watch, vip);
    if (bound < watch->bound + before) {
        bound->open += open ? 1 : -1;
        if (bound->open == 0)
            *bound = watch->bound[--watch->bound_count];
    } else if (open && before < ARRAY_SIZE(watch->bound)) {
        watch->bound[watch->bound_count++] = (struct bound_count){*vip, 1};
    }
    bool changed = watch->bound_count != before;
    pthread_mutex_unlock(&watch->lock);
    if (changed)
        async_send(watch->events.progress);
}

static void on_changed(void *context, const struct conntrack_entry *entry, bool open)
{
    struct conntrack_watch *watch = context;
    if (conntrack_is_bound(entry))
        count_bound(watch, &entry->original.service.ip, open);
    watch->events.flow_changed(watch->events.context, &entry->original, open);
}

static enum sock_presence find_socket(const struct flow *flow)
{
    return sock_diag_find(&flow->service, &flow->client);
}

static void on_event(void *context, const struct conntrack_entry *entry)
{
    struct conntrack_watch *watch = context;
    conntrack_table_take_event(&watch->table, entry, watch->now);
}

static void on_dumped(void *context, const struct conntrack_entry *entry)
{
    struct conntrack_watch *watch = context;
    conntrack_table_take_dumped(&watch->table, entry, watch->now);
}

/* While anybody listens, the kernel makes events for all of the host's connections. */
static void stop_listening(struct conntrack_watch *watch)
{
    timer_at(watch->batch_timer, NEVER);
    watch_free(watch->readable);
    watch->readable = NULL;
    fd_close(&watch->fd);
}

/* The soonest, so that dumps which are asked for again and again leave time for the events. */
static msec_t next_dump(const struct conntrack_watch *watch)
{
    return watch->dumped_at + LEAST_SPACING * watch->dump_took;
}

static void read_events(void *context)
{
    struct conntrack_watch *watch = context;
    watch->now = clock_now();
    int count = conntrack_events_read(watch->fd, on_event, watch);
    watch_set(watch->readable, count == 0 ? UV_READABLE : 0);
    timer_after(watch->batch_timer, count == 0 ? NEVER : BATCH);
    if (count < 0) {
        log_debug("conntrack: events were lost, so its table is read again");
        timer_at(watch->dump_timer, next_dump(watch));
    }
}

static void on_readable(void *context, UNUSED int events)
{
    read_events(context);
}

static int check_kernel(struct error *error)
{
    const struct flow none = {{{AF_INET}}, {{AF_INET}}};
    struct conntrack_entry entry;
    AUTO_FREE char *setting = NULL;
    if (conntrack_find(&entry, &none) == -EOPNOTSUPP)
        return error_set(error, -EOPNOTSUPP, "the kernel module nf_conntrack_netlink is missing");
    int result = file_read(&setting, NULL, EVENTS_SYSCTL, 64, error);
    if (result == -ENOENT || (result >= 0 && setting[0] == '0'))
        return error_set(error, -EOPNOTSUPP, "net.netfilter.nf_conntrack_events is off");
    return result;
}

static int listen_for(struct conntrack_watch *watch, const struct conntrack_ports *ports)
{
    int result = conntrack_events_listen(&watch->fd, &watch->scope, ports);
    if (result >= 0 && !watch->readable)
        result = watch_new(&watch->readable, loop_thread_loop(watch->thread), watch->fd,
                           on_readable, watch);
    /* What is queued is older than the dump. After an overflow, nothing comes until it is read. */
    for (int i = 0; result >= 0 && i < READS_BEFORE_DUMP; i++)
        if (conntrack_events_read(watch->fd, on_event, watch) == 0)
            break;
    return result;
}

static int dump_family(struct conntrack_watch *watch, int family,
                       const struct conntrack_ports *ports)
{
    bool used = false;
    int result = 0;
    for (size_t i = 0; i < watch->scope.vip_count; i++)
        used |= watch->scope.vips[i].address.family == family;
    for (size_t i = 0; used && i < ports->count && result >= 0; i++)
        result = conntrack_dump(family, ports->items[i], on_dumped, watch);
    return result;
}

static int dump(struct conntrack_watch *watch, struct error *error)
{
    const struct conntrack_ports ports = conntrack_table_begin_dump(&watch->table);
    if (ports.count == 0) {
        stop_listening(watch);
        return 0;
    }
    int result = check_kernel(error);
    if (result == -EOPNOTSUPP) {
        stop_listening(watch);
        conntrack_table_end_dump(&watch->table);
    }
    if (result < 0)
        return result;
    if ((result = listen_for(watch, &ports)) < 0)
        return error_system(error, result, "cannot listen to conntrack");
    if ((result = dump_family(watch, AF_INET, &ports)) < 0 ||
        (result = dump_family(watch, AF_INET6, &ports)) < 0)
        return error_system(error, result, "cannot read conntrack's table");
    conntrack_table_end_dump(&watch->table);
    return 0;
}

static msec_t pause_after_dump(const struct conntrack_watch *watch, int result)
{
    if (result < 0)
        return LEAST_INTERVAL;
    if (watch->fd < 0)
        return NEVER;
    msec_t poll = MAX(LEAST_INTERVAL, POLL_SPACING * watch->dump_took);
    return watch->table.dumped_count > 0 ? MIN(poll, REPAIR_INTERVAL) : REPAIR_INTERVAL;
}

static void run_dump(void *context)
{
    struct conntrack_watch *watch = context;
    struct error error;
    watch->now = clock_now();
    int result = dump(watch, &error);
    watch->dumped_at = clock_now();
    watch->dump_took = watch->dumped_at - watch->now;
    timer_after(watch->dump_timer, pause_after_dump(watch, result));

    if (result < 0)
        warning_advise(WARNING_KEY, NEVER,
                       "this node's connections can be neither handed over nor woken: %s",
                       error.message);
    else
        warning_clear(WARNING_KEY);
    pthread_mutex_lock(&watch->lock);
    bool changed = !watch->wanted_changed && watch->result != result;
    if (changed)
        watch->result = result;
    pthread_mutex_unlock(&watch->lock);
    if (changed)
        async_send(watch->events.progress);
}

/* The socket goes first, since its reset needs the entry to come from the VIP. */
static void reset(UNUSED void *context, const struct conntrack_entry *entry)
{
    const struct flow *flow = &entry->original;
    /* A client on this host may have the VIP as its source, where no reset can reach it now. */
    if (ip_equal(&flow->client.ip, &flow->service.ip))
        sock_diag_destroy(&flow->client, &flow->service);
    sock_diag_destroy(&entry->translated.service, &entry->translated.client);
    conntrack_delete(entry);
}

static void reset_flow(struct conntrack_watch *watch, const struct flow *flow)
{
    const struct conntrack_entry *entry = conntrack_table_find(&watch->table, flow);
    if (entry)
        reset(watch, entry);
    conntrack_table_close(&watch->table, flow);
}

static void copy_scope(struct conntrack_scope *to, const struct conntrack_scope *from)
{
    to->ports = from->ports;
    to->vip_count = from->vip_count;
    memcpy(to->vips, from->vips, from->vip_count * sizeof(*to->vips));
}

static void take_requests(void *context)
{
    struct conntrack_watch *watch = context;
    if (!watch->running)
        return;
    pthread_mutex_lock(&watch->lock);
    bool changed = watch->wanted_changed;
    if (changed)
        copy_scope(&watch->scope, &watch->wanted);
    watch->wanted_changed = false;
    pthread_mutex_unlock(&watch->lock);
    if (changed) {
        conntrack_table_drop_removed_vips(&watch->table, reset);
        timer_at(watch->dump_timer, next_dump(watch));
    }

    const struct flow_batch batch = flow_queue_take(watch->resets, RESETS_PER_TURN);
    for (size_t i = 0; i < batch.count; i++)
        reset_flow(watch, &batch.notes[i].flow);
    if (batch.more)
        async_send(watch->requested);
}

void conntrack_watch_set_scope(struct conntrack_watch *watch, const struct conntrack_scope *scope)
{
    const struct conntrack_scope *old = &watch->wanted;
    pthread_mutex_lock(&watch->lock);
    bool differs = old->vip_count != scope->vip_count || old->ports.count != scope->ports.count ||
                   memcmp(old->ports.items, scope->ports.items, sizeof(old->ports.items)) != 0;
    bool moved = false;
    for (size_t i = 0; i < scope->vip_count && !differs; i++) {
        differs = !ip_equal(&old->vips[i].address, &scope->vips[i].address) ||
                  !ip_equal(&old->vips[i].target, &scope->vips[i].target) ||
                  old->vips[i].in_vrf != scope->vips[i].in_vrf;
        moved |= old->vips[i].held != scope->vips[i].held;
    }
    if (differs || moved) {
        copy_scope(&watch->wanted, scope);
        watch->wanted_changed = true;
    }
    if (differs && watch->result == 0 && scope->ports.count > 0)
        watch->result = -EINPROGRESS;
    pthread_mutex_unlock(&watch->lock);
    if ((differs || moved) && watch->running)
        async_send(watch->requested);
}

void conntrack_watch_reset(struct conntrack_watch *watch, const struct flow *flow)
{
    if (watch->running && flow_queue_add(watch->resets, flow, false))
        async_send(watch->requested);
}

int conntrack_watch_check(struct conntrack_watch *watch)
{
    pthread_mutex_lock(&watch->lock);
    int result = watch->result;
    pthread_mutex_unlock(&watch->lock);
    return result;
}

bool conntrack_watch_has_bound(struct conntrack_watch *watch, const struct ip *vip)
{
    pthread_mutex_lock(&watch->lock);
    bool has = find_bound(watch, vip) < watch->bound + watch->bound_count;
    pthread_mutex_unlock(&watch->lock);
    return has;
}

struct conntrack_listing {
    const struct conntrack_table *table;
    json_t **list;
};

static void describe_on_thread(void *context)
{
    const struct conntrack_listing *listing = context;
    conntrack_table_describe(listing->table, listing->list, clock_now());
}

void conntrack_watch_describe(struct conntrack_watch *watch, json_t **list)
{
    if (watch->running)
        loop_thread_call(watch->thread, describe_on_thread,
                         &(struct conntrack_listing){&watch->table, list});
}

struct conntrack_watch *conntrack_watch_new(const struct conntrack_watch_events *events)
{
    struct conntrack_watch *watch = sparse_new(sizeof(*watch));
    if (!watch || !(watch->resets = flow_queue_new())) {
        sparse_free(watch, sizeof(*watch));
        return NULL;
    }
    watch->events = *events;
    watch->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    watch->fd = -1;
    watch->wanted.vips = watch->wanted_vips;
    watch->scope.vips = watch->scope_vips;
    watch->table.context = watch;
    watch->table.changed = on_changed;
    watch->table.find_socket = find_socket;
    watch->table.scope = &watch->scope;
    watch->table.set.seed = rng_from_system().state;
    return watch;
}

/* After a failure, the next try keeps what this one has made. */
static void start_on_thread(void *context)
{
    struct conntrack_watch *watch = context;
    uv_loop_t *loop = loop_thread_loop(watch->thread);
    int result = watch->batch_timer ? 0 : timer_new(&watch->batch_timer, loop, read_events, watch);
    if (result >= 0 && !watch->dump_timer)
        result = timer_new(&watch->dump_timer, loop, run_dump, watch);
    if (result >= 0)
        result = async_new(&watch->requested, loop, take_requests, watch);
    watch->start_result = result;
    watch->running = result >= 0;
}

int conntrack_watch_start(struct conntrack_watch *watch, struct error *error)
{
    if (watch->running)
        return 0;
    int result = watch->thread ? 0 : loop_thread_start(&watch->thread, "conntrack", error);
    if (result < 0)
        return result;
    loop_thread_call(watch->thread, start_on_thread, watch);
    if (watch->start_result < 0)
        return error_system(error, watch->start_result, "cannot start to watch conntrack");
    return 0;
}

static void stop_on_thread(void *context)
{
    struct conntrack_watch *watch = context;
    if (!watch->running)
        return;
    watch->running = false;
    stop_listening(watch);
    timer_at(watch->dump_timer, NEVER);
    warning_clear(WARNING_KEY);
}

void conntrack_watch_stop(struct conntrack_watch *watch)
{
    if (watch && watch->thread)
        loop_thread_call(watch->thread, stop_on_thread, watch);
}

static void free_on_thread(void *context)
{
    struct conntrack_watch *watch = context;
    stop_on_thread(watch);
    timer_free(watch->batch_timer);
    timer_free(watch->dump_timer);
    async_free(watch->requested);
}

void conntrack_watch_free(struct conntrack_watch *watch)
{
    if (!watch)
        return;
    if (watch->thread) {
        loop_thread_call(watch->thread, free_on_thread, watch);
        loop_thread_stop(watch->thread);
    }
    flow_queue_free(watch->resets);
    sparse_free(watch, sizeof(*watch));
}
