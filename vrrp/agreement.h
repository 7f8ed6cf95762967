/* Changes the settings that routers must agree on, node by node, with one master throughout. */
#pragma once

#include "vrrp/instance.h"

/* Sets the keys and the alternate forms. It comes before the routers get these settings. */
void agreement_configure(struct vrrp *vrrp, const struct vrrp_settings *settings, msec_t now);
/* Call it every second. */
void agreement_run(struct vrrp *vrrp, msec_t now);

/* As vrrp_check_agreement, for one instance and its entry in `all`. */
int agreement_check(const struct vrrp_instance *instance, const struct instance_settings *wanted,
                    const struct vrrp_settings *all, msec_t now, struct error *error);
/* -EBUSY if to stage `wanted` would drop the old form while a peer still needs it. */
int agreement_check_room(const struct vrrp_instance *instance,
                         const struct instance_settings *wanted, const struct vrrp_settings *all,
                         msec_t now, struct error *error);

/* False unless the instance has an alternate form, and the advert is valid in that or its own. */
bool agreement_takes_advert(struct vrrp_instance *instance, const struct advert *advert,
                            const struct packet *packet, msec_t now);
/* Whether the peer would drop what is sent with the settings in force. */
bool agreement_needs_alternate(const struct vrrp_instance *instance, const struct peer *peer);

/* Whether both have the same ids, and the same bytes for each. */
bool agreement_keys_equal(const struct agreement_info *ours, const struct agreement_info *theirs);

/* The old form, while it is still taken; else JSON's null. */
json_t *agreement_save(const struct vrrp_instance *instance);
void agreement_restore(struct vrrp_instance *instance, const json_t *saved);
