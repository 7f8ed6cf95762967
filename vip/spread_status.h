/* What the operator is told of spread: whether it is active and why, in the status and the log. */
#pragma once

#include "base/readiness.h"
#include "vip/instance.h"

/* What was last logged. All zero to begin with. */
struct spread_status {
    bool active;
};

/* After each run of the tables. `rules` is from nft_steering_outcome. */
void spread_status_update(struct spread_status *status, const struct vip_config *config, int rules);
/* {"active", "cause"}; NULL without memory. */
json_t *spread_describe(const struct vip_config *config);
void spread_check_readiness(const struct vip_config *config, struct readiness *readiness);
