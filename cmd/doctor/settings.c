/* What the spec alone shows, and what the running daemon says of itself. */
#include "cmd/doctor/exam.h"

#include <inttypes.h>
#include <string.h>

static bool is_vip(const struct spec *spec, const char *text)
{
    struct ip ip;
    return text && ip_parse(&ip, text) == 0 && spec_has_vip(spec, &ip);
}

static bool discovery_finds_servers(const struct exam *exam)
{
    const json_t *routes = json_object_get(exam->status, "routes");
    return strcmp(status_text(routes, "source"), "discovery") == 0 &&
           json_array_size(json_object_get(exam->status, "backends")) > 1;
}

static bool has_own_finding(const char *warning)
{
    return strstr(warning, ": spec.api.") || strstr(warning, ": spec.storage.");
}

void examine_settings(struct exam *exam)
{
    const struct spec *spec = exam->spec;
    if (!spec->enabled)
        exam_find(exam, PROBLEM, "spec", "the spec is disabled, so no daemon will start with it",
                  "set cplb.enabled to true");
    if (is_vip(spec, spec->api_address))
        exam_find(exam, PROBLEM, "spec",
                  PHRASE("spec.api.address is the VIP %s, so every API server advertises the same "
                         "address and there is nothing to balance over",
                         spec->api_address),
                  "set it to this node's own address, and list the VIP in spec.api.sans");
    if (is_vip(spec, spec->etcd_peer_address))
        exam_find(exam, PROBLEM, "spec",
                  PHRASE("spec.storage.etcd.peerAddress is the VIP %s, so this etcd member is lost "
                         "whenever the VIP moves",
                         spec->etcd_peer_address),
                  "set it to this node's own address");
    if (spec->api_external_address && !spec->disable_load_balancer &&
        !exam->k0s_publishes_servers && !discovery_finds_servers(exam))
        exam_find(exam, PROBLEM, "spec",
                  PHRASE("spec.api.externalAddress makes k0s publish %s in place of the API "
                         "servers, so discovery cannot find them",
                         spec->api_external_address),
                  "start k0s with --disable-components=endpoint-reconciler");

    for (size_t i = 0; i < spec->warning_count; i++)
        if (!has_own_finding(spec->warnings[i]))
            exam_find(exam, WARNING, "spec", spec->warnings[i],
                      "edit that line, then: cplb reload");
}

static void examine_instance(struct exam *exam, const json_t *instance)
{
    int vrid = (int)json_integer_value(json_object_get(instance, "vrid"));
    if (strcmp(status_text(instance, "state"), "fault") == 0)
        exam_find(exam, PROBLEM, "daemon",
                  PHRASE("vrid %d is in fault: %s", vrid, status_text(instance, "cause")),
                  "mend that cause; the instance then returns by itself");

    size_t index;
    const json_t *peer;
    json_array_foreach (json_object_get(instance, "peers"), index, peer)
        if (json_is_false(json_object_get(peer, "channel")))
            exam_find(exam, WARNING, "peer",
                      PHRASE("%s does not answer on the peer port, so there is no fast takeover or "
                             "handover with it",
                             status_text(peer, "address")),
                      PHRASE("unless it is down or runs keepalived, open UDP port %u on the way to "
                             "it, and run the doctor there",
                             exam->spec->failover.peer_port));
}

static void examine_external(struct exam *exam, const json_t *external)
{
    const char *program = status_text(external, "type"), *path = status_text(external, "path");
    if (json_is_false(json_object_get(external, "listening")))
        exam_find(exam, PROBLEM, "external",
                  PHRASE("%s does not answer on port %d", program,
                         (int)json_integer_value(json_object_get(external, "port"))),
                  PHRASE("start or restart it with the configuration %s", path));
    if (strcmp(status_text(external, "state"), "failed") == 0)
        exam_find(
            exam, PROBLEM, "external",
            PHRASE("%s is not following the backends: %s", program, status_text(external, "cause")),
            "let the daemon write cplb.external.path and run cplb.external.reload");
}

static bool comes_from_spec(const struct spec *spec, const char *warning)
{
    for (size_t i = 0; i < spec->warning_count; i++)
        if (strstr(warning, strstr(spec->warnings[i], ": ")))
            return true;
    return false;
}

void examine_daemon(struct exam *exam)
{
    size_t index;
    const json_t *item;
    json_array_foreach (json_object_get(exam->status, "instances"), index, item)
        examine_instance(exam, item);
    examine_external(exam, json_object_get(exam->status, "external"));

    if (strcmp(status_text(exam->status, "specDigest"),
               PHRASE("%016" PRIx64, exam->spec->digest)) != 0)
        exam_find(exam, WARNING, "daemon",
                  "the daemon runs with other settings than these files have", "cplb reload");
    json_array_foreach (json_object_get(exam->status, "warnings"), index, item)
        if (json_is_string(item) && !comes_from_spec(exam->spec, json_string_value(item)))
            exam_find(exam, WARNING, "daemon", json_string_value(item),
                      "`cplb status` shows the transitions that led to it");
}
