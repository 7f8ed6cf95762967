/* Which connections are this node's to report. */
#pragma once

#include "base/settings.h"

enum { MAX_SCOPE_VIPS = MAX_INSTANCES * MAX_VIRTUAL_IPS };

struct conntrack_vip {
    struct ip address;
    struct ip target; /* the local address that it is translated to */
    bool held, in_vrf;
};

/* With room for as many again, which a reload has dropped and open connections still use. */
struct conntrack_ports {
    uint16_t items[2 * (1 + MAX_EXTRA_PORTS)];
    size_t count;
};

struct conntrack_scope {
    struct conntrack_ports ports; /* none: the proxy reports its connections itself */
    struct conntrack_vip *vips;
    size_t vip_count;
};
