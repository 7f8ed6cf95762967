#include "spec/change.h"

#include "base/hmac.h"
#include "base/json.h"
#include "base/text.h"

#include <string.h>

#define for_each_instance(instance, spec)                                                          \
    for (struct instance_settings * (instance) = (spec)->instances;                                \
         (instance) && (instance) < (spec)->instances + (spec)->instance_count; (instance)++)

/* Which instance is which */

enum likeness { SAME_VRID = 1, SHARED_VIP = 2 };

static unsigned likeness(const struct instance_settings *a, const struct instance_settings *b)
{
    unsigned found = a->family == b->family && a->vrid == b->vrid ? SAME_VRID : 0;

    for (size_t i = 0; i < a->virtual_ip_count; i++)
        found |= settings_have_vip(b, &a->virtual_ips[i].ip) ? SHARED_VIP : 0;
    return found;
}

static bool has_id(const struct spec *spec, uint16_t id, int family)
{
    for_each_instance (instance, spec)
        if (instance->id == id && instance->family == family)
            return true;
    return false;
}

void spec_match_instances(struct spec *spec, const struct spec *old)
{
    for_each_instance (instance, spec)
        instance->id = 0;
    /* The closest first: both, then a VIP alone, then the VRID alone. */
    for (unsigned wanted = SHARED_VIP | SAME_VRID; wanted > 0; wanted--)
        for_each_instance (instance, spec)
            for_each_instance (earlier, old)
                if (!instance->id && likeness(instance, earlier) == wanted &&
                    !has_id(spec, settings_id(earlier), earlier->family))
                    instance->id = settings_id(earlier);

    for_each_instance (instance, spec) {
        struct instance_settings fresh = {.id = instance->vrid, .family = instance->family};

        if (instance->id)
            continue;
        while (spec_find_instance(old, &fresh) || has_id(spec, fresh.id, fresh.family))
            fresh.id++;
        instance->id = fresh.id;
    }
}

const struct instance_settings *spec_find_instance(const struct spec *spec,
                                                   const struct instance_settings *like)
{
    for_each_instance (instance, spec)
        if (settings_same_instance(instance, like))
            return instance;
    return NULL;
}

/* Keeping the old */

bool spec_backends_equal(const struct spec *a, const struct spec *b)
{
    if (a->backend_count != b->backend_count)
        return false;
    for (size_t i = 0; i < a->backend_count; i++)
        if (!host_port_equal(&a->backends[i], &b->backends[i]))
            return false;
    return true;
}

bool spec_interfaces_equal(const struct instance_settings *a, const struct instance_settings *b)
{
    return strcmp(a->interface.name, b->interface.name) == 0 &&
           a->interface.by_mac == b->interface.by_mac &&
           memcmp(&a->interface.mac, &b->interface.mac, sizeof a->interface.mac) == 0;
}

bool spec_links_equal(const struct instance_settings *a, const struct instance_settings *b)
{
    return spec_interfaces_equal(a, b) && ip_equal(&a->unicast_source, &b->unicast_source) &&
           a->unicast_peer_count == b->unicast_peer_count &&
           memcmp(a->unicast_peers, b->unicast_peers, a->unicast_peer_count * sizeof(struct ip)) ==
               0;
}

void spec_keep_link(struct instance_settings *instance, const struct instance_settings *old)
{
    instance->interface = old->interface;
    instance->unicast_source = old->unicast_source;
    instance->unicast_peer_count = old->unicast_peer_count;
    memcpy(instance->unicast_peers, old->unicast_peers, sizeof old->unicast_peers);
}

