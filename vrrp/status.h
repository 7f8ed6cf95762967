/* What `status` shows of the instances: their state, and warnings that say what to change. */
#pragma once

#include "vrrp/instance.h"

/* See vrrp_describe. */
int describe_vrrp(const struct vrrp *vrrp, json_t *status);

void warn_of_advert(struct vrrp_instance *instance, const struct advert *advert,
                    const struct packet_info *packet_info, enum drop drop);
void warn_of_message(struct vrrp_instance *instance, const struct ip *source, enum drop drop);
/* Another host has announced a VIP that is held here. */
void note_conflict(struct vrrp_instance *instance, const struct mac *mac, msec_t now);
void warn_of_send(const struct vrrp_instance *instance, int result);
/* Call it every second: the warnings that it raises lapse by themselves. */
void warn_of_peers(struct vrrp_instance *instance, msec_t now);
void clear_lost_peer_warning(const struct vrrp_instance *instance, const struct ip *peer);
