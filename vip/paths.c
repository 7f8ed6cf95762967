/*
 * Each tick reads the instances and their peers anew, so no reload or event has to be passed on.
 * The work of a tick is bounded, and with many endpoints each is checked less often.
 */
#include "vip/paths.h"

#include "base/cleanup.h"
#include "base/events.h"
#include "base/json.h"
#include "base/path_check.h"
#include "base/text.h"
#include "paths/syn.h"
#include "paths/table.h"
#include "vrrp/reach.h"

#include <errno.h>
#include <stdlib.h>

enum {
    CHECK_SPACING = 5, /* ms for each endpoint of each peer, if that makes a longer interval */
    CHECKS_PER_TICK = 192,
    ANSWER_TIMEOUT = 900, /* a SYN-ACK that is repeated, after 1 s, proves nothing of the present */
    WARNING_TIME = SECONDS(1),
    CONNTRACK_CLOSE_TIME = SECONDS(10),   /* for which a peer's kernel remembers a check */
    MAX_ENDPOINTS = PATH_CHECK_PORTS / 2, /* of all of a node's instances together */
};

#define WARNING_PREFIX "paths/"

/* A check, under its peer's position and its source port. */
struct sent_check {
    struct syn_route route;
    uint16_t id; /* of its instance, which a reload may remove */
    uint8_t family;
    struct ip peer;
    msec_t at;
    bool answered;
};

struct paths {
    const struct vip_parts *parts;
    struct timer *timer;
    struct watch *watch;
    int fd;
    int probe_fds[2]; /* IPv4 and IPv6, or -1 until one is needed */

    size_t next_instance; /* where the last tick's budget ran out */
    msec_t interval;
    struct sent_check sent[MAX_PEERS][PATH_CHECK_PORTS];
    size_t positions; /* that have been used */
    bool fixed_ports;
    size_t next_port;
};

/* What the actions of one table's run need. */
struct path_run {
    struct paths *paths;
    const struct vip_instance *instance;
    const struct path_view *view;
    msec_t now;
};

/* This node */

static size_t endpoints_per_instance(const struct vip_config *config)
{
    return MAX_ENDPOINTS / config->instances.count;
}

static void add_endpoint(struct path_view *view, const struct ip *ip, struct nft_port port)
{
    view->local_ports[view->target.count] = port.local;
    view->target.endpoints[view->target.count++] = (struct endpoint){*ip, port.vip};
}

/* Each port and each VIP once. Where the redirect may give way, so would a backup's answer for the
 * VIP. It is checked at its own address. */
static void list_endpoints(const struct vip_instance *instance, struct path_view *view)
{
    const struct nft_settings *redirect = &instance->config->redirect;
    const struct prefix *vips = instance->settings->virtual_ips;
    struct nft_port first = {instance->config->vip_port, instance->config->vip_port};

    view->target.holder_only = redirect->optional;
    if (view->target.holder_only)
        add_endpoint(view, &instance->report.vips[0].target, first);
    else
        first = redirect->ports[0];
    for (size_t i = 0; i < instance->settings->virtual_ip_count; i++)
        if (view->target.holder_only ? instance->holding
                                     : !ip_equal(&instance->report.vips[i].target, &vips[i].ip))
            add_endpoint(view, &vips[i].ip, first);
    for (size_t i = 1; i < redirect->port_count; i++)
        add_endpoint(view, &vips[0].ip, redirect->ports[i]);
    view->target.count = MIN(view->target.count, endpoints_per_instance(instance->config));
}

static void take_view(const struct paths *paths, const struct vip_instance *instance,
                      struct path_view *view)
{
    const struct address_report *report = &instance->report;
    const struct instance_settings *settings = instance->settings;
    const struct vip_config *config = instance->config;
    *view = (struct path_view){
        .target.mac = report->vip_link.mac,
        .target.spreads = config->redirect.spread && !report->arrival.peers_elsewhere &&
                          vip_config_knows_flows(config),
        .interval = paths->interval,
        .phase = paths->interval * (instance - config->items) / (msec_t)config->instances.count,
        .holds_vip = instance->master,
        .may_refuse = !config->balances,
        .may_drop = report->arrival.peers_elsewhere, /* as strict rp_filter does, to checks alone */
    };
    bool has_mac = memcmp(&view->target.mac, &(struct mac){0}, sizeof(struct mac)) != 0;
    if (!config->check_vip || !report->usable || !has_mac || !ip_is_set(&report->own))
        return;