static bool keys_equal(const struct auth_key *a, const struct auth_key *b)
{
    if (!a || !b)
        return a == b;
    return a->id == b->id && a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

/* A key that signs nothing yet, or receiveOnly, concerns no other node. */
static bool sign_alike(const struct auth_settings *a, const struct auth_settings *b)
{
    return keys_equal(auth_signing_key(a), auth_signing_key(b)) &&
           (a->mode == AUTH_ENFORCE) == (b->mode == AUTH_ENFORCE);
}

bool spec_agreed_equal(const struct spec *spec, const struct spec *old)
{
    if (spec->role != SPEC_CONTROLLER)
        return true;
    for_each_instance (instance, spec) {
        const struct instance_settings *earlier = spec_find_instance(old, instance);
        struct agreed_settings new = settings_get_agreed(instance);
        struct agreed_settings before = settings_get_agreed(earlier ? earlier : instance);

        if (!agreed_settings_equal(&new, &before))
            return false;
    }
    return spec->failover.peer_port == old->failover.peer_port &&
           sign_alike(&spec->auth, &old->auth);
}

static bool is_vrid_taken(const struct spec *spec, const struct instance_settings *newcomer)
{
    for_each_instance (instance, spec)
        if (instance != newcomer && (likeness(instance, newcomer) & SAME_VRID))
            return true;
    return false;
}

void spec_keep_agreed(struct spec *spec, const struct spec *old, bool stage)
{
    if (stage)
        spec->staged = (struct staged_settings){true, spec->auth, spec->failover.peer_port};
    spec->failover.peer_port = old->failover.peer_port;
    if (!sign_alike(&spec->auth, &old->auth))
        spec->auth = old->auth;

    for_each_instance (instance, spec) {
        const struct instance_settings *earlier = spec_find_instance(old, instance);
        struct agreed_settings before = settings_get_agreed(earlier ? earlier : instance);

        if (stage)
            instance->staged = settings_get_agreed(instance);
        settings_set_agreed(instance, &before);
    }
    for (size_t i = spec->instance_count; i > 0; i--) {
        struct instance_settings *instance = &spec->instances[i - 1];

        if (!spec_find_instance(old, instance) && is_vrid_taken(spec, instance))
            memmove(instance, instance + 1, (spec->instance_count-- - i) * sizeof *instance);
    }
}

/* Differences */

static void add_difference(json_t **list, const char *setting, const struct ip *vip, json_t *from,
                           json_t *to)
{
    json_list_add(list, json_pack("{ss ss? sO? sO?}", "setting", setting, "vip",
                                  vip ? IP_TEXT(vip) : NULL, "from", from, "to", to));
}

/* A block, such as "health", is compared key by key. */
static void compare(json_t **list, const struct ip *vip, json_t *from, json_t *to)
{
    const char *key, *inner_key;
    json_t *value, *inner;

    json_object_foreach (to, key, value) {
        json_t *before = json_object_get(from, key);

        if (strcmp(key, "vrrpInstances") == 0 || json_equal(before, value))
            continue;
        if (!json_is_object(value) || json_object_size(before) != json_object_size(value)) {
            add_difference(list, key, vip, before, value);
            continue;
        }
        json_object_foreach (value, inner_key, inner)
            if (!json_equal(json_object_get(before, inner_key), inner))
                add_difference(list, TEXT("%s.%s", key, inner_key), vip,
                               json_object_get(before, inner_key), inner);
    }
}

static void compare_instances(json_t **list, const struct spec *from, const json_t *old_items,
                              const struct spec *to, const json_t *new_items)
{
    for_each_instance (instance, to) {
        const struct instance_settings *earlier = spec_find_instance(from, instance);
        const struct ip *vip = &instance->virtual_ips[0].ip;
        json_t *new = json_array_get(new_items, instance - to->instances);

        if (!earlier) {
            add_difference(list, "vrrpInstances", vip, NULL, json_object_get(new, "virtualIPs"));
            continue;
        }
        compare(list, vip, json_array_get(old_items, earlier - from->instances), new);
        if (memcmp(instance->password, earlier->password, sizeof instance->password) != 0)
            add_difference(list, "authPass", vip, NULL, NULL);
    }
    for_each_instance (earlier, from) {
        json_t *old = json_array_get(old_items, earlier - from->instances);

        if (!spec_find_instance(to, earlier))
            add_difference(list, "vrrpInstances", &earlier->virtual_ips[0].ip,
                           json_object_get(old, "virtualIPs"), NULL);
    }
}

json_t *spec_differences(const struct spec *from, const struct spec *to)
{
    json_auto_t *old = spec_describe(from), *new = spec_describe(to);
    json_t *list = old && new ? json_array() : NULL;

    compare_instances(&list, from, json_object_get(old, "vrrpInstances"), to,
                      json_object_get(new, "vrrpInstances"));
    compare(&list, NULL, old, new);
    for (size_t i = 0; i < to->auth.key_count; i++) {
        const struct auth_key *key = &to->auth.keys[i];
        const struct auth_key *earlier = auth_find_key(&from->auth, key->id);

        if (earlier && !keys_equal(key, earlier))
            add_difference(&list, TEXT("auth.keys.%u", key->id), NULL, NULL, NULL);
    }
    return list;
}
