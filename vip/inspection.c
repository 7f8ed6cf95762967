#include "vip/inspection.h"

#include "vip/address.h"

int vip_inspect(const struct spec *spec, struct inspection *results, struct error *error)
{
    const struct instances instances = {spec->instances, spec->instance_count};
    struct netlink *netlink;

    int result = netlink_open(&netlink, error);
    if (result < 0)
        return result;
    if ((result = netlink_update(netlink)) < 0)
        error_system(error, result, "cannot read this host's interfaces");
    for (size_t i = 0; i < instances.count && result >= 0; i++) {
        struct vip_address address = {netlink, &instances, &instances.items[i]};
        struct address_report report;

        result = vip_address_inspect(&address, &report, error);
        results[i] = (struct inspection){report.usable, report.fault};
    }
    netlink_close(netlink);
    return MIN(result, 0);
}
