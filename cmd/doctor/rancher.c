/* What a server of k3s or RKE2 is set to do that defeats cplb. The rules follow k3s's server.go. */
#include "cmd/doctor/findings.h"

#include "cmd/distribution.h"
#include "cmd/rancher_config.h"

#include <string.h>

struct rancher_server {
    struct doctor *doctor;
    enum distribution_id distribution;
    const char *name;
    struct rancher_config config;
};

static const char *value_of(const struct rancher_server *server, enum rancher_key key)
{
    return server->config.values[key].text;
}

static void check_address(const struct rancher_server *server, enum rancher_key key,
                          const char *harm)
{
    struct long_text list = server->config.values[key];
    struct ip ip;
    for (char *rest = list.text, *item; (item = strsep(&rest, ", "));)
        if (ip_parse(&ip, item) == 0 && spec_has_vip(server->doctor->spec, &ip))
            doctor_report(server->doctor, PROBLEM, "installer",
                          TEXT("%s's %s has the VIP %s, so %s", server->name,
                               rancher_key_names[key], IP_TEXT(&ip), harm),
                          "give this node's own address there, and list the VIP in tls-san");
}

static void check_addresses(const struct rancher_server *server)
{
    static const char advertised[] = "discovery and the agents cannot find this API server";
    check_address(server, RANCHER_NODE_IP, "the node and its etcd are lost when the VIP moves");
    check_address(server, RANCHER_ADVERTISE_ADDRESS, advertised);
    if (!value_of(server, RANCHER_ADVERTISE_ADDRESS)[0])
        check_address(server, RANCHER_NODE_EXTERNAL_IP, advertised);
}

static bool is_on_flannels_link(const struct rancher_server *server,
                                const struct instance_settings *instance)
{
    struct error reason;
    if (server->distribution != K3S || !server->doctor->network)
        return false;
    const struct link *link =
        netlink_choose_link(server->doctor->netlink, instance, &(struct link){0}, &reason);
    return link && strcmp(link->name, value_of(server, RANCHER_FLANNEL_IFACE)) == 0;
}

/* Without node-ip they take the first address of each family, or flannel-iface's only one. */
static void check_guessed_address(const struct rancher_server *server)
{
    static const char fix[] = "set node-ip to this node's own addresses, unless a flag does";
    const struct spec *spec = server->doctor->spec;
    for (size_t i = 0; i < spec->instance_count; i++) {
        const struct ip *vip = &spec->instances[i].virtual_ips[0].ip;
        if (vip->family == AF_INET6 && !ip_is_link_local(vip))
            doctor_report(server->doctor, WARNING, "installer",
                          TEXT("without node-ip, %s takes the VIP %s for the node's IPv6 address "
                               "if it starts while the VIP is here",
                               server->name, IP_TEXT(vip)),
                          fix);
        else if (vip->family == AF_INET && is_on_flannels_link(server, &spec->instances[i]))
            doctor_report(server->doctor, WARNING, "installer",
                          TEXT("with flannel-iface and without node-ip, k3s refuses to start while "
                               "the VIP %s is here",
                               IP_TEXT(vip)),
                          fix);
    }
}

static void check_ports(const struct rancher_server *server)
{
    const struct spec *spec = server->doctor->spec;
    long port = rancher_config_port(&server->config, RANCHER_HTTPS_LISTEN_PORT, spec->api_port);
    if (server->distribution == K3S && port != spec->api_port)
        doctor_report(server->doctor, PROBLEM, "installer",
                      TEXT("k3s's https-listen-port is %ld, but cplb expects the API on port %u",
                           port, spec->api_port),
                      TEXT("set spec.api.port to %ld", port));
    if (server->distribution == RKE2 && spec_uses_backends(spec) &&
        !settings_have_extra_port(&spec->balance, RKE2_SUPERVISOR_PORT))
        doctor_report(server->doctor, WARNING, "installer",
                      TEXT("nodes join RKE2 through port %d, which on the VIP leads to the holder "
                           "alone, even while its RKE2 is down",
                           RKE2_SUPERVISOR_PORT),
                      TEXT("list %d in cplb.extraPorts", RKE2_SUPERVISOR_PORT));
}

void doctor_check_rancher(struct doctor *doctor)
{
    if (doctor->spec->role != SPEC_CONTROLLER)
        return;
    for (enum distribution_id each = K3S; each <= RKE2; each++) {
        if (!distribution_is_in_use(each, doctor->spec, doctor->running))
            continue;
        struct rancher_server server = {doctor, each, distribution_names[each]};
        struct error error;
        if (rancher_config_load(&server.config, server.name, &error) < 0) {
            doctor_report(doctor, SKIPPED, "installer", error.message,
                          "run the doctor as root, or mend that file");
            continue;
        }
        check_addresses(&server);
        if (!value_of(&server, RANCHER_NODE_IP)[0])
            check_guessed_address(&server);
        check_ports(&server);
    }
}
