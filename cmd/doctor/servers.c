/* The kubeconfig, and each API server as this host reaches it. */
#include "cmd/doctor/findings.h"

#include "backends/local_server.h"
#include "base/http/client.h"
#include "base/listening.h"
#include "kube/kubeconfig.h"
#include "kube/query.h"
#include "kube/readyz.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#define DAYS(n) MINUTES((n)*24 * 60)
#define PROBE_TIMEOUT SECONDS(4)

struct server_probes {
    struct doctor *doctor;
    const char *kubeconfig; /* the path, if `config` was loaded */
    struct kubeconfig config;
    struct http_client *client;
    struct server_probe {
        struct server_probes *all;
        struct endpoint address;
        struct readyz_reader readyz;
    } probes[MAX_BACKENDS];
    size_t pending, serving;
    struct endpoint ready; /* one that answered 200; port 0 if none did */
};

static void check_expiry(struct doctor *doctor, const char *path, msec_t expires_at)
{
    msec_t left = expires_at - clock_wall();
    if (left < DAYS(28))
        doctor_report_as(
            doctor, left < DAYS(7) ? PROBLEM : WARNING, "kubeconfig",
            TEXT("the client certificate in %s %s %s%s", path, left < 0 ? "expired" : "expires in",
                 DURATION_TEXT(MAX(left, -left)), left < 0 ? " ago" : ""),
            (struct fault){left < 0 ? FAULT_KUBECONFIG : FAULT_ADVICE,
                           .fix = "renew it: restart k0s, k3s or RKE2, or run `kubeadm certs "
                                  "renew admin.conf`; cplb picks up the new file"});
}

/* Returns its path if `config` was loaded. */
static const char *check_kubeconfig(struct doctor *doctor, struct kubeconfig *config)
{
    const struct spec *spec = doctor->spec;
    const char *path =
        spec->kubeconfig ? spec->kubeconfig : kubeconfig_find(spec->role == SPEC_AGENT);
    if (!path) {
        if (spec->backend_count == 0)
            doctor_report(
                doctor, WARNING, "kubeconfig",
                "there is no kubeconfig and the spec lists no backends, so cplb cannot learn "
                "of other API servers",
                "set cplb.discovery.kubeconfig or cplb.backends");
        return NULL;
    }
    struct error error;
    int result = kubeconfig_load(config, path, &error);
    if (result == -EACCES && !doctor_has_no_daemon(doctor) && geteuid() != 0)
        doctor_report(doctor, SKIPPED, "kubeconfig", error.message, "run the doctor as root");
    else if (result < 0)
        doctor_report_as(
            doctor, PROBLEM, "kubeconfig", error.message,
            (struct fault){
                FAULT_KUBECONFIG,
                .fix = "point cplb.discovery.kubeconfig at a kubeconfig that the daemon can read"});
    else
        check_expiry(doctor, path, config->expires_at);
    return result < 0 ? NULL : path;
}

static void check_certificate(const struct server_probe *probe, const struct http_result *result)
{
    struct doctor *doctor = probe->all->doctor;
    for (size_t i = 0; i < doctor->spec->instance_count; i++) {
        const struct instance_settings *instance = &doctor->spec->instances[i];
        for (size_t j = 0; j < instance->virtual_ip_count; j++) {
            const struct ip *vip = &instance->virtual_ips[j].ip;
            if (!http_certificate_covers(result, vip))
                doctor_report_as(
                    doctor, PROBLEM, "certificate",
                    TEXT("the serving certificate of %s has no SAN for the VIP %s, so "
                         "clients of the VIP refuse it",
                         ENDPOINT_TEXT(&probe->address), IP_TEXT(vip)),
                    (struct fault){
                        FAULT_CERTIFICATE, probe->address.ip,
                        TEXT("add %s to spec.api.sans (k0s), apiServer.certSANs (kubeadm) or "
                             "tls-san (k3s, RKE2), and restart that server",
                             IP_TEXT(vip))});
        }
    }
}

