#pragma once

#include "vrrp/signature.h"

bool advert_shares_vip(const struct instance_settings *settings, const struct advert *advert);
/* Whether a decoded advert with the instance's VRID comes from one of its routers. */
enum drop advert_validate(const struct advert *advert, const struct packet *packet,
                          const struct instance_settings *settings,
                          const struct auth_settings *auth, struct sequences *sequences,
                          msec_t wall);