    for (size_t i = 0; i < settings->virtual_ip_count; i++) {
        const struct ip *own = &report->vips[i].target;
        if (!settings_have_vip(settings, own))
            *(own->family == AF_INET ? &view->ipv4 : &view->ipv6) = *own;
    }
    *(report->own.family == AF_INET ? &view->ipv4 : &view->ipv6) = report->own;
    if (vrrp_would_serve(instance->vrrp) && !settings_have_vip(settings, &report->vips[0].target))
        list_endpoints(instance, view);
}

/* NULL for the first release, which would count a report as a broken message. */
static const struct peer *find_checking_peer(const struct vip_instance *instance,
                                             const struct ip *address)
{
    const struct peer *peer = vrrp_find_peer(instance->vrrp, address);
    return peer && peer_has_flag(peer, FLAG_CHECKS) ? peer : NULL;
}

static void list_peer(struct path_table *table, const struct vip_instance *instance,
                      const struct ip *address, msec_t now)
{
    const struct peer *known = find_checking_peer(instance, address);
    struct path_peer *peer = known ? path_table_list(table, address, known->session.id) : NULL;
    if (!peer)
        return;
    peer->present = peer_is_present(known, now);
    /* Guests that share a MAC, as with ipvlan, differ by address, and so by who holds it. */
    peer->on_link = known->on_link && memcmp(&peer->report.target.mac, &table->view.target.mac,
                                             sizeof(struct mac)) != 0;
}

/* Packets */

/*
 * A peer translates the checks of all its VIPs to one address and port, so each that its conntrack
 * remembers needs a source port of its own. Where ports that go round would run out, each endpoint
 * keeps one, and a check replaces the last.
 */
static size_t choose_port(const struct path_run *run, size_t position, size_t endpoint)
{
    const struct vip_config *config = run->instance->config;
    if (!run->paths->fixed_ports)
        return run->paths->next_port++ % PATH_CHECK_PORTS;
    size_t first = (run->instance - config->items) * endpoints_per_instance(config);
    return (first + endpoint + position * (MAX_ENDPOINTS + 1)) % PATH_CHECK_PORTS;
}

static int send_check(void *context, const struct path_peer *peer, const struct endpoint *endpoint)
{
    const struct path_run *run = context;
    struct paths *paths = run->paths;
    const struct path_table *table = run->instance->path_table;
    const struct instance_settings *settings = run->instance->settings;
    size_t position = 0;
    while (table->peers[position] != peer)
        position++;
    size_t port = choose_port(run, position,
                              CONTAINER_OF(endpoint, struct path_check, endpoint) - peer->checks);
    const struct endpoint source = {endpoint->ip.family == AF_INET ? run->view->ipv4
                                                                   : run->view->ipv6,
                                    PATH_CHECK_FIRST_PORT + port};
    const struct syn_route route = {
        run->instance->report.vip_link.ifindex, peer->report.target.mac, {source, *endpoint}};

    paths->positions = MAX(paths->positions, position + 1);
    paths->sent[position][port] = (struct sent_check){route, settings_id(settings),
                                                      settings->family, peer->address, run->now};
    return syn_send(paths->fd, &route);
}

/* One that cannot be sent is lost like any other. */
static void send_probe(void *context, const struct path_peer *peer)
{
    const struct path_run *run = context;
    const struct vip_instance *instance = run->instance;
    const struct instance_settings *settings = instance->settings;
    const struct ip next_hop =
        flows_standing(run->paths->parts->flows, settings, &peer->address).next_hop;
    int *fd = &run->paths->probe_fds[settings->family == AF_INET6];

    if (*fd < 0)
        *fd = socket(settings->family, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_RAW);
    if (ip_is_set(&next_hop))
        syn_probe(*fd, instance->report.vip_link.ifindex, &next_hop,
                  &(struct endpoint){settings->virtual_ips[0].ip, instance->config->vip_port});
}

