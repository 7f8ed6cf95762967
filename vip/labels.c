#include "vip/labels.h"

#include "base/json.h"

#include <errno.h>
#include <stdlib.h>

/* Unset if the record has none. */
static struct ip address_of(const json_t *record)
{
    struct ip address;
    return ip_parse(&address, json_text_at(record, "address")) < 0 ? (struct ip){0} : address;
}

static bool is_recorded(const json_t *records, const struct ip *address)
{
    const struct address_text wanted = ip_format(address);
    for (size_t i = 0; i < json_array_size(records); i++)
        if (strcmp(json_text_at(json_array_get(records, i), "address"), wanted.text) == 0)
            return true;
    return false;
}

/* NULL if it has none. */
static const uint32_t *label_of(const struct ip *address, const struct address_label *labels,
                                size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ip_equal(&labels[i].ip, address))
            return &labels[i].label;
    return NULL;
}

static int place(json_t *records, struct netlink *netlink, const struct ip *address,
                 const uint32_t *found, uint32_t wanted)
{
    /* Our own value is taken for a leftover, of a dead daemon or of k0s. */
    bool right = found && *found == wanted;
    if (!is_recorded(records, address)) {
        json_t *record = json_pack("{s:s, s:b, s:I}", "address", IP_TEXT(address), "displaced",
                                   found && !right, "former", (json_int_t)(found ? *found : 0));
        if (json_array_append_new(records, record) < 0)
            return -ENOMEM;
    }
    return right ? 0 : netlink_set_label(netlink, address, &wanted);
}

int labels_reconcile(json_t *records, struct netlink *netlink, const struct instances *instances)
{
    struct address_label *labels;
    size_t count;
    int listed = netlink_list_labels(netlink, &labels, &count), failure = 0;
    for (size_t i = 0; i < instances->count; i++) {
        const struct instance_settings *instance = &instances->items[i];
        for (size_t j = 0; j < instance->virtual_ip_count; j++) {
            const struct ip *vip = &instance->virtual_ips[j].ip;
            if (vip->family != AF_INET6)
                continue;
            const uint32_t *found = label_of(vip, labels, count);
            int result =
                listed < 0 ? listed : place(records, netlink, vip, found, instance->address_label);
            failure = MIN(failure, result);
        }
    }
    free(labels);

    for (size_t i = json_array_size(records); i > 0; i--) {
        const json_t *record = json_array_get(records, i - 1);
        const struct ip address = address_of(record);
        if (!ip_is_set(&address) || instances_have_vip(instances, &address))
            continue;
        uint32_t former = json_number_at(record, "former");
        int result = netlink_set_label(netlink, &address,
                                       json_flag_at(record, "displaced") ? &former : NULL);
        if (result >= 0)
            json_array_remove(records, i - 1);
        failure = MIN(failure, result);
    }
    return failure;
}

int labels_clean_up(struct netlink *netlink, const struct instances *instances)
{
    struct address_label *labels;
    size_t count;
    int result = netlink_list_labels(netlink, &labels, &count), removed = 0;
    for (size_t i = 0; i < instances->count; i++) {
        const struct instance_settings *instance = &instances->items[i];
        for (size_t j = 0; j < instance->virtual_ip_count && result == 0; j++) {
            const struct ip *vip = &instance->virtual_ips[j].ip;
            const uint32_t *found = label_of(vip, labels, count);
            if (found && *found == instance->address_label && !ip_is_local(vip)) {
                result = netlink_set_label(netlink, vip, NULL);
                removed++;
            }
        }
    }
    free(labels);
    return result < 0 ? result : removed;
}
