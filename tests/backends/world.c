#include "tests/backends/world.h"

#include "backends/probe_schedule.h"
#include "base/events.h"
#include "base/text.h"

#include <check.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CLIENTS = 6000 };

struct balance_settings world_defaults(void)
{
    return (struct balance_settings){
        .health = {HEALTH_HTTPS, "/readyz", SECONDS(1), SECONDS(3), .rise = 2, .fall = 2},
        .rebalance = {true, .window = MINUTES(10), .min_age = MINUTES(1), .tolerance = 0.2},
        .extra_ports = {EXTRA_PORT},
        .extra_port_count = 1,
    };
}

struct endpoint world_address(int server)
{
    return (struct endpoint){{AF_INET, {192, 0, 2, 11 + server}}, 6443};
}

static int server_at(const struct endpoint *address)
{
    return address->ip.bytes[3] - 11;
}

struct ip world_client_ip(unsigned number)
{
    struct ip ip = {AF_INET6, {0x20, 0x01, 0x0d, 0xb8}};

    memcpy(&ip.bytes[12], &number, sizeof(number));
    return ip;
}

void world_start(struct world *world, struct balance_settings settings, const char *routes,
                 uint64_t seed)
{
    *world = (struct world){.settings = settings, .rng = {~seed}, .now = MINUTES(1000)};
    world->clients = calloc(MAX_CLIENTS, sizeof(*world->clients));
    ck_assert_int_eq(pool_new(&world->pool, &settings, seed), 0);
    if (*routes)
        world_route(world, routes);
}

void world_end(struct world *world)
{
    pool_free(world->pool);
    free(world->clients);
}

void world_route(struct world *world, const char *routes)
{
    struct address_list listed = {.count = strlen(routes)};

    for (size_t i = 0; i < listed.count; i++)
        listed.items[i] = world_address(routes[i] - 'A');
    ck_assert_int_eq(pool_set_listed(world->pool, &listed, world->now), 0);
}

void world_drain(struct world *world, int server, bool drained)
{
    struct endpoint address = world_address(server);

    ck_assert_int_eq(pool_set_drained(world->pool, &address, drained, world->now), 0);
}

static enum behaviour behaviour_at(const struct world *world, const struct endpoint *address)
{
    return (address->port == EXTRA_PORT ? world->extra_ports : world->servers)[server_at(address)];
}

static void dial(struct world *world, struct world_client *client)
{
    struct pool_search search = {.client = client->ip, .port = client->port};
    struct endpoint address;

    client->server = NOWHERE;
    while ((client->backend = pool_pick(world->pool, &search, &address, world->now))) {
        enum behaviour behaviour = behaviour_at(world, &address);
        int result = behaviour >= BACKLOGGED ? -ETIME : behaviour >= REFUSING ? -ECONNREFUSED : 0;
        pool_dial_ended(world->pool, client->backend, &search, result, world->now);
        if (result == 0) {
            client->server = server_at(&address);
            break;
        }
    }
    client->connected_at = client->spoke_at = world->now;
    client->back_at = client->backend ? NEVER : world->now + SECONDS(1);
}

static void hang_up(struct world *world, struct world_client *client)
{
    pool_release(world->pool, client->backend, client->port);
    client->backend = NULL;
    client->server = NOWHERE;
}

int world_visit(struct world *world, unsigned number, uint16_t port)
{
    struct world_client client = {.ip = world_client_ip(number), .port = port};

    dial(world, &client);
    int server = client.server;
    if (client.backend)
        hang_up(world, &client);
    return server;
}

const char *world_reached(struct world *world, unsigned count, uint16_t port)
{
    static char names[SERVERS + 1];
    bool reached[SERVERS] = {false};

    for (unsigned i = 0; i < count; i++) {
        int server = world_visit(world, i, port);
        if (server != NOWHERE)
            reached[server] = true;
    }
    memset(names, 0, sizeof(names));
    for (int server = 0; server < SERVERS; server++) {
        if (reached[server])
            names[strlen(names)] = (char)('A' + server);
    }
    return names;
}

struct world_client *world_connect(struct world *world, size_t count, uint16_t port)
{
    struct world_client *first = &world->clients[world->client_count];

    ck_assert_uint_le(world->client_count + count, MAX_CLIENTS);
    for (size_t i = 0; i < count; i++) {
        first[i] = (struct world_client){
            .ip = world_client_ip(world->client_count++), .port = port, .h2 = true};
        dial(world, &first[i]);
    }
    return first;
}

size_t world_load(const struct world *world, int server)
{
    size_t load = 0;

    for (size_t i = 0; i < world->client_count; i++)
        load += world->clients[i].server == server;
    return load;
}

static size_t carry_out(struct world *world, const struct reset_request *request)
{
    size_t closed = 0;

    for (size_t i = 0; i < world->client_count && closed < request->limit; i++) {
        struct world_client *client = &world->clients[i];
        msec_t quiet = world->now - client->spoke_at;
        struct reset_candidate candidate = {
            .backend = client->backend,
            .client = client->ip,
            .port = client->port,
            .offered_h2 = client->h2,
            .to_virtual_ip = !client->to_proxy_port,
            .age = world->now - client->connected_at,
            .quiet = client->chatter ? quiet % client->chatter : quiet,
        };
        if (!pool_reset_covers(world->pool, request, &candidate, world->now))
            continue;
        hang_up(world, client);
        client->back_at = world->now + 1 + (msec_t)rng_below(&world->rng, SECONDS(2));
        if (world->clients_leave)
            client->back_at = NEVER;
        closed++;
    }
    world->resets[request->kind] += closed;
    return closed;
}