static void send_report(void *context, const struct path_peer *peer, const void *payload,
                        size_t size)
{
    vrrp_send(((struct path_run *)context)->instance->vrrp, &peer->address, payload, size);
}

/* A firewall fails all instances alike, so they need not wait for their turns. */
static void recheck_peer(void *context, const struct path_peer *peer)
{
    const struct path_run *run = context;
    const struct vip_config *config = run->instance->config;
    for (size_t i = 0; i < config->instances.count; i++)
        if (config->items[i].path_table)
            path_table_recheck(config->items[i].path_table, &peer->report.target.mac, run->now);
}

/* NULL if there is none. */
static struct path_table *find_table(const struct paths *paths,
                                     const struct instance_settings *settings)
{
    const struct vip_instance *instance = vip_config_find(paths->parts->config, settings);
    return instance ? instance->path_table : NULL;
}

/* The latest, or NULL. */
static struct sent_check *find_sent(struct paths *paths, const struct flow *flow)
{
    struct sent_check *found = NULL;
    for (size_t position = 0; position < paths->positions; position++) {
        struct sent_check *sent = &paths->sent[position][flow->client.port % PATH_CHECK_PORTS];
        if (endpoint_equal(&flow->client, &sent->route.flow.client) &&
            endpoint_equal(&flow->service, &sent->route.flow.service) &&
            (!found || sent->at > found->at))
            found = sent;
    }
    return found;
}

static void take_answer(struct paths *paths, const struct syn_answer *answer)
{
    const struct flow *flow = &answer->flow;
    struct sent_check *sent = find_sent(paths, flow);
    if (!sent)
        return;
    if (answer->accepted)
        syn_reset(paths->fd, &sent->route);

    struct path_table *table =
        find_table(paths, &(struct instance_settings){.id = sent->id, .family = sent->family});
    if (table && !sent->answered && clock_now() - sent->at < ANSWER_TIMEOUT)
        path_table_on_answer(table, &sent->peer, &flow->service, answer->accepted, sent->at);
    sent->answered |= answer->accepted;
}

static void take_probe(const struct paths *paths, const struct syn_answer *probe)
{
    const struct vip_config *config = paths->parts->config;
    for (size_t i = 0; i < config->instances.count; i++)
        if (config->items[i].path_table &&
            settings_have_vip(config->items[i].settings, &probe->flow.client.ip))
            path_table_on_probe(config->items[i].path_table, &probe->sender, clock_now());
}

static void read_answers(void *context, int events UNUSED)
{
    struct paths *paths = context;
    struct syn_answer answer;
    int result = 0;
    for (int i = 0; i < 2 * CHECKS_PER_TICK && result != -EAGAIN; i++) {
        result = syn_receive(paths->fd, &answer);
        if (result > 0 && answer.is_probe)
            take_probe(paths, &answer);
        else if (result > 0)
            take_answer(paths, &answer);
    }
}

bool paths_receive(struct paths *paths, const struct instance_settings *settings,
                   const struct ip *peer, const uint8_t *payload, size_t size)
{
    struct path_report report;
    if (!path_report_decode(&report, payload, size))
        return false;
    const struct path_table *table = find_table(paths, settings);
    struct path_peer *sender = table ? path_table_find(table, peer) : NULL;
    if (sender)
        path_peer_on_report(sender, &report, clock_now());
    return true;
}

/* What follows from the verdicts */

static struct long_text describe_failure(const struct path_result *failure)
{
    return text_format("%s connections to %s from the other controllers",
                       failure->refused ? "refuses" : "does not answer",
                       ENDPOINT_TEXT(&failure->endpoint));
}

static void tell_election(const struct path_table *table, const struct vip_instance *instance)
{
    struct vrrp_reach reach = {""};
    enum reach best = path_table_best(table, NULL);
    if (table->yields)
        text_copy(reach.unreachable, sizeof(reach.unreachable),
                  TEXT("it %s", describe_failure(&table->verdict).text));
    for (size_t i = 0; i < table->peer_count; i++) {
        const struct path_peer *peer = table->peers[i];
        enum reach verdict = peer->report.sender.reach;
        if (verdict == best && best >= REACH_PARTIAL)
            reach.preferred[reach.preferred_count++] = peer->address;
        else if (path_table_doubts(table, peer))
            reach.doubted[reach.doubted_count++] = peer->address;
    }
    vrrp_set_reach(instance->vrrp, &reach);
}