static void report_not_serving(const struct server_probe *probe, const struct http_result *result)
{
    struct doctor *doctor = probe->all->doctor;
    const json_t *peer = doctor_find_peer(doctor, &probe->address.ip);
    const char *fix = "check that API server, and any firewall on the way to it";
    if (result->status != 0)
        fix = "read that API server's log";
    else if (strcmp(json_text_at(peer, "state"), "stopped") == 0)
        fix = "that controller was stopped; start it, or if it is gone for good, take it out of "
              "cplb.backends";
    doctor_report_as(doctor, WARNING, "backend",
                     TEXT("%s does not serve: %s%s", ENDPOINT_TEXT(&probe->address), result->cause,
                          readyz_describe(&probe->readyz).text),
                     (struct fault){FAULT_BACKEND, probe->address.ip, fix});
}

static bool on_body(void *context, UNUSED int status, const char *data, size_t size)
{
    readyz_read(&((struct server_probe *)context)->readyz, data, size);
    return true;
}

static void on_result(void *context, const struct http_result *result)
{
    struct server_probe *probe = context;
    struct server_probes *all = probe->all;
    struct address_text address = endpoint_format(&probe->address);
    all->pending--;
    if (result->certificate)
        check_certificate(probe, result);

    /* Every probe speaks TLS to see the certificate, but only https checks need a server to. */
    bool https = all->doctor->spec->balance.health.type == HEALTH_HTTPS;
    bool refused_us =
        result->status == 401 || (https && all->kubeconfig && result->outcome == HTTP_TLS_FAILED);
    if (refused_us && all->kubeconfig)
        doctor_report_as(
            all->doctor, PROBLEM, "kubeconfig",
            TEXT("%s does not work with %s: %s", all->kubeconfig, address.text, result->cause),
            (struct fault){
                FAULT_KUBECONFIG,
                .fix = "point cplb.discovery.kubeconfig at a current kubeconfig of this cluster"});
    bool serves =
        https ? refused_us || result->status == 200 || result->status == 403 : result->connected;
    all->serving += serves;
    if (result->status == 200)
        all->ready = probe->address;
    if (!serves)
        report_not_serving(probe, result);
}

