/* What the instances lack to be ready. For the election's thread. */
#pragma once

#include "base/readiness.h"
#include "vip/instance.h"

void vip_config_check_readiness(const struct vip_config *config, struct readiness *readiness);
