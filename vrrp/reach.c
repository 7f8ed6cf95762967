#include "vrrp/reach.h"

#include "vrrp/instance.h"
#include "vrrp/router.h"

void vrrp_set_reach(struct vrrp_instance *instance, const struct vrrp_reach *reach)
{
    if (!instance->vrrp->paused)
        router_set_reach(&instance->router, reach, clock_now());
}

bool vrrp_would_serve(const struct vrrp_instance *instance)
{
    const struct router *router = &instance->router;

    return router->fsm.role != ROLE_FAULT && router->balancer_serves && !router->shutting_down;
}

bool vrrp_peer_host_lives(const struct vrrp_instance *instance, const struct ip *address)
{
    const struct peer *peer = peer_table_find(&instance->router.peers, address);

    return peer && peer->state != SESSION_HOST_DEAD &&
           peer->last_heartbeat.role != HEARTBEAT_LEAVING;
}

const struct peer *vrrp_find_peer(const struct vrrp_instance *instance, const struct ip *address)
{
    const struct peer *peer = peer_table_find(&instance->router.peers, address);

    return peer && peer->state == SESSION_UP ? peer : NULL;
}

bool vrrp_peer_can_serve(const struct peer *peer, msec_t now)
{
    return peer_is_present(peer, now) && peer_has_flag(peer, FLAG_CAN_SERVE) &&
           !peer_has_flag(peer, FLAG_SHUTTING_DOWN);
}

void vrrp_set_excused(struct vrrp *vrrp, const struct excused_peers *excused)
{
    vrrp->excused = *excused;
}
