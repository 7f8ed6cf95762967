/* The steering rules against the real kernel: three nodes and a client on a bridge. A holds. */
#include "nft/nft.h"
#include "tests/sandbox.h"
#include "tests/suite.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum { A, B, C, NODES, CLIENT = NODES, HOSTS };
enum { API_PORT = 6443, PROXY_PORT = 6444, VIP = 100, TIMEOUT = SECONDS(10) };

static struct host {
    int namespace, listener;
    struct nft *nft;
    uint32_t id;
} hosts[HOSTS];

static uv_loop_t loop;
static struct async *progress;
static bool ipv6;

static struct ip address_of(int number)
{
    char text[32];
    snprintf(text, sizeof(text), ipv6 ? "2001:db8::%d" : "192.0.2.%d", number);
    return sandbox_ip(text);
}

static struct ip address_of_host(int host)
{
    return address_of(11 + host);
}

static void boot(int host, int lan)
{
    int n = 11 + host;
    hosts[host] = (struct host){.namespace = sandbox_new_host(), .id = n};
    sandbox_run("ip link add eth0 address 02:00:00:00:00:%02x type veth"
                "  peer name port%d netns /proc/self/fd/%d &&"
                "echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad &&"
                "echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter && ip link set eth0 up &&"
                "ip address add 192.0.2.%d/24 dev eth0 && ip address add 2001:db8::%d/64 dev eth0",
                n, n, lan, n, n);
    sandbox_switch(lan);
    sandbox_run("ip link set port%d master br0 up", n);
    sandbox_await("! bridge link | grep -qv forwarding");
}

static void start(int number)
{
    struct host *host = &hosts[number];
    const struct nft_vip vip = {address_of(VIP), address_of_host(number), {{"eth0"}}};
    const struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(PROXY_PORT)};

    sandbox_switch(host->namespace);
    ck_assert_int_eq(nft_new(&host->nft, NULL, progress, NULL), 0);
    ck_assert_int_eq(nft_set_vips(host->nft, &vip, 1), 0);
    nft_set_settings(host->nft, &(struct nft_settings){
                                    {{API_PORT, PROXY_PORT}}, .port_count = 1, .spread = true});
    nft_resume(host->nft);
    ck_assert_int_eq(nft_wait(host->nft, TIMEOUT, NULL), 0);
    host->listener = socket(AF_INET6, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(host->listener, (const struct sockaddr *)&any, sizeof(any)), 0);
    ck_assert_int_eq(listen(host->listener, 16), 0);
}

static void take_vip(int host)
{
    const struct ip vip = address_of(VIP);
    sandbox_switch(hosts[host].namespace);
    sandbox_run("ip address add %s/%s dev eth0", IP_TEXT(&vip), ipv6 ? "64 nodad" : "24");
    sandbox_switch(hosts[CLIENT].namespace);
    sandbox_run("ip neighbour replace %s lladdr 02:00:00:00:00:%02x dev eth0", IP_TEXT(&vip),
                11 + host);
}

static void build_lan(bool use_ipv6)
{
    ipv6 = use_ipv6;
    setenv("CPLB_SHARED_TABLES", "1", 1); /* Debian 12's nft cannot load an owned one */
    sandbox_enter();
    ck_assert_int_eq(uv_loop_init(&loop), 0);
    ck_assert_int_eq(async_new(&progress, &loop, NULL, NULL), 0);
    int lan = sandbox_new_host();
    sandbox_run("ip link add br0 up type bridge mcast_snooping 0");
    for (int host = 0; host < HOSTS; host++)
        boot(host, lan);
    for (int node = 0; node < NODES; node++)
        start(node);
    take_vip(A);
}

static void tear_down(void)
{
    for (int node = 0; node < NODES; node++)
        nft_free(hosts[node].nft);
}

/* `turns` and `takers` are such as "AB". */
static void steer(int holder, const char *turns, const char *takers, bool affinity)
{
    struct nft_steering *steering = steering_new(1);
    struct nft_service *service = &steering->services[steering->service_count++];
    uint8_t members[NODES] = {0};

    for (int node = 0; node < NODES; node++) {
        if (node == holder)
            continue;
        members[node] = steering->member_count++;
        steering->members[members[node]].id = hosts[node].id;
        steering->members[members[node]].via = address_of_host(node);
        steering->members[members[node]].spreads = true;
        steering->peers[steering->peer_count++] = (struct mac){{2, 0, 0, 0, 0, 11 + node}};
    }
    steering->affinity_ttl = MINUTES(10);
    service->address.ip = address_of(VIP);
    service->address.port = API_PORT;
    service->affinity = affinity;
    for (; *turns; turns++)
        service->turns[service->turn_count++] = members[*turns - 'A'];
    for (; *takers; takers++)
        service->takers |= 1U << members[*takers - 'A'];
    nft_set_steering(hosts[holder].nft, steering);
    ck_assert_int_eq(nft_wait(hosts[holder].nft, TIMEOUT, NULL), 0);
    ck_assert_int_eq(nft_steering_outcome(hosts[holder].nft), 0);
}

struct connection {
    int near, far, server;
    struct flow flow;
};

