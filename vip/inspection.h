/* Whether this host could run a spec's instances. It changes nothing. */
#pragma once

#include "spec/spec.h"

struct inspection {
    bool usable;
    struct error fault; /* unless usable */
};

/* Fills in one result for each instance. Fails if a VIP is the host's own address. It waits for the
 * kernel, so a daemon calls it from a job. */
int vip_inspect(const struct spec *spec, struct inspection *results, struct error *error);
