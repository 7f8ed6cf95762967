/* No two of the TCP ports that a spec gives a meaning on this host may be the same. */
#include "spec/reader.h"

#include <stdio.h>

struct use {
    long port;
    char name[96];
    struct field field; /* what to change */
};

struct uses {
    struct use items[3 + 2 * MAX_EXTRA_PORTS];
    size_t count;
};

static long extra_local_port(const struct spec *spec, size_t index)
{
    return spec->external.port + EXTRA_PORT_OFFSET + (long)index;
}

uint16_t spec_local_port(const struct spec *spec, uint16_t vip_port)
{
    if (spec->external.type == EXTERNAL_NONE)
        return spec->proxy_port;
    for (size_t i = 0; i < spec->balance.extra_port_count; i++)
        if (spec->balance.extra_ports[i] == vip_port)
            return extra_local_port(spec, i);
    return spec->external.port;
}

static void claim(struct uses *uses, long port, const char *name, const struct field *field)
{
    if (port == 0)
        return;
    if (port > UINT16_MAX)
        field_error(field, "%s would be %ld; choose a lower cplb.external.port", name, port);
    for (size_t i = 0; i < uses->count; i++) {
        const struct use *other = &uses->items[i];
        /* Blame what was written, not a default. */
        if (other->port == port)
            field_error(field->node ? field : &other->field,
                        "%ld is both %s and %s; change one of them", port, other->name, name);
    }
    struct use *use = &uses->items[uses->count++];
    *use = (struct use){.port = port, .field = *field};
    snprintf(use->name, sizeof use->name, "%s", name);
}

static void claim_balancer_ports(struct uses *uses, const struct reader *reader)
{
    const struct spec *spec = reader->spec;
    bool external = spec->external.type != EXTERNAL_NONE;
    struct field mapping = field_get(&reader->own, "external"), field = field_get(&mapping, "port");
    if (external && field.node) {
        claim(uses, spec->external.port, "the external balancer's port (cplb.external.port)",
              &field);
    } else {
        field = field_get(&reader->keepalived, "userSpaceProxyBindPort");
        claim(uses, spec->proxy_port, "the proxy's port (userSpaceProxyBindPort)", &field);
    }

    struct field list = field_get(&reader->own, "extraPorts");
    for (size_t i = 0; i < spec->balance.extra_port_count; i++) {
        field = field_item(&list, i);
        claim(uses, spec->balance.extra_ports[i], "an extra port (cplb.extraPorts)", &field);
        if (external)
            claim(uses, extra_local_port(spec, i), "the external balancer's port for an extra port",
                  &field);
    }
}

void check_ports(struct reader *reader)
{
    const struct spec *spec = reader->spec;
    struct uses uses = {0};
    bool agent = spec->role == SPEC_AGENT;
    struct field mapping =
        agent ? field_get(&reader->own, "agent") : field_get(&reader->cluster, "api");
    struct field field = field_get(&mapping, agent ? "listen" : "port");
    if (agent)
        claim(&uses, spec->agent.listen.port, "the agent's port (cplb.agent.listen)", &field);
    else
        claim(&uses, spec->api_port, "the API port (spec.api.port)", &field);
    if (!agent && !spec->disable_load_balancer)
        claim_balancer_ports(&uses, reader);

    mapping = field_get(&reader->own, "http");
    field = field_get(&mapping, "listen");
    claim(&uses, spec->http_listen.port, "the HTTP endpoint's port (cplb.http.listen)", &field);
}
