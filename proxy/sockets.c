#include "proxy/sockets.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The first answer ends the probes. They are many, since a lossy network drops a few in a row. */
enum { KEEPALIVE_IDLE_SECONDS = 30, KEEPALIVE_INTERVAL_SECONDS = 1, KEEPALIVE_PROBES = 30 };

/* SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose headers clash with the C library's. */
enum { ORIGINAL_DESTINATION = 80 };

void socket_set(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

static int socket_get(int fd, int level, int option)
{
    int value = 0;
    getsockopt(fd, level, option, &value, &(socklen_t){sizeof(value)});
    return value;
}

void socket_keep_alive(int fd)
{
    socket_set(fd, SOL_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    socket_set(fd, SOL_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    socket_set(fd, SOL_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void socket_hasten_keepalive(int fd)
{
    socket_set(fd, SOL_TCP, TCP_KEEPIDLE, 1);
}

static struct tcp_info socket_info(int fd)
{
    struct tcp_info info = {.tcpi_state = TCP_CLOSE};
    getsockopt(fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

void socket_restore_keepalive(int fd)
{
    socket_set(fd, SOL_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES + socket_info(fd).tcpi_probes);
    socket_set(fd, SOL_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
}

msec_t socket_silence(int fd)
{
    struct tcp_info info = socket_info(fd);
    /* Against a closed window the kernel sends no keepalive, only ever rarer window probes. */
    bool window_closed = info.tcpi_unacked == 0 && socket_has_bytes_on_their_way(fd);
    if (info.tcpi_state == TCP_CLOSE || window_closed)
        return -1;
    return MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
}

bool sockets_can_cap_receive_buffer(int size)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    /* The kernel cuts the first to half of tcp_rmem's greatest, and the second to rmem_max. */
    socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, size);
    socket_set(fd, SOL_SOCKET, SO_RCVBUF, size / 2);
    bool can = socket_get(fd, SOL_SOCKET, SO_RCVLOWAT) > size / 2 &&
               socket_get(fd, SOL_SOCKET, SO_RCVBUF) == size;
    close(fd);
    return can;
}

void socket_cap_receive_buffer(int fd, int size)
{
    if (socket_get(fd, SOL_SOCKET, SO_RCVBUF) > size)
        return;
    socket_set(fd, SOL_SOCKET, SO_RCVBUF, size / 2); /* the kernel doubles it */
    /* Or the window may stay as small as the kernel's tuning has left it. */
    socket_set(fd, SOL_TCP, TCP_WINDOW_CLAMP, size);
}

void socket_reset_on_close(int fd)
{
    struct linger linger = {.l_onoff = 1, .l_linger = 0};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

int socket_error(int fd)
{
    int code = 0;
    socklen_t size = sizeof(code);
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &size) < 0 ? -errno : -code;
}

bool socket_has_bytes_on_their_way(int fd)
{
    int size = 0;
    return ioctl(fd, TIOCOUTQ, &size) == 0 && size > 1;
}

struct endpoint socket_local_address(int fd)
{
    union socket_address address = {0};
    socklen_t size = sizeof(address);
    if (getsockname(fd, &address.any, &size) < 0)
        return (struct endpoint){0};
    return endpoint_from_socket(&address.any);
}

int socket_arrival(int fd, int family)
{
    bool ipv4 = family == AF_INET;
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    } control = {0};

    socket_set(fd, ipv4 ? SOL_IP : SOL_IPV6, ipv4 ? IP_PKTINFO : IPV6_RECVPKTINFO, 1);
    if (getsockopt(fd, ipv4 ? SOL_IP : SOL_IPV6, ipv4 ? IP_PKTOPTIONS : IPV6_2292PKTOPTIONS,
                   &control, &(socklen_t){sizeof(control)}) < 0)
        return 0;
    int ifindex;
    size_t offset = ipv4 ? offsetof(struct in_pktinfo, ipi_ifindex)
                         : offsetof(struct in6_pktinfo, ipi6_ifindex);
    memcpy(&ifindex, CMSG_DATA(&control.header) + offset, sizeof(ifindex));
    return ifindex;
}

struct endpoint socket_original_address(int fd, const struct ip *client)
{
    union socket_address address = {0};
    socklen_t size = sizeof(address);
    int level = client->family == AF_INET ? SOL_IP : SOL_IPV6;
    /* It fails where conntrack does not know the connection, which then was not redirected. */
    if (getsockopt(fd, level, ORIGINAL_DESTINATION, &address, &size) < 0)
        return socket_local_address(fd);
    return endpoint_from_socket(&address.any);
}
