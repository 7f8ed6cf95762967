#include "base/settings.h"

#include <string.h>

const char *const auth_mode_names[] = {"off", "receiveOnly", "permissive", "enforce", NULL};

uint16_t settings_id(const struct instance_settings *settings)
{
    return settings->id ? settings->id : settings->vrid;
}

bool settings_same_instance(const struct instance_settings *a, const struct instance_settings *b)
{
    return settings_id(a) == settings_id(b) && a->family == b->family;
}

struct agreed_settings settings_get_agreed(const struct instance_settings *settings)
{
    struct agreed_settings agreed = {settings->vrid, settings->version, settings->advert_interval};

    memcpy(agreed.password, settings->password, sizeof agreed.password);
    return agreed;
}

void settings_set_agreed(struct instance_settings *settings, const struct agreed_settings *agreed)
{
    settings->vrid = agreed->vrid;
    settings->version = agreed->version;
    settings->advert_interval = agreed->advert_interval;
    memcpy(settings->password, agreed->password, sizeof settings->password);
}

bool agreed_settings_equal(const struct agreed_settings *a, const struct agreed_settings *b)
{
    return a->vrid == b->vrid && a->version == b->version &&
           a->advert_interval == b->advert_interval &&
           memcmp(a->password, b->password, sizeof a->password) == 0;
}

bool settings_have_vip(const struct instance_settings *settings, const struct ip *ip)
{
    for (size_t i = 0; i < settings->virtual_ip_count; i++)
        if (ip_equal(&settings->virtual_ips[i].ip, ip))
            return true;
    return false;
}

bool settings_match_saved(const struct instance_settings *settings, const json_t *saved)
{
    const char *text = json_string_value(json_object_get(saved, "firstVIP"));
    struct ip vip;

    return settings->vrid == json_integer_value(json_object_get(saved, "vrid")) && text &&
           ip_parse(&vip, text) == 0 && settings_have_vip(settings, &vip);
}

bool settings_have_extra_port(const struct balance_settings *settings, uint16_t port)
{
    for (size_t i = 0; i < settings->extra_port_count; i++)
        if (settings->extra_ports[i] == port)
            return true;
    return false;
}
