#include "cmd/doctor/findings.h"

#include <stdlib.h>
#include <string.h>

struct finding *doctor_report_as(struct doctor *doctor, enum severity severity, const char *check,
                                 const char *cause, struct fault fault)
{
    static const char *const names[] = {"problem", "warning", "skipped"};
    json_auto_t *json = json_pack("{ss ss so so}", "severity", names[severity], "check", check,
                                  "cause", text_to_json(cause), "fix", text_to_json(fault.fix));
    /* Instances on one interface share most of their findings. */
    for (size_t i = 0; i < doctor->finding_count; i++)
        if (json_equal(doctor->findings[i].json, json))
            return NULL;

    struct finding *all =
        json ? reallocarray(doctor->findings, doctor->finding_count + 1, sizeof(*all)) : NULL;
    doctor->out_of_memory |= !all;
    if (!all)
        return NULL;
    doctor->findings = all;
    all[doctor->finding_count] =
        (struct finding){severity, fault.kind, fault.node, .json = json_incref(json)};
    return &all[doctor->finding_count++];
}

void doctor_report(struct doctor *doctor, enum severity severity, const char *check,
                   const char *cause, const char *fix)
{
    doctor_report_as(doctor, severity, check, cause, (struct fault){FAULT_OTHER, .fix = fix});
}

void doctor_clear_findings(struct doctor *doctor)
{
    for (size_t i = 0; i < doctor->finding_count; i++)
        json_decref(doctor->findings[i].json);
    free(doctor->findings);
}

static bool has_address(const json_t *peer, const char *address)
{
    const json_t *addresses = json_object_get(peer, "hostAddresses");
    for (size_t i = 0; i < json_array_size(addresses); i++)
        if (strcmp(json_text(json_array_get(addresses, i)), address) == 0)
            return true;
    return strcmp(json_text_at(peer, "address"), address) == 0;
}

const json_t *doctor_find_peer(const struct doctor *doctor, const struct ip *ip)
{
    const struct address_text address = ip_format(ip);
    size_t i, j;
    const json_t *instance, *peer;
    json_array_foreach (json_object_get(doctor->status, "instances"), i, instance)
        json_array_foreach (json_object_get(instance, "peers"), j, peer)
            if (has_address(peer, address.text))
                return peer;
    return NULL;
}

bool doctor_has_no_daemon(const struct doctor *doctor)
{
    return !doctor->status && !doctor->daemon_unknown;
}

bool doctor_is_own_address(const struct doctor *doctor, const struct ip *ip)
{
    for_each_address (address, doctor->network)
        if (ip_equal(&address->prefix.ip, ip))
            return true;
    return false;
}
