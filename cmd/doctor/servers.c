/* The kubeconfig, and each API server as this host reaches it. */
#include "cmd/doctor/exam.h"

#include "base/http/client.h"
#include "kube/kubeconfig.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>

#define DAYS(n) MINUTES((n)*24 * 60)
#define PROBE_TIMEOUT SECONDS(4)

struct round {
    struct exam *exam;
    const char *kubeconfig;
    struct http_client *client;
    struct probe {
        struct round *round;
        struct endpoint address;
    } probes[MAX_BACKENDS];
    size_t count, pending, serving;
};

static void examine_expiry(struct exam *exam, const char *path, msec_t expires_at)
{
    msec_t left = expires_at - clock_wall();
    if (left < DAYS(28))
        exam_find(
            exam, left < DAYS(7) ? PROBLEM : WARNING, "kubeconfig",
            PHRASE("the client certificate in %s %s %s%s", path,
                   left < 0 ? "expired" : "expires in", DURATION_TEXT(MAX(left, -left)),
                   left < 0 ? " ago" : ""),
            "renew it: restart k0s or k3s, or run `kubeadm certs renew admin.conf`; cplb picks "
            "up the new file");
}

/* Returns its path if `config` was loaded. */
static const char *examine_kubeconfig(struct exam *exam, struct kubeconfig *config)
{
    const struct spec *spec = exam->spec;
    const char *path =
        spec->kubeconfig ? spec->kubeconfig : kubeconfig_find(spec->role == SPEC_AGENT);
    if (!path) {
        if (spec->backend_count == 0)
            exam_find(exam, WARNING, "kubeconfig",
                      "there is no kubeconfig and the spec lists no backends, so cplb cannot learn "
                      "of other API servers",
                      "set cplb.discovery.kubeconfig or cplb.backends");
        return NULL;
    }
    struct error error;
    int result = kubeconfig_load(config, path, &error);
    if (result == -EACCES && !exam_has_no_daemon(exam) && geteuid() != 0)
        exam_find(exam, SKIPPED, "kubeconfig", error.message, "run the doctor as root");
    else if (result < 0)
        exam_find(exam, PROBLEM, "kubeconfig", error.message,
                  "point cplb.discovery.kubeconfig at a kubeconfig that the daemon can read");
    else
        examine_expiry(exam, path, config->expires_at);
    return result < 0 ? NULL : path;
}

static void examine_certificate(const struct probe *probe, const struct http_result *result)
{
    struct exam *exam = probe->round->exam;
    for (size_t i = 0; i < exam->spec->instance_count; i++) {
        const struct instance_settings *instance = &exam->spec->instances[i];
        for (size_t j = 0; j < instance->virtual_ip_count; j++) {
            const struct ip *vip = &instance->virtual_ips[j].ip;
            if (!http_certificate_covers(result, vip))
                exam_find(exam, PROBLEM, "certificate",
                          PHRASE("the serving certificate of %s has no SAN for the VIP %s, so "
                                 "clients of the VIP refuse it",
                                 ENDPOINT_TEXT(&probe->address), IP_TEXT(vip)),
                          PHRASE("add %s to spec.api.sans (k0s), apiServer.certSANs (kubeadm) or "
                                 "--tls-san (k3s), and restart that server",
                                 IP_TEXT(vip)));
        }
    }
}

static void on_result(void *context, const struct http_result *result)
{
    struct probe *probe = context;
    struct round *round = probe->round;
    struct address_text address = endpoint_format(&probe->address);
    round->pending--;
    if (result->certificate)
        examine_certificate(probe, result);

    /* Every probe speaks TLS to see the certificate, but only https checks need a server to. */
    bool https = round->exam->spec->balance.health.type == HEALTH_HTTPS;
    bool refused_us =
        result->status == 401 || (https && round->kubeconfig && result->outcome == HTTP_TLS_FAILED);
    if (refused_us && round->kubeconfig)
        exam_find(
            round->exam, PROBLEM, "kubeconfig",
            PHRASE("%s does not work with %s: %s", round->kubeconfig, address.text, result->cause),
            "point cplb.discovery.kubeconfig at a current kubeconfig of this cluster");
    bool serves =
        https ? refused_us || result->status == 200 || result->status == 403 : result->connected;
    round->serving += serves;
    if (!serves)
        exam_find(round->exam, WARNING, "backend",
                  PHRASE("%s does not serve: %s", address.text, result->cause),
                  "check that API server, and any firewall on the way to it");
}

