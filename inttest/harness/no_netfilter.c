/* Preloaded, it makes the kernel seem to lack nftables and conntrack's netlink interface. */
#include <errno.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int socket(int domain, int type, int protocol)
{
    if (domain != AF_NETLINK || protocol != NETLINK_NETFILTER)
        return (int)syscall(SYS_socket, domain, type, protocol);
    errno = EPROTONOSUPPORT;
    return -1;
}