static void record_change(const struct vip_instance *instance, const struct path_result *before,
                          const struct path_result *after)
{
    static const char *const names[] = {"untested", "untested", "unreachable", "unreachable",
                                        "reachable"};
    bool fails = reach_is_failure(after->reach);
    if (fails == reach_is_failure(before->reach))
        return;
    transition_record_as(fails, TEXT("path to vrid %u", instance->settings->vrid),
                         names[before->reach], names[after->reach], "this node %s",
                         fails                        ? describe_failure(after).text
                         : after->reach == REACH_FULL ? "answers the other controllers"
                                                      : "is not checked any more");
}

/* The nodes that a tick has warned of: a firewall fails all instances alike, so once is enough. */
struct warned_nodes {
    struct ip addresses[MAX_PEERS + 1];
    size_t count;
};

static void warn_of_node(struct warned_nodes *warned, const struct path_table *table,
                         const struct ip *node, const struct path_result *verdict)
{
    if (!reach_is_failure(verdict->reach) || warned->count == ARRAY_SIZE(warned->addresses) ||
        ip_among(node, warned->addresses, warned->count))
        return;
    warned->addresses[warned->count++] = *node;
    const struct long_text fix = text_format(
        "see that %sits firewall admits TCP port %u%s",
        verdict->refused ? "something listens there, and that " : "", verdict->local_port,
        path_table_best(table, NULL) > verdict->reach
            ? ""
            : " from them too. No node is known to be better, so the VIP does not move");
    warning_raise_as((struct fault){FAULT_UNREACHABLE, *node, fix.text},
                     TEXT(WARNING_PREFIX "%s", IP_TEXT(node)), WARNING_TIME,
                     "%s%s is unreachable: it %s", IP_TEXT(node),
                     verdict == &table->verdict ? " (this node)" : "",
                     describe_failure(verdict).text);
}

static void warn_of_nodes(struct warned_nodes *warned, const struct path_table *table,
                          const struct vip_instance *instance)
{
    warn_of_node(warned, table, &instance->report.advert_link.source, &table->verdict);
    for (size_t i = 0; i < table->peer_count; i++)
        warn_of_node(warned, table, &table->peers[i]->address, &table->peers[i]->report.sender);
}

/* The tick */

static int run_instance(struct paths *paths, struct vip_instance *instance, int budget, msec_t now)
{
    if (!instance->path_table && !(instance->path_table = calloc(1, sizeof(struct path_table))))
        return budget;
    struct path_table *table = instance->path_table;
    struct path_run run = {paths, instance, &table->view, now};
    const struct path_result before = table->verdict;

    take_view(paths, instance, &table->view);
    for (size_t i = 0; i < instance->peer_count; i++)
        list_peer(table, instance, &instance->peers[i], now);
    const struct path_actions actions = {&run, send_check, send_report, recheck_peer, send_probe};
    budget = path_table_run(table, &actions, budget, now);
    tell_election(table, instance);
    record_change(instance, &before, &table->verdict);
    return budget;
}

/* Warns, and sets the pace. */
static void survey(struct paths *paths)
{
    const struct vip_config *config = paths->parts->config;
    struct warned_nodes warned = {.count = 0};
    size_t endpoints = 0;
    for (size_t i = 0; i < config->instances.count; i++) {
        const struct path_table *table = config->items[i].path_table;
        for (size_t j = 0; table && j < table->peer_count; j++)
            endpoints += table->peers[j]->report.target.count;
        if (table)
            warn_of_nodes(&warned, table, &config->items[i]);
    }
    paths->interval = MAX(PATH_INTERVAL, (msec_t)endpoints * CHECK_SPACING);
    paths->fixed_ports =
        MAX(endpoints, config->instances.count) * CONNTRACK_CLOSE_TIME / PATH_INTERVAL >
        PATH_CHECK_PORTS;
}

