#include "base/listener.h"

#include <errno.h>

static int listen_on(const struct endpoint *endpoint, int backlog, prepare_fn prepare,
                     void *context)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (prepare)
        prepare(fd, context);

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

int listener_open_prepared(const struct endpoint *endpoint, int backlog, prepare_fn prepare,
                           void *context)
{
    int fd = listen_on(endpoint, backlog, prepare, context);
    if (fd != -EAFNOSUPPORT || ip_is_set(&endpoint->ip))
        return fd;
    const struct endpoint ipv4_alone = {{.family = AF_INET}, endpoint->port};
    return listen_on(&ipv4_alone, backlog, prepare, context);
}

int listener_open(const struct endpoint *endpoint, int backlog)
{
    return listener_open_prepared(endpoint, backlog, NULL, NULL);
}
