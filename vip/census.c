#include "vip/census.h"

#include "base/conntrack.h"
#include "base/text.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct census *census_new(const struct nft_settings *redirect, bool direct, size_t vip_room)
{
    struct census *census = calloc(1, sizeof(*census));
    if (!census || !(census->vips = calloc(vip_room + 1, sizeof(*census->vips)))) {
        free(census);
        return NULL;
    }
    census->redirect = *redirect;
    census->direct = direct;
    return census;
}

void census_free(struct census *census)
{
    if (census)
        free(census->vips);
    free(census);
}

static const struct prefix *find_vip(const struct census *census, const struct ip *ip)
{
    for (size_t i = 0; i < census->vip_count; i++)
        if (ip_equal(&census->vips[i].ip, ip))
            return &census->vips[i];
    return NULL;
}

static void note_client(struct census *census, const struct ip *address,
                        const struct endpoint *local)
{
    struct census_client *client = census->clients, *end = client + census->client_count;
    while (client < end &&
           !(ip_equal(&client->address, address) && ip_equal(&client->local.ip, &local->ip)))
        client++;
    if (client == census->clients + CENSUS_MAX_CLIENTS)
        return;
    if (client == end)
        census->clients[census->client_count++] = (struct census_client){*address, *local};
    client->connections++;
}

/* Where conntrack cannot be asked, an optional redirect translates nothing. */
static bool came_by_vip(const struct census *census, const struct flow *socket)
{
    struct conntrack_entry entry;
    int result = conntrack_find(&entry, socket);
    if (result < 0)
        return result != -ENOENT && !census->redirect.optional;
    return find_vip(census, &entry.original.service.ip);
}

static void note_socket(struct census *census, const struct endpoint *local,
                        const struct endpoint *remote)
{
    bool balanced = false, ipv4 = local->ip.family == AF_INET;
    for (size_t i = 0; i < census->redirect.port_count; i++)
        balanced |= census->redirect.ports[i].local == local->port;

    if (find_vip(census, &remote->ip)) {
        census->looped += balanced && ipv4 && !census->counted;
    } else if (ip_equal(&local->ip, &remote->ip) || ip_is_loopback(&remote->ip)) {
        return;
    } else if (find_vip(census, &local->ip) && (ipv4 || !balanced || census->direct)) {
        /* Only IPv6 goes on sending from an address that the host has lost. */
        census->bound++;
        census->bound_example = (struct flow){*remote, *local};
    } else if (balanced &&
               (!census->direct || came_by_vip(census, &(struct flow){*remote, *local}))) {
        census->balanced++;
        if (!census->counted)
            note_client(census, &remote->ip, local);
    }
}

/* " 0B0200C0:192C": words of 32 bits as the CPU reads them, and a port. Advances `*text`. */
static struct endpoint read_endpoint(char **text, int family)
{
    union socket_address address = {.any.sa_family = family};
    uint32_t *words =
        family == AF_INET ? &address.v4.sin_addr.s_addr : address.v6.sin6_addr.s6_addr32;
    *text += strspn(*text, " ");
    for (int i = 0; i < (family == AF_INET ? 1 : 4); i++) {
        char word[9] = "";
        size_t length = strnlen(*text, 8);
        memcpy(word, *text, length);
        words[i] = strtoul(word, NULL, 16);
        *text += length;
    }
    struct endpoint endpoint = endpoint_from_socket(&address.any);
    endpoint.port = strtoul(*text + (**text == ':'), text, 16);
    return endpoint;
}

/* sock_diag would be faster, but it is a module that a host may lack. */
static int count_sockets(struct census *census, int family, struct error *error)
{
    const char *path = family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6";
    FILE *table = fopen(path, "re");
    if (!table && errno == ENOENT && family == AF_INET6)
        return 0;
    if (!table)
        return error_system(error, -errno, "the connections cannot be counted in %s", path);

    char line[512];
    while (fgets(line, sizeof(line), table)) {
        char *text = strchr(line, ':'); /* the headings have none */
        if (!text++)
            continue;
        const struct endpoint local = read_endpoint(&text, family);
        const struct endpoint remote = read_endpoint(&text, family);
        if (strtoul(text, NULL, 16) == TCP_ESTABLISHED)
            note_socket(census, &local, &remote);
    }
    fclose(table);
    return 0;
}

/* Linux deletes an IPv4 route with the address that it names as its source, and for good. */
static int note_route(struct nl_sock *socket, const struct census *census,
                      struct census_client *client, struct error *error)
{
    client->routed = route_get_tcp(socket, &client->address, &client->local, &client->route) == 0;
    const struct prefix *vip = find_vip(census, &client->route.source);
    /* The route to the VIP's own subnet is one that a backup has in another form. */
    if (!vip || vip->ip.family != AF_INET || prefix_contains(vip, &client->address))
        return 0;
    return error_set(error, -ENETUNREACH,
                     "this node's route to the client %s has the VIP as its source, and would "
                     "leave with it",
                     IP_TEXT(&client->address));
}

static int compare_route(struct nl_sock *socket, const struct census_client *client,
                         struct error *error)
{
    struct route route;
    if (!client->routed ||
        (route_get_tcp(socket, &client->address, &client->local, &route) == 0 &&
         route.ifindex == client->route.ifindex && route.via_gateway == client->route.via_gateway))
        return 0;
    return error_set(error, -ENETUNREACH,
                     "without the VIP, this node lost its route to the client %s",
                     IP_TEXT(&client->address));
}

static int check_routes(struct census *census, struct error *error)
{
    struct nl_sock *socket;
    int result = request_socket_open(&socket);
    if (result < 0)
        return error_system(error, result, "the routes to the clients cannot be read");
    for (size_t i = 0; i < census->client_count && result == 0; i++)
        result = census->counted ? compare_route(socket, &census->clients[i], error)
                                 : note_route(socket, census, &census->clients[i], error);
    nl_socket_free(socket);
    return result;
}

int census_take(struct census *census, struct error *error)
{
    census->balanced = census->bound = 0;
    int result = count_sockets(census, AF_INET, error);
    if (result == 0)
        result = count_sockets(census, AF_INET6, error);
    if (result == 0)
        result = check_routes(census, error);
    census->counted = true;
    return result;
}
