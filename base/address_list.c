#include "base/address_list.h"
#include "base/events.h"
#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define WARNING_PREFIX "route "

enum { MAX_WARNINGS = 8 };

bool address_list_has(const struct address_list *list, const struct endpoint *address)
{
    for (size_t i = 0; i < list->count; i++) {
        if (endpoint_equal(&list->items[i], address))
            return true;
    }
    return false;
}

void address_list_add(struct address_list *list, const struct endpoint *addresses, size_t count)
{
    for (size_t i = 0; i < count && list->count < ARRAY_SIZE(list->items); i++) {
        if (!address_list_has(list, &addresses[i]))
            list->items[list->count++] = addresses[i];
    }
}

static int compare(const void *a, const void *b)
{
    return endpoint_compare(a, b);
}

void address_list_sort(struct address_list *list)
{
    qsort(list->items, list->count, sizeof(*list->items), compare);
}

bool address_list_same(const struct address_list *a, const struct address_list *b)
{
    for (size_t i = 0; i < a->count; i++) {
        if (!address_list_has(b, &a->items[i]))
            return false;
    }
    return a->count == b->count;
}

json_t *address_list_to_json(const struct address_list *list)
{
    json_t *array = json_array();

    for (size_t i = 0; i < list->count; i++)
        json_list_add(&array, json_string(ENDPOINT_TEXT(&list->items[i])));
    return array;
}

int address_list_from_json(struct address_list *list, const json_t *array)
{
    const json_t *item;
    struct endpoint address;
    size_t i;

    list->count = 0;
    json_array_foreach (array, i, item) {
        if (endpoint_parse(&address, json_text(item), 0, NULL) < 0 || !ip_is_set(&address.ip))
            return -EINVAL;
        address_list_add(list, &address, 1);
    }
    return json_is_array(array) ? 0 : -EINVAL;
}

static bool is_own_listener(const struct endpoint *backend, const struct endpoint *listen)
{
    if (backend->port != listen->port)
        return false;
    if (!ip_is_any(&listen->ip))
        return ip_equal(&backend->ip, &listen->ip);
    return (listen->ip.family != AF_INET || backend->ip.family == AF_INET) &&
           ip_is_local(&backend->ip);
}

static bool is_broadcast(const struct ip *ip)
{
    return ip->family == AF_INET && memcmp(ip->bytes, "\xff\xff\xff\xff", 4) == 0;
}

/* NULL if there is none. */
static const char *reason_to_drop(const struct endpoint *backend, const struct address_list *usable,
                                  const struct own_addresses *own)
{
    if (backend->port == 0)
        return "it has no port";
    if (ip_is_any(&backend->ip) || ip_is_multicast(&backend->ip) || is_broadcast(&backend->ip))
        return "it is not the address of a host";
    if (backend->ip.family == AF_INET6 && ip_is_link_local(&backend->ip))
        return "a link-local address cannot be dialled without an interface";
    for (size_t i = 0; i < own->virtual_ip_count; i++) {
        if (ip_equal(&backend->ip, &own->virtual_ips[i]))
            return "it is a VIP, which would make a loop";
    }
    if (is_own_listener(backend, &own->listen))
        return "it is the proxy's own port, which would make a loop";
    if (address_list_has(usable, backend))
        return "it is a duplicate";
    return usable->count == MAX_BACKENDS ? "there are too many backends" : NULL;
}

void address_list_select(struct address_list *usable, const struct address_list *candidates,
                         const struct own_addresses *own)
{
    usable->count = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        if (!reason_to_drop(&candidates->items[i], usable, own))
            usable->items[usable->count++] = candidates->items[i];
    }
}

int address_list_filter(struct address_list *usable, const struct endpoint *candidates,
                        size_t count, const struct own_addresses *own, struct error *error)
{
    const char *reason = NULL;
    const struct endpoint *last = NULL;
    size_t dropped = 0;

    warning_clear_prefix(WARNING_PREFIX);
    usable->count = 0;
    for (size_t i = 0; i < count; i++) {
        const char *why = reason_to_drop(&candidates[i], usable, own);
        if (!why) {
            usable->items[usable->count++] = candidates[i];
            continue;
        }
        reason = why;
        last = &candidates[i];
        if (++dropped <= MAX_WARNINGS)
            warning_raise(TEXT(WARNING_PREFIX "%s", ENDPOINT_TEXT(last)), "route %s is dropped: %s",
                          ENDPOINT_TEXT(last), reason);
    }
    if (dropped > MAX_WARNINGS)
        warning_raise(WARNING_PREFIX "more", "%zu more routes are dropped; at most %d are used",
                      dropped - MAX_WARNINGS, MAX_BACKENDS);

    if (usable->count > 0)
        return 0;
    if (!last)
        return error_set(error, -EINVAL, "the set of routes is empty");
    return error_set(error, -EINVAL, "no usable route is left: %s is dropped, since %s",
                     ENDPOINT_TEXT(last), reason);
}
