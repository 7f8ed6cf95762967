/* A list of endpoints as a plain value: in the order given, each once. */
#pragma once

#include "base/settings.h"

#include <jansson.h>

struct address_list {
    struct endpoint items[3 * MAX_BACKENDS];
    size_t count;
};

/* The addresses that lead back to this node's data plane. */
struct own_addresses {
    struct endpoint listen; /* an unset or wildcard address stands for every local one */
    const struct ip *virtual_ips;
    size_t virtual_ip_count;
};

bool address_list_has(const struct address_list *list, const struct endpoint *address);
/* Leaves out what is there already, and what does not fit. */
void address_list_add(struct address_list *list, const struct endpoint *addresses, size_t count);
void address_list_sort(struct address_list *list);
/* Whether they hold the same addresses, in whatever order. */
bool address_list_same(const struct address_list *a, const struct address_list *b);

/*
 * Those that are safe to dial, in their order. It drops duplicates, loops, invalid entries and
 * those past MAX_BACKENDS, each with a warning that stands until a later list lacks it. -EINVAL if
 * nothing is left.
 */
int address_list_filter(struct address_list *usable, const struct endpoint *candidates,
                        size_t count, const struct own_addresses *own, struct error *error);
/* The same choice, without warnings. */
void address_list_select(struct address_list *usable, const struct address_list *candidates,
                         const struct own_addresses *own);

/* ["192.0.2.11:6443"]; NULL without memory. */
json_t *address_list_to_json(const struct address_list *list);
/* -EINVAL unless it is such an array; the list then holds what could be read. */
int address_list_from_json(struct address_list *list, const json_t *array);
