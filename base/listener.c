#include "base/listener.h"

#include <errno.h>

static int listen_on(const struct endpoint *endpoint, int backlog)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;

    const int on = 1, off = 0;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        (address.any.sa_family == AF_INET6 &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off)) < 0) ||
        bind(fd, &address.any, size) < 0 || listen(fd, backlog) < 0) {
        int result = -errno;
        close(fd);
        return result;
    }
    return fd;
}

int listener_open(const struct endpoint *endpoint, int backlog)
{
    int fd = listen_on(endpoint, backlog);
    if (fd == -EAFNOSUPPORT && !ip_is_set(&endpoint->ip))
        return listen_on(&(struct endpoint){{.family = AF_INET}, endpoint->port}, backlog);
    return fd;
}