static void tick(void *context)
{
    struct paths *paths = context;
    struct vip_config *config = paths->parts->config;
    size_t count = config->instances.count;
    msec_t now = clock_now();
    int budget = CHECKS_PER_TICK;

    read_answers(paths, UV_READABLE);
    for (size_t i = 0; i < count && budget > 0; i++) {
        paths->next_instance = (paths->next_instance + 1) % count;
        budget = run_instance(paths, &config->items[paths->next_instance], budget, now);
    }
    survey(paths);
    timer_at(paths->timer, now + PATH_TICK);
}

int paths_confirm(const struct vip_instance *instance, const struct ip *peer, msec_t since,
                  struct error *why)
{
    struct path_table *table = instance->path_table;
    struct path_result failure;
    int result = table ? path_table_confirm(table, peer, since, clock_now(), &failure) : 0;
    if (result == 0)
        return 0;
    return error_set(why, result, "%s %s", IP_TEXT(peer),
                     result == -EINPROGRESS ? "has not answered a check of the clients' path"
                                            : describe_failure(&failure).text);
}

/* Status */

void paths_check_readiness(const struct vip_instance *instance, struct readiness *readiness)
{
    const struct path_table *table = instance->path_table;
    bool checked = false;
    for (size_t i = 0; i < instance->peer_count; i++)
        checked |= find_checking_peer(instance, &instance->peers[i]) != NULL;
    if (!checked)
        return;
    if (table && table->worse_since)
        readiness_fail(readiness, "this node %s", describe_failure(&table->verdict).text);
    else if (!table || table->peer_count == 0 || table->verdict.reach == REACH_PENDING)
        readiness_pend(readiness, "vrid %u: the peers are checking the clients' path to this node",
                       instance->settings->vrid);
}

static int add_verdict(json_t *node, enum reach reach)
{
    return json_object_set_new(
        node, "reachable", reach < REACH_NONE ? json_null() : json_boolean(reach == REACH_FULL));
}

static int describe_table(const struct path_table *table, json_t *instance)
{
    size_t i;
    json_t *node;
    int result = add_verdict(instance, table->verdict.reach);
    json_array_foreach (json_object_get(instance, "peers"), i, node) {
        struct ip address = {0};
        ip_parse(&address, json_text_at(node, "address"));
        const struct path_peer *peer = path_table_find(table, &address);
        result |= add_verdict(node, peer ? peer->report.sender.reach : REACH_UNTESTED);
    }
    return result |
           json_object_set_new(instance, "checks",
                               json_pack("{s:I, s:I}", "sent", (json_int_t)table->checks_sent,
                                         "passed", (json_int_t)table->checks_passed));
}

int paths_describe(const struct paths *paths, json_t *status)
{
    static const struct path_table empty;
    const struct vip_config *config = paths->parts->config;
    for (size_t i = 0; i < config->instances.count; i++) {
        const struct path_table *table = config->items[i].path_table;
        if (describe_table(table ? table : &empty,
                           json_array_get(json_object_get(status, "instances"), i)) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Start and stop */

int paths_new(struct paths **made, uv_loop_t *loop, const struct vip_parts *parts,
              struct error *error)
{
    struct paths *paths = calloc(1, sizeof(*paths));
    if (!paths)
        return error_no_memory(error);
    paths->parts = parts;
    paths->probe_fds[0] = paths->probe_fds[1] = -1;
    paths->interval = PATH_INTERVAL;
    int result = paths->fd = syn_open();
    if (result >= 0)
        result = watch_new(&paths->watch, loop, paths->fd, read_answers, paths);
    if (result >= 0)
        result = timer_new(&paths->timer, loop, tick, paths);
    if (result < 0) {
        paths_free(paths);
        return error_system(error, result, "cannot open a packet socket to check the peers");
    }
    *made = paths;
    return 0;
}

void paths_start(struct paths *paths)
{
    timer_after(paths->timer, PATH_TICK);
}

void paths_free(struct paths *paths)
{
    if (!paths)
        return;
    timer_free(paths->timer);
    watch_free(paths->watch);
    fd_close(&paths->fd);
    fd_close(&paths->probe_fds[0]);
    fd_close(&paths->probe_fds[1]);
    warning_clear_prefix(WARNING_PREFIX);
    free(paths);
}
