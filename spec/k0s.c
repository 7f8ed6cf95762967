/* k0s's settings other than the VRRP instances. Defaults and limits are those of its cplb.go. */
#include "spec/reader.h"

enum { DEFAULT_PERSISTENCE_SECONDS = 360, MAX_PERSISTENCE_SECONDS = 2678400 };

void read_k0s(struct reader *reader)
{
    struct spec *spec = reader->spec;
    struct field api = field_get(&reader->cluster, "api");
    struct field field = field_get(&api, "port");
    spec->api_port = field_port_or(&field, DEFAULT_API_PORT);
    if (spec->role == SPEC_AGENT)
        return;

    field_mapping(&reader->balancing, NAMES("enabled", "type", "keepalived"));
    field = field_get(&reader->balancing, "enabled");
    field_bool(&field, &spec->k0s_balancer_enabled);
    spec->enabled = spec->k0s_balancer_enabled;
    field = field_get(&reader->balancing, "type");
    field_choice(&field, NAMES("Keepalived"), 0);

    const struct field *keepalived = &reader->keepalived;
    field_mapping(keepalived,
                  NAMES("vrrpInstances", "virtualServers", "userSpaceProxyBindPort",
                        "disableLoadBalancer", "configTemplateVRRP", "configTemplateVS"));
    field = field_get(keepalived, "userSpaceProxyBindPort");
    spec->proxy_port = field_port_or(&field, DEFAULT_PROXY_PORT);
    field = field_get(keepalived, "disableLoadBalancer");
    field_bool(&field, &spec->disable_load_balancer);

    static const char *const templates[] = {"configTemplateVRRP", "configTemplateVS"};
    for (size_t i = 0; i < ARRAY_SIZE(templates); i++) {
        field = field_get(keepalived, templates[i]);
        if (field_text(&field))
            field_warn(&field, "not applied, since cplb runs no keepalived; carry what the "
                               "template changes over to the cplb: block");
    }
}

struct scheduling {
    enum algorithm algorithm;
    msec_t affinity_ttl;
};

static enum algorithm read_scheduler(const struct field *server)
{
    enum { RR, WRR, DH, SH, LC, WLC };
    struct field field = field_get(server, "lbAlgo");
    int scheduler =
        field_choice(&field, NAMES("rr", "wrr", "dh", "sh", "lc", "wlc", "lblc", "sed", "nq"), RR);
    enum algorithm algorithm = scheduler < LC ? ALGORITHM_ROUND_ROBIN : ALGORITHM_LEAST_CONNECTIONS;
    /* k0s gives all servers one weight, so the weighted schedulers map exactly. */
    if (scheduler == DH || scheduler == SH || scheduler > WLC)
        field_warn(&field, "%s is an IPVS scheduler; the proxy uses %s with client-IP affinity",
                   field.node->text, algorithm_names[algorithm]);
    return algorithm;
}

static struct scheduling read_virtual_server(const struct spec *spec, const struct field *server)
{
    field_mapping(server,
                  NAMES("ipAddress", "delayLoop", "lbAlgo", "lbKind", "persistenceTimeoutSeconds"));
    struct ip ip;
    struct field field = field_get(server, "ipAddress");
    if (field_require(&field, "give the VIP, without its prefix") && field_ip(&field, &ip) &&
        !spec_has_vip(spec, &ip))
        field_warn(&field, "%s is not served, since it is in no instance's virtualIPs",
                   IP_TEXT(&ip));

    field = field_get(server, "lbKind");
    if (field_choice(&field, NAMES("NAT", "DR", "TUN"), -1) >= 0)
        field_warn(&field, "has no meaning here, since a proxy serves the VIP in place of IPVS");
    field = field_get(server, "delayLoop");
    if (field_text(&field))
        field_warn(&field, "has no meaning here; cplb.health.interval paces the checks");

    field = field_get(server, "persistenceTimeoutSeconds");
    long seconds = field_number_or(&field, DEFAULT_PERSISTENCE_SECONDS, 1, MAX_PERSISTENCE_SECONDS);
    return (struct scheduling){read_scheduler(server), SECONDS(seconds)};
}

void read_virtual_servers(struct reader *reader)
{
    struct balance_settings *balance = &reader->spec->balance;
    struct field servers = field_get(&reader->keepalived, "virtualServers");
    size_t count = field_list(&servers, MAX_INSTANCES);
    for (size_t i = 0; i < count; i++) {
        struct field server = field_item(&servers, i);
        struct scheduling wanted = read_virtual_server(reader->spec, &server);
        if (i == 0) {
            balance->algorithm = wanted.algorithm;
            balance->affinity_ttl = wanted.affinity_ttl;
        } else if (wanted.algorithm != balance->algorithm ||
                   wanted.affinity_ttl != balance->affinity_ttl) {
            field_warn(&server, "one proxy serves all VIPs, so the first server's lbAlgo and "
                                "persistenceTimeoutSeconds apply here too");
        }
    }
}

/* These differ from node to node, so a template or an unset variable in them is none of ours. */
static char *copy_address(const struct field *field)
{
    struct host_port parsed;
    const char *text = tree_text(field->node);
    return text && host_port_parse(&parsed, text, 1, NULL) == 0 ? field_copy(field) : NULL;
}

static char *read_node_address(const struct spec *spec, const struct field *field, const char *harm)
{
    char *address = copy_address(field);
    struct ip ip;
    if (address && ip_parse(&ip, address) == 0 && spec_has_vip(spec, &ip))
        field_warn(field, "%s is the VIP, so %s; set it to this node's own address", address, harm);
    return address;
}

void read_node_addresses(struct reader *reader)
{
    struct spec *spec = reader->spec;
    struct field api = field_get(&reader->cluster, "api");
    struct field field = field_get(&api, "address");
    spec->api_address = read_node_address(
        spec, &field, "every API server advertises it and none can be told apart");

    field = field_get(&api, "externalAddress");
    spec->api_external_address = copy_address(&field);
    const char *external = tree_text(field.node);
    if (external && *external)
        field_warn(&field, "k0s publishes this address in place of the API servers', so discovery "
                           "cannot find them; start k0s with "
                           "--disable-components=endpoint-reconciler");

    struct field storage = field_get(&reader->cluster, "storage");
    struct field etcd = field_get(&storage, "etcd");
    field = field_get(&etcd, "peerAddress");
    spec->etcd_peer_address =
        read_node_address(spec, &field, "this etcd member is lost whenever the VIP moves");
}