/* With a port of 0 the kernel chooses. */
static struct connection open_from(int host, uint16_t port)
{
    struct connection connection = {.flow.service = {address_of(VIP), API_PORT}};
    struct pollfd listeners[NODES];
    union socket_address address;

    sandbox_switch(hosts[host].namespace);
    connection.near = socket(ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM, 0);
    setsockopt(connection.near, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){TIMEOUT / 1000},
               sizeof(struct timeval));
    socklen_t size = endpoint_to_socket(&(struct endpoint){address_of_host(host), port}, &address);
    ck_assert_int_eq(bind(connection.near, &address.any, size), 0);
    endpoint_to_socket(&connection.flow.service, &address);
    ck_assert_msg(connect(connection.near, &address.any, size) == 0, "host %d: %m", host);

    for (int node = 0; node < NODES; node++)
        listeners[node] = (struct pollfd){hosts[node].listener, POLLIN};
    ck_assert_int_eq(poll(listeners, NODES, TIMEOUT), 1);
    while (!listeners[connection.server].revents)
        connection.server++;
    size = sizeof(address);
    connection.far = accept(listeners[connection.server].fd, &address.any, &size);
    connection.flow.client = endpoint_from_socket(&address.any);
    return connection;
}

static bool passes(int from, int to)
{
    char byte = 'x';
    struct pollfd ends[] = {{to, POLLIN}, {from, 0}};
    return send(from, &byte, 1, MSG_NOSIGNAL) == 1 && poll(ends, 2, TIMEOUT) > 0 &&
           recv(to, &byte, 1, MSG_DONTWAIT) == 1;
}

static bool works(const struct connection *connection)
{
    return passes(connection->near, connection->far) && passes(connection->far, connection->near);
}

static void abort_connection(const struct connection *connection)
{
    setsockopt(connection->near, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
               sizeof(struct linger));
    close(connection->near);
    ck_assert_int_eq(poll(&(struct pollfd){connection->far, POLLIN}, 1, TIMEOUT), 1);
    close(connection->far);
}

/* The servers of that many new connections, each from a port of its own. */
static const char *servers(int from, size_t count)
{
    static char letters[16];
    static uint16_t port = 20000;

    memset(letters, 0, sizeof(letters));
    for (size_t i = 0; i < count; i++) {
        struct connection connection = open_from(from, port++);
        ck_assert(works(&connection));
        letters[i] = (char)('A' + connection.server);
    }
    return letters;
}

static void forget_recent(int holder, int member)
{
    sandbox_switch(hosts[holder].namespace);
    sandbox_run("nft flush set %s cplb recent_%u", ipv6 ? "ip6" : "ip", hosts[member].id);
}

START_TEST(connections_take_turns_and_stay_when_those_change)
{
    build_lan(_i);
    steer(A, "BCAB", "ABC", false);
    ck_assert_str_eq(servers(CLIENT, 8), "BCABBCAB");
    struct connection open = open_from(CLIENT, 0);
    steer(A, "C", "C", false);
    ck_assert_str_eq(servers(CLIENT, 2), "CC");
    ck_assert(open.server == B && works(&open));
}

START_TEST(the_map_of_flows_takes_over_from_the_note_also_on_a_new_holder)
{
    build_lan(_i);
    steer(A, "C", "C", false);
    struct connection open = open_from(CLIENT, 0);
    const struct ip via = address_of_host(C);
    for (int node = A; node <= B; node++) {
        ck_assert_int_eq(nft_forward(hosts[node].nft, &open.flow, &via), 0);
        ck_assert_int_eq(nft_wait(hosts[node].nft, TIMEOUT, NULL), 0);
    }
    forget_recent(A, C);
    ck_assert(works(&open));
    take_vip(B); /* which has no turns yet */
    ck_assert(works(&open));
}

START_TEST(a_reused_tuple_returns_to_a_taker_and_else_beats_note_and_map)
{
    build_lan(_i);
    steer(A, "BC", "BC", false);
    struct connection open = open_from(CLIENT, 30000);
    abort_connection(&open);
    open = open_from(CLIENT, 30000);
    ck_assert(open.server == B && works(&open));

    const struct ip via = address_of_host(B);
    ck_assert_int_eq(nft_forward(hosts[A].nft, &open.flow, &via), 0);
    for (const char *next = "CAB"; *next; next++) {
        abort_connection(&open);
        steer(A, (char[]){*next, 0}, (char[]){*next, 0}, false);
        open = open_from(CLIENT, 30000);
        ck_assert(open.server == *next - 'A' && works(&open));
    }
}

START_TEST(a_member_with_a_new_id_gets_no_more_of_its_old_connections)
{
    build_lan(_i);
    steer(A, "B", "B", false);
    struct connection open = open_from(CLIENT, 0);
    hosts[B].id += 100;
    steer(A, "B", "B", false);
    sandbox_switch(hosts[A].namespace);
    ck_assert_ptr_null(strstr(sandbox_run("nft list ruleset"), "recent_12"));
    sandbox_await("! nft list ruleset | grep -A4 'set unsure' | grep -q elements");
    ck_assert(!works(&open));
    ck_assert_str_eq(servers(CLIENT, 1), "B");
}