static void start_probe(struct server_probes *all, struct server_probe *probe,
                        const struct host_port *backend)
{
    struct addrinfo *found;
    int result =
        getaddrinfo(backend->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (result != 0) {
        doctor_report(all->doctor, WARNING, "backend",
                      TEXT("cannot resolve %s: %s", backend->host, gai_strerror(result)),
                      "mend DNS, or give the backend's address in cplb.backends");
        return;
    }
    *probe = (struct server_probe){all, {endpoint_from_socket(found->ai_addr).ip, backend->port}};
    freeaddrinfo(found);

    const struct http_request request = {
        .address = probe->address,
        .path = all->doctor->spec->balance.health.path,
        .tls = true,
        .credentials = all->kubeconfig ? &all->config.credentials : NULL,
        .fresh = true,
        .timeout = PROBE_TIMEOUT,
        .context = probe,
        .on_body = on_body,
        .on_done = on_result,
    };
    struct http_transfer *transfer;
    struct error error;
    if (http_get(&transfer, all->client, &request, &error) < 0)
        doctor_report(all->doctor, SKIPPED, "backend", error.message, "run the doctor again");
    else
        all->pending++;
}

static size_t list_backends(const struct doctor *doctor, struct host_port backends[MAX_BACKENDS])
{
    const struct spec *spec = doctor->spec;
    const json_t *routes = json_object_get(doctor->status, "backends");
    size_t count = 0;
    for (size_t i = 0; i < MIN(json_array_size(routes), MAX_BACKENDS); i++)
        count += host_port_parse(&backends[count],
                                 json_text_at(json_array_get(routes, i), "address"), 0, NULL) == 0;
    if (count > 0)
        return count;
    memcpy(backends, spec->backends, sizeof spec->backends);
    if (spec->backend_count > 0)
        return spec->backend_count;
    backends[0] = spec->role == SPEC_AGENT && spec->agent.server.host[0]
                      ? spec->agent.server
                      : local_server_as_backend(spec);
    return 1;
}

static void on_listed(struct query *query, int result)
{
    struct server_probes *all = query->context;
    all->pending--;
    if (result >= 0 && query->list.servers.count == 0)
        doctor_report(all->doctor, WARNING, "discovery",
                      "the cluster lists no API server, so discovery will find none",
                      query_advice(query).text);
}

/* A running daemon warns of this itself. */
static void check_listing(struct server_probes *all, uv_loop_t *loop)
{
    if (all->doctor->status || !all->kubeconfig || all->ready.port == 0)
        return;
    const struct api_access access = {loop, all->client, &all->config.credentials};
    struct query *query = calloc(1, sizeof(*query));
    if (!query)
        return;
    *query =
        (struct query){.access = &access, .server = all->ready, .context = all, .ended = on_listed};
    list_init(&query->link);
    all->pending = query_list(query) >= 0;
    while (all->pending > 0)
        uv_run(loop, UV_RUN_ONCE);
    query_free(query);
}

static int probe_backends(struct server_probes *all, struct error *error)
{
    uv_loop_t loop;
    if (uv_loop_init(&loop) < 0)
        return error_set(error, -EIO, "cannot make an event loop");
    int result = http_client_new(&all->client, &loop, error);

    struct host_port backends[MAX_BACKENDS];
    size_t count = result < 0 ? 0 : list_backends(all->doctor, backends);
    for (size_t i = 0; i < count; i++)
        start_probe(all, &all->probes[i], &backends[i]);
    while (all->pending > 0)
        uv_run(&loop, UV_RUN_ONCE);
    check_listing(all, &loop);
    http_client_free(all->client);
    loop_finish(&loop);
    return result;
}

void doctor_check_servers(struct doctor *doctor)
{
    struct server_probes all = {doctor};
    struct error error;
    all.kubeconfig = check_kubeconfig(doctor, &all.config);
    if (doctor->spec->role == SPEC_AGENT && doctor->spec->agent.use_proxy)
        doctor_report(doctor, SKIPPED, "backend", "the doctor does not dial through HTTPS_PROXY",
                      "`cplb status` shows how the agent reaches each server");
    else if (probe_backends(&all, &error) < 0)
        doctor_report(doctor, SKIPPED, "backend", error.message, "run the doctor again");
    /* Before the daemon's first start, the API servers are often not there yet either. */
    else if (all.serving == 0 && doctor->status)
        doctor_report_as(
            doctor, PROBLEM, "backend", "no API server serves this host",
            (struct fault){FAULT_NO_BACKEND,
                           .fix =
                               "start one, or correct the routes that `cplb routes list` shows"});
    kubeconfig_clear(&all.config);
}

/* Without a balancer, nothing takes a client to a server that is bound to another address. */
void doctor_check_direct_path(struct doctor *doctor, const struct instance_link *link)
{
    const struct spec *spec = doctor->spec;
    struct listening listening;
    if (!spec->disable_load_balancer)
        return;
    listening_find(&listening, spec->api_port);
    for (size_t i = 0; listening.count > 0 && i < link->instance->virtual_ip_count; i++) {
        const struct ip *vip = &link->instance->virtual_ips[i].ip;
        const struct endpoint arrival = {link->address, spec->api_port};
        if (listening_covers(&listening, &arrival.ip) ||
            (spec->vip_port == spec->api_port && listening_covers(&listening, vip)))
            continue;
        doctor_report(
            doctor, PROBLEM, "backend",
            TEXT("clients of the VIP %s arrive at %s, but the API server listens on %s",
                 IP_TEXT(vip), ENDPOINT_TEXT(&arrival), IP_TEXT(&listening.sockets[0].address)),
            "remove its --bind-address (k0s: onlyBindToAddress), or remove disableLoadBalancer");
    }
}