static bool is_swallowed(struct world *world, int server)
{
    return world->losses[server] > 0 &&
           (double)rng_below(&world->rng, 1000) < 1000 * world->losses[server];
}

static void send_check(struct world *world, const struct check *check)
{
    static const enum check_result results[] = {
        [READY] = CHECK_READY,
        [DENYING] = CHECK_ALIVE,
        [UNREADY] = CHECK_UNREADY,
        [HUNG] = CHECK_SILENT,
        [REFUSING] = CHECK_UNREACHABLE,
        [REFUSING_DIALS] = CHECK_READY,
        [BACKLOGGED] = CHECK_UNREACHABLE,
        [VANISHED] = CHECK_UNREACHABLE,
    };
    enum behaviour behaviour = behaviour_at(world, &check->address);
    int server = server_at(&check->address);
    struct world_check *sent = &world->checks[server][check->port != 0];
    bool swallowed = is_swallowed(world, server);
    bool times_out = swallowed || behaviour == HUNG || behaviour >= BACKLOGGED;

    world->checks_sent[server]++;
    world->checks_repeated[server] += check->repeat && times_out;
    *sent = (struct world_check){*check, swallowed ? CHECK_UNREACHABLE : results[behaviour],
                                 world->now + (times_out ? check->how.timeout : CHECK_TIME)};
    for (int i = 0; i < CHECK_REPEATS && check->repeat && swallowed; i++)
        sent->check.repeat_answered |=
            results[behaviour] <= CHECK_UNREADY && !is_swallowed(world, server);
}

static bool ping(struct world *world, int server)
{
    world->pings[server]++;
    return world->servers[server] < BACKLOGGED && !is_swallowed(world, server);
}

/* Linux answers one in 500 ms. */
static bool send_keepalive(struct world *world, int server)
{
    world->keepalives[server]++;
    if (world->servers[server] == VANISHED ||
        world->now - world->keepalive_answered_at[server] < 500)
        return false;
    world->keepalive_answered_at[server] = world->now;
    return !is_swallowed(world, server);
}

static void step_probe(struct world *world, const struct endpoint *backend)
{
    int server = server_at(backend);
    struct probe_answers *answers = &world->answers[server];
    struct endpoint reference;

    answers->askable = true;
    struct probe_actions actions =
        schedule_probe_step(world->pool, backend, answers, &reference, world->now);
    if (actions.keepalive && send_keepalive(world, server))
        answers->heard_at = world->now;
    if (actions.ping && ping(world, server))
        answers->heard_at = world->now;
    answers->reference_answered = actions.ping_reference && ping(world, server_at(&reference));
}

/* Does all that is due, and returns when there is more. */
static msec_t play_round(struct world *world)
{
    struct check check;
    struct endpoint probed;
    struct reset_request request;
    msec_t next = NEVER;

    for (size_t i = 0; i < 2 * (size_t)SERVERS; i++) {
        struct world_check *sent = &world->checks[i / 2][i % 2];
        if (sent->ends_at == 0 || sent->ends_at > world->now)
            continue;
        sent->ends_at = 0;
        schedule_check_ended(world->pool, &sent->check, sent->result, "simulated", world->now);
    }
    schedule_advance(world->pool, world->now);
    while (schedule_next_probe(world->pool, &probed, world->now))
        step_probe(world, &probed);
    while (schedule_next_reset(world->pool, &request, world->now))
        schedule_reset_ended(world->pool, &request, carry_out(world, &request), world->now);
    for (size_t i = 0; i < world->client_count; i++) {
        if (world->clients[i].back_at <= world->now)
            dial(world, &world->clients[i]);
        next = MIN(next, world->clients[i].back_at);
    }
    while (schedule_next_check(world->pool, &check, world->now))
        send_check(world, &check);

    for (size_t i = 0; i < 2 * (size_t)SERVERS; i++) {
        if (world->checks[i / 2][i % 2].ends_at != 0)
            next = MIN(next, world->checks[i / 2][i % 2].ends_at);
    }
    msec_t deadline = schedule_deadline(world->pool);
    return MIN(next, deadline);
}

void world_run(struct world *world, msec_t duration)
{
    msec_t end = world->now + duration;

    for (msec_t next = play_round(world); next <= end; next = play_round(world)) {
        if (next <= world->now && !world->threaded)
            ck_abort_msg("the checker would spin");
        world->now = MAX(world->now, next);
    }
    world->now = end;
}

const char *world_field(struct world *world, int server, const char *key)
{
    static char text[256];
    struct endpoint address = world_address(server);
    json_t *status = json_object();
    const json_t *entry;
    size_t index;

    ck_assert_int_eq(pool_describe(world->pool, status, world->now), 0);
    json_t *entries = json_object_get(status, "backends");
    json_array_append(entries, json_object_get(status, "standby"));
    text_copy(text, sizeof(text), "absent");
    json_array_foreach (entries, index, entry) {
        const char *name = json_string_value(json_object_get(entry, "address"));
        if (strcmp(name, ENDPOINT_TEXT(&address)) == 0)
            text_copy(text, sizeof(text), json_string_value(json_object_get(entry, key)));
    }
    json_decref(status);
    return text;
}

bool world_can_serve(struct world *world)
{
    return schedule_can_serve(world->pool, true, NULL);
}

bool warning_mentions(const char *text)
{
    json_t *warnings = warnings_describe();
    const json_t *warning;
    size_t index;
    bool found = false;

    json_array_foreach (warnings, index, warning)
        found |= strstr(json_string_value(warning), text) != NULL;
    json_decref(warnings);
    return found;
}
