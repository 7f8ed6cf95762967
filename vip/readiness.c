#include "vip/readiness.h"

#include "vip/paths.h"
#include "vrrp/readiness.h"

static void check_instance(const struct vip_instance *instance, struct readiness *readiness)
{
    unsigned vrid = instance->settings->vrid;

    vrrp_check_readiness(instance->vrrp, readiness);
    paths_check_readiness(instance, readiness);
    if (instance->master && !instance->holding)
        readiness_pend(readiness, "vrid %u: the VIP is not on its interface yet", vrid);

    const struct ip *peer = flows_lagging_peer(instance->config->parts->flows, instance->settings);
    if (peer)
        readiness_pend(readiness, "vrid %u: connections are still being replicated with %s", vrid,
                       IP_TEXT(peer));
}

void vip_config_check_readiness(const struct vip_config *config, struct readiness *readiness)
{
    for (size_t i = 0; i < config->instances.count; i++)
        check_instance(&config->items[i], readiness);
}