static bool resolve(struct exam *exam, const struct host_port *backend, struct endpoint *address)
{
    struct addrinfo *found;
    int result =
        getaddrinfo(backend->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (result != 0) {
        exam_find(exam, WARNING, "backend",
                  PHRASE("cannot resolve %s: %s", backend->host, gai_strerror(result)),
                  "mend DNS, or give the backend's address in cplb.backends");
        return false;
    }
    *address = endpoint_from_socket(found->ai_addr);
    address->port = backend->port;
    freeaddrinfo(found);
    return true;
}

static void start_probe(struct round *round, const struct host_port *backend,
                        const struct credentials *credentials)
{
    struct probe *probe = &round->probes[round->count++];
    probe->round = round;
    if (!resolve(round->exam, backend, &probe->address))
        return;
    const struct http_request request = {
        .address = probe->address,
        .path = round->exam->spec->balance.health.path,
        .tls = true,
        .credentials = credentials,
        .fresh = true,
        .timeout = PROBE_TIMEOUT,
        .context = probe,
        .on_done = on_result,
    };
    struct http_transfer *transfer;
    struct error error;
    if (http_get(&transfer, round->client, &request, &error) < 0)
        exam_find(round->exam, SKIPPED, "backend", error.message, "run the doctor again");
    else
        round->pending++;
}

static size_t list_backends(const struct exam *exam, struct host_port backends[MAX_BACKENDS])
{
    const struct spec *spec = exam->spec;
    const json_t *routes = json_object_get(exam->status, "backends");
    size_t count = 0;
    for (size_t i = 0; i < MIN(json_array_size(routes), MAX_BACKENDS); i++)
        count += host_port_parse(&backends[count],
                                 status_text(json_array_get(routes, i), "address"), 0, NULL) == 0;
    if (count > 0)
        return count;
    memcpy(backends, spec->backends, sizeof spec->backends);
    if (spec->backend_count > 0)
        return spec->backend_count;
    backends[0] = spec->role == SPEC_AGENT && spec->agent.server.host[0]
                      ? spec->agent.server
                      : (struct host_port){"127.0.0.1", spec->api_port};
    return 1;
}

static void probe_backends(struct round *round, uv_loop_t *loop,
                           const struct credentials *credentials)
{
    struct host_port backends[MAX_BACKENDS];
    size_t count = list_backends(round->exam, backends);
    for (size_t i = 0; i < count; i++)
        start_probe(round, &backends[i], credentials);
    while (round->pending > 0)
        uv_run(loop, UV_RUN_ONCE);
    /* Before the daemon's first start, the API servers are often not there yet either. */
    if (round->serving == 0 && round->exam->status)
        exam_find(round->exam, PROBLEM, "backend", "no API server serves this host",
                  "start one, or correct the routes that `cplb routes list` shows");
}

void examine_servers(struct exam *exam)
{
    struct kubeconfig config = {0};
    struct round round = {exam, examine_kubeconfig(exam, &config)};
    uv_loop_t loop;
    struct error error = {"cannot make an event loop"};
    if (exam->spec->role == SPEC_AGENT && exam->spec->agent.use_proxy) {
        exam_find(exam, SKIPPED, "backend", "the doctor does not dial through HTTPS_PROXY",
                  "`cplb status` shows how the agent reaches each server");
    } else if (uv_loop_init(&loop) < 0) {
        exam_find(exam, SKIPPED, "backend", error.message, "run the doctor again");
    } else {
        if (http_client_new(&round.client, &loop, &error) < 0)
            exam_find(exam, SKIPPED, "backend", error.message, "run the doctor again");
        else
            probe_backends(&round, &loop, round.kubeconfig ? &config.credentials : NULL);
        http_client_free(round.client);
        loop_finish(&loop);
    }
    kubeconfig_clear(&config);
}
