#include "proxy/listener.h"

#include "base/listener.h"
#include "proxy/poller.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdlib.h>

enum { TURN_TRIES = 3 };

static void prepare_socket(int fd, void *port_shared)
{
    /* Accepted sockets inherit these, which saves five calls on each. */
    socket_set(fd, SOL_TCP, TCP_NODELAY, 1);
    socket_keep_alive(fd);
    socket_set(fd, SOL_SOCKET, SO_REUSEPORT, *(bool *)port_shared);
}

int listener_new(struct listener **listener, const struct endpoint *address,
                 const struct listener *replaced, struct error *error)
{
    /* The port is shared only while 127.0.0.1:6444 gives way to :6444, say. */
    bool shared = replaced && replaced->address.port == address->port;
    if (shared)
        socket_set(replaced->fd, SOL_SOCKET, SO_REUSEPORT, 1);
    /* The kernel cuts the queue down to net.core.somaxconn. */
    int fd = listener_open_prepared(address, INT_MAX, prepare_socket, &shared);
    if (replaced && shared) {
        socket_set(replaced->fd, SOL_SOCKET, SO_REUSEPORT, 0);
        socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 0);
    }
    if (fd < 0)
        return error_system(error, fd, "cannot listen on %s", ENDPOINT_TEXT(address));
    struct endpoint in_use = {.ip = address->ip, .port = socket_local_address(fd).port};
    return listener_adopt(listener, fd, &in_use, error);
}

int listener_adopt(struct listener **listener, int fd, const struct endpoint *address,
                   struct error *error)
{
    *listener = malloc(sizeof(**listener));
    if (!*listener) {
        close(fd);
        return error_no_memory(error);
    }
    **listener =
        (struct listener){.fd = fd, .address = *address, .lock = PTHREAD_MUTEX_INITIALIZER};
    socket_keep_alive(fd); /* an older version may have asked for fewer probes */
    return 0;
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    listener_set_acceptors(listener, NULL, 0);
    close(listener->fd);
    pthread_mutex_destroy(&listener->lock);
    free(listener);
}

/* Every acceptor stays registered, so that a change of turn allocates nothing in the kernel. */
int listener_register(struct listener *listener, const struct acceptor *acceptor)
{
    struct epoll_event event = {.data.u64 = POLLER_LISTENER};
    int result = epoll_ctl(acceptor->epoll_fd, EPOLL_CTL_ADD, listener->fd, &event);
    return result < 0 && errno != EEXIST ? -errno : 0;
}

static int set_watching(struct listener *listener, const struct acceptor *acceptor, bool watching)
{
    struct epoll_event event = {.events = watching ? EPOLLIN : 0, .data.u64 = POLLER_LISTENER};
    return epoll_ctl(acceptor->epoll_fd, EPOLL_CTL_MOD, listener->fd, &event) < 0 ? -errno : 0;
}

/* The next acceptor watches before the last one stops, so a failure never leaves nobody to. */
static void give_turn(struct listener *listener, const struct acceptor *acceptor)
{
    if (set_watching(listener, acceptor, true) < 0)
        return;
    if (listener->turn)
        set_watching(listener, listener->turn, false);
    listener->turn = acceptor;
}

void listener_set_acceptors(struct listener *listener, const struct acceptor *const *acceptors,
                            size_t count)
{
    pthread_mutex_lock(&listener->lock);
    bool keeps_turn = false;
    for (size_t i = 0; i < count; i++) {
        listener->acceptors[i] = acceptors[i];
        keeps_turn |= acceptors[i] == listener->turn;
    }
    listener->acceptor_count = count;
    if (listener->turn && !keeps_turn) {
        set_watching(listener, listener->turn, false);
        listener->turn = NULL;
    }
    for (size_t i = 0; i < TURN_TRIES && !listener->turn && count > 0; i++)
        give_turn(listener, acceptors[i % count]);
    pthread_mutex_unlock(&listener->lock);
}

bool listener_has_turn(struct listener *listener, const struct acceptor *acceptor)
{
    pthread_mutex_lock(&listener->lock);
    bool has_turn = listener->turn == acceptor;
    pthread_mutex_unlock(&listener->lock);
    return has_turn;
}

void listener_pass_turn(struct listener *listener, const struct acceptor *acceptor)
{
    pthread_mutex_lock(&listener->lock);
    const struct acceptor *least = acceptor;
    for (size_t i = 0; i < listener->acceptor_count; i++) {
        if (*listener->acceptors[i]->connections < *least->connections)
            least = listener->acceptors[i];
    }
    if (listener->turn == acceptor && least != acceptor)
        give_turn(listener, least);
    pthread_mutex_unlock(&listener->lock);
}

int listener_set_paused(struct listener *listener, const struct acceptor *acceptor, bool paused)
{
    pthread_mutex_lock(&listener->lock);
    int result = listener->turn == acceptor ? set_watching(listener, acceptor, !paused) : 0;
    pthread_mutex_unlock(&listener->lock);
    return result;
}

int listener_accept(struct listener *listener, struct endpoint *client)
{
    union socket_address name = {0};
    socklen_t size = sizeof(name);
    int fd = accept4(listener->fd, &name.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return -errno;
    *client = endpoint_from_socket(&name.any);
    return fd;
}

size_t listener_queue_length(const struct listener *listener)
{
    /* On a listening socket this field is the length of the queue, as `ss` shows it. */
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);
    getsockopt(listener->fd, SOL_TCP, TCP_INFO, &info, &size);
    return info.tcpi_unacked;
}