START_TEST(affinity_keeps_a_client_until_its_member_takes_no_more)
{
    build_lan(_i);
    steer(A, "B", "ABC", true);
    ck_assert_str_eq(servers(CLIENT, 1), "B");
    steer(A, "AC", "ABC", true);
    ck_assert_str_eq(servers(CLIENT, 3), "BBB");
    steer(A, "C", "AC", true);
    ck_assert_str_eq(servers(CLIENT, 1), "C");
    steer(A, "B", "ABC", true);
    ck_assert_str_eq(servers(CLIENT, 3), "CCC");
}

START_TEST(what_a_peer_sends_is_not_steered_even_between_two_holders)
{
    build_lan(_i);
    steer(A, "AB", "AB", false);
    ck_assert_str_eq(servers(CLIENT, 2), "AB");
    ck_assert_str_eq(servers(C, 2), "AA");
    steer(A, "B", "B", false);
    steer(B, "A", "A", false);
    take_vip(B);
    ck_assert_str_eq(servers(CLIENT, 2), "AA");
}

START_TEST(the_holder_serves_clients_with_the_ports_of_checks)
{
    build_lan(_i);
    steer(A, "B", "B", false);
    ck_assert_int_eq(open_from(CLIENT, 700).server, A);
}

/* A has yet to remove the VIP, and B has yet to hear of the connection. */
START_TEST(a_search_finds_a_young_connection_and_the_old_holder_does_not_reset_it)
{
    build_lan(_i);
    steer(A, "C", "C", false);
    struct connection open = open_from(CLIENT, 0);
    const struct nft_vip vip = {
        address_of(VIP), address_of_host(B), {{"eth0"}}, .previous_holder = address_of_host(A)};
    ck_assert_int_eq(nft_set_vips(hosts[B].nft, &vip, 1), 0);
    steer(B, "B", "B", false);
    sandbox_switch(hosts[A].namespace);
    sandbox_await("! nft list ruleset | grep -A4 'set unsure' | grep -q elements");
    take_vip(B);
    for (int i = 0; i < 3; i++)
        ck_assert(works(&open));
}

START_TEST(two_holders_that_are_each_others_previous_pass_nothing_back)
{
    build_lan(_i);
    steer(A, "C", "C", false);
    struct connection open = open_from(CLIENT, 0);
    forget_recent(A, C);
    steer(B, "B", "B", false);
    take_vip(B);
    for (int node = A; node <= B; node++) {
        const struct nft_vip vip = {address_of(VIP),
                                    address_of_host(node),
                                    {{"eth0"}},
                                    .previous_holder = address_of_host(B - node),
                                    .previous_mac = {{2, 0, 0, 0, 0, 11 + B - node}}};
        ck_assert_int_eq(nft_set_vips(hosts[node].nft, &vip, 1), 0);
        ck_assert_int_eq(nft_wait(hosts[node].nft, TIMEOUT, NULL), 0);
    }
    sandbox_switch(hosts[B].namespace);
    sandbox_run(
        "nft 'table inet t { chain c { type filter hook prerouting priority -400;"
        " meta l4proto != tcp accept; ip ttl < 63 counter; ip6 hoplimit < 63 counter; }; }'");
    ck_assert(works(&open)); /* by the copy that every peer gets */
    ck_assert_str_eq(sandbox_run("nft list table inet t | grep 'packets [1-9]'; :"), "");
}

START_TEST(nft_reads_its_own_listing_back)
{
    build_lan(_i % 2);
    steer(A, "ABC", "AB", _i / 2);
    servers(CLIENT, 3);
    sandbox_switch(hosts[A].namespace);
    const char *listing =
        sandbox_run("nft list ruleset 2>&1 | grep -e 'invalid type' -e @th -e @ll; :");
    ck_assert_str_eq(listing, "");
    sandbox_run("nft list ruleset | unshare -n nft -f -");
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, connections_take_turns_and_stay_when_those_change, 0, 2);
    tcase_add_loop_test(tests, the_map_of_flows_takes_over_from_the_note_also_on_a_new_holder, 0,
                        2);
    tcase_add_loop_test(tests, a_reused_tuple_returns_to_a_taker_and_else_beats_note_and_map, 0, 2);
    tcase_add_loop_test(tests, a_member_with_a_new_id_gets_no_more_of_its_old_connections, 0, 2);
    tcase_add_loop_test(tests, affinity_keeps_a_client_until_its_member_takes_no_more, 0, 2);
    tcase_add_loop_test(tests, what_a_peer_sends_is_not_steered_even_between_two_holders, 0, 2);
    tcase_add_loop_test(tests, the_holder_serves_clients_with_the_ports_of_checks, 0, 2);
    tcase_add_loop_test(
        tests, a_search_finds_a_young_connection_and_the_old_holder_does_not_reset_it, 0, 2);
    tcase_add_loop_test(tests, two_holders_that_are_each_others_previous_pass_nothing_back, 0, 2);
    tcase_add_loop_test(tests, nft_reads_its_own_listing_back, 0, 4);
}
