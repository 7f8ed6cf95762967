#include "backends/pinger.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

bool pinger_send(struct pinger *pinger, const struct endpoint *backend,
                 const struct endpoint *reference, msec_t now)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(reference ? reference : backend, &address);

    if (pinger->count == MAX_PINGS || (reference && ip_is_local(&reference->ip)))
        return false;
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    if (connect(fd, &address.any, size) < 0 && errno != EINPROGRESS) {
        close(fd);
        return false;
    }
    pinger->pings[pinger->count++] = (struct ping){*backend, reference != NULL, fd, now};
    return true;
}

/* The last takes its place, so loops that call this go backwards. */
static void remove_ping(struct pinger *pinger, size_t index)
{
    close(pinger->pings[index].fd);
    pinger->pings[index] = pinger->pings[--pinger->count];
}

static void cancel(struct pinger *pinger, const struct endpoint *backend, bool only_references)
{
    for (size_t i = pinger->count; i-- > 0;) {
        const struct ping *ping = &pinger->pings[i];
        if (endpoint_equal(&ping->backend, backend) && (ping->to_reference || !only_references))
            remove_ping(pinger, i);
    }
}

/* A reset comes from the host as well. Other errors come from routers, or from this kernel. */
static bool was_answered(int fd)
{
    int code = 0;

    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof(code)}) == 0 &&
           (code == 0 || code == ECONNREFUSED || code == ECONNRESET);
}

void pinger_collect(struct pinger *pinger, const struct endpoint *backend,
                    struct probe_answers *answers, msec_t now)
{
    for (size_t i = pinger->count; i-- > 0;) {
        const struct ping *ping = &pinger->pings[i];
        if (!endpoint_equal(&ping->backend, backend) ||
            poll(&(struct pollfd){ping->fd, POLLOUT}, 1, 0) <= 0)
            continue;
        bool answered = was_answered(ping->fd);
        if (answered && ping->to_reference)
            answers->reference_answered = true;
        else if (answered)
            answers->heard_at = now;
        remove_ping(pinger, i);
    }
    if (answers->reference_answered)
        cancel(pinger, backend, true);
}

void pinger_cancel(struct pinger *pinger, const struct endpoint *backend)
{
    cancel(pinger, backend, false);
}

void pinger_expire(struct pinger *pinger, msec_t sent_before)
{
    for (size_t i = pinger->count; i-- > 0;) {
        if (pinger->pings[i].sent_at < sent_before)
            remove_ping(pinger, i);
    }
}
