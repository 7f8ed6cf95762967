#include "proxy/conntrack.h"

#include "base/conntrack.h"
#include "base/log.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <stdatomic.h>

uint16_t conntrack_client_port(int fd, const struct endpoint *client)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    const struct flow accepted = {*client, socket_local_address(fd)};
    struct conntrack_entry entry;
    int result = conntrack_find(&entry, &accepted);
    if (result == -EOPNOTSUPP && !atomic_flag_test_and_set(&warned))
        log_warning("without the kernel module nf_conntrack_netlink, a client that uses one port "
                    "for two VIPs is neither forwarded nor woken");
    return result < 0 ? client->port : entry.original.client.port;
}
