/* The routes that a spec names: cplb.backends, or else a k0sctl file's controllers. */
#include "spec/reader.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

static int compare_backends(const void *left, const void *right)
{
    const struct host_port *a = left, *b = right;
    int order = strverscmp(a->host, b->host);
    return order ? order : a->port - b->port;
}

/* As far as the spec alone can tell. The daemon also knows this host's addresses, and DNS. */
static bool leads_back_here(const struct spec *spec, const struct endpoint *backend)
{
    if (spec->role == SPEC_AGENT) {
        const struct endpoint *listen = &spec->agent.listen;
        return endpoint_equal(backend, listen) ||
               (backend->port == listen->port && ip_is_any(&listen->ip) &&
                ip_is_loopback(&backend->ip));
    }
    bool vip = spec_has_vip(spec, &backend->ip);
    if (backend->port == spec_local_port(spec, spec->api_port))
        return vip || ip_is_loopback(&backend->ip);
    return vip && backend->port == spec->api_port;
}

static void add_backend(struct spec *spec, const struct field *field, struct host_port backend)
{
    struct endpoint literal = {.port = backend.port};
    if (ip_parse(&literal.ip, backend.host) == 0) {
        text_copy(backend.host, sizeof backend.host, IP_TEXT(&literal.ip));
        if (ip_is_any(&literal.ip) || ip_is_multicast(&literal.ip)) {
            field_reject(field, "a host; write the API server's own address");
            return;
        }
        if (leads_back_here(spec, &literal)) {
            field_warn(field,
                       "%s is dropped, since it is the VIP or the proxy itself and would "
                       "loop; list the API servers' own addresses",
                       ENDPOINT_TEXT(&literal));
            return;
        }
    }
    for (size_t i = 0; i < spec->backend_count; i++)
        if (compare_backends(&spec->backends[i], &backend) == 0)
            return;
    if (spec->backend_count == MAX_BACKENDS)
        field_error(field, "past the limit of %d backends", MAX_BACKENDS);
    else
        spec->backends[spec->backend_count++] = backend;
}

static void read_listed(struct spec *spec, const struct field *list)
{
    size_t count = field_list(list, MAX_BACKENDS);
    for (size_t i = 0; i < count; i++) {
        struct field field = field_item(list, i);
        if (!field_require(&field, "write HOST:PORT or drop the item") || !field_text(&field))
            continue;
        struct host_port backend;
        if (host_port_parse(&backend, field.node->text, spec->api_port, NULL) == 0)
            add_backend(spec, &field, backend);
        else
            field_reject(&field, "a backend; write HOST, HOST:PORT or \"[IPV6]:PORT\"");
    }
}

static bool is_controller(const struct field *host)
{
    bool leaving = false;
    tree_to_bool(&leaving, tree_get(host->node, "reset"));
    struct field field = field_get(host, "role");
    const char *role = field_text(&field);
    return role && !leaving &&
           (strcmp(role, "controller") == 0 || strcmp(role, "controller+worker") == 0 ||
            strcmp(role, "single") == 0);
}

static struct field address_of(const struct field *host)
{
    static const char *const logins[] = {"ssh", "openSSH"};
    struct field address = field_get(host, "privateAddress");
    for (size_t i = 0; i < ARRAY_SIZE(logins) && !field_text(&address); i++) {
        struct field login = field_get(host, logins[i]);
        address = field_get(&login, "address");
    }
    return address;
}

static void read_controllers(struct spec *spec, const struct field *hosts)
{
    for (size_t i = 0; i < tree_length(hosts->node); i++) {
        struct field host = field_item(hosts, i);
        if (!is_controller(&host))
            continue;
        struct field field = address_of(&host);
        const char *address = field_text(&field);
        struct ip ip;
        /* A loopback address is a tunnel from the machine that k0sctl runs on. */
        if (!address || strcasecmp(address, "localhost") == 0 ||
            (ip_parse(&ip, address) == 0 && ip_is_loopback(&ip)))
            continue;
        struct host_port backend;
        if (host_port_parse(&backend, address, spec->api_port, NULL) < 0) {
            field_warn(&field, "no address or DNS name, so no backend; set privateAddress");
            continue;
        }
        backend.port = spec->api_port;
        add_backend(spec, &field, backend);
    }
}

void read_backends(struct reader *reader)
{
    struct spec *spec = reader->spec;
    struct field list = field_get(&reader->own, "backends");
    read_listed(spec, &list);
    spec->backends_origin = BACKENDS_SPEC;
    if (spec->backend_count == 0) {
        read_controllers(spec, &reader->hosts);
        spec->backends_origin = spec->backend_count ? BACKENDS_K0SCTL : BACKENDS_NONE;
    }
    /* Routes are a set, and the order in which they were written must not change the digest. */
    qsort(spec->backends, spec->backend_count, sizeof spec->backends[0], compare_backends);
}
