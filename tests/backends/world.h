/* Servers, clients and a checker around a real pool, in virtual time. Servers are A, B, C, D. */
#pragma once

#include "backends/check_schedule.h"
#include "backends/host_probe.h"
#include "base/random.h"

enum { SERVERS = 4, NOWHERE = -1, EXTRA_PORT = 8132, CHECK_TIME = 5 };
enum { A, B, C, D };

enum behaviour {
    READY,
    DENYING, /* answers checks with 401 */
    UNREADY,
    HUNG,
    REFUSING,
    REFUSING_DIALS, /* and passes checks */
    BACKLOGGED,     /* drops SYNs, as with a full accept queue */
    VANISHED,       /* drops every packet */
};

struct world_client {
    struct backend *backend; /* NULL while it is not connected */
    int server;
    struct ip ip;
    uint16_t port;
    bool h2, to_proxy_port;
    msec_t connected_at, spoke_at;
    msec_t chatter; /* it speaks this often; 0 for never */
    msec_t back_at;
};

struct world {
    struct pool *pool;
    struct balance_settings settings;
    struct rng rng;
    msec_t now;
    bool clients_leave; /* after a reset they connect to another node */
    bool threaded;      /* other threads dial, and may make a check due at any moment */

    enum behaviour servers[SERVERS], extra_ports[SERVERS];
    double losses[SERVERS]; /* the share of checks and repeats that the network swallows */
    unsigned checks_sent[SERVERS], checks_repeated[SERVERS];
    struct world_check {
        struct check check;
        enum check_result result;
        msec_t ends_at; /* 0: none */
    } checks[SERVERS][2];
    unsigned pings[SERVERS], keepalives[SERVERS];
    struct probe_answers answers[SERVERS]; /* for the next step of each one's probe */
    msec_t keepalive_answered_at[SERVERS];

    struct world_client *clients;
    size_t client_count;
    size_t resets[RESET_SHED + 1]; /* connections reset, by kind */
};

/* The spec's defaults, with one extra port. */
struct balance_settings world_defaults(void);
struct endpoint world_address(int server);
struct ip world_client_ip(unsigned number);

/* `routes` is such as "ABC". No time has passed yet. */
void world_start(struct world *world, struct balance_settings settings, const char *routes,
                 uint64_t seed);
void world_end(struct world *world);
void world_route(struct world *world, const char *routes);
void world_drain(struct world *world, int server, bool drained);
void world_run(struct world *world, msec_t duration);

/* A connection that closes at once; returns its server, or NOWHERE. */
int world_visit(struct world *world, unsigned client, uint16_t port);
/* The servers that `count` such connections reach, in alphabetical order: "AC". */
const char *world_reached(struct world *world, unsigned count, uint16_t port);
/* Silent h2 clients that stay, and come back within 2 s of a reset. Returns the first. */
struct world_client *world_connect(struct world *world, size_t count, uint16_t port);
size_t world_load(const struct world *world, int server);

/* A text field of a backend's status, or "absent". Valid until the next call. */
const char *world_field(struct world *world, int server, const char *key);
/* As the holder. */
bool world_can_serve(struct world *world);
bool warning_mentions(const char *text);
