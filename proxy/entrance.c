#include "proxy/entrance.h"

#include "proxy/poller.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>

struct entrance {
    int fd;
    pthread_mutex_t lock; /* for the rest */
    struct seat *seats[MAX_WORKERS];
    size_t seat_count;
    struct seat *turn; /* NULL only without seats */
    bool muted;
};

static int open_socket(struct endpoint *address)
{
    int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    if (ip_is_set(&address->ip))
        return socket(address->ip.family, type, 0);

    address->ip.family = AF_INET6;
    int fd = socket(AF_INET6, type, 0);
    if (fd >= 0 || errno != EAFNOSUPPORT)
        return fd;
    address->ip.family = AF_INET;
    return socket(AF_INET, type, 0);
}

static int bind_and_listen(int fd, const struct endpoint *address)
{
    union socket_address name;
    socklen_t size = endpoint_to_socket(address, &name);
    int on = 1, off = 0;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0)
        return -errno;
    if (address->ip.family == AF_INET6 &&
        setsockopt(fd, SOL_IPV6, IPV6_V6ONLY, &off, sizeof(off)) < 0)
        return -errno;
    /* The kernel cuts the queue down to net.core.somaxconn. */
    return bind(fd, &name.any, size) < 0 || listen(fd, INT_MAX) < 0 ? -errno : 0;
}

/* For the moment in which 127.0.0.1:6444 gives way to :6444, say. */
static void share_port(int fd, const struct entrance *replaced, bool shared)
{
    socket_set(fd, SOL_SOCKET, SO_REUSEPORT, shared);
    socket_set(replaced->fd, SOL_SOCKET, SO_REUSEPORT, shared);
}

int entrance_open(struct entrance **entrance, const struct endpoint *address,
                  const struct entrance *replaced, struct error *error)
{
    struct endpoint bound = *address;
    int fd = open_socket(&bound);
    if (fd < 0)
        return error_system(error, -errno, "cannot listen on %s", ENDPOINT_TEXT(address));

    /* Accepted sockets inherit these, which saves five calls on each. */
    socket_set(fd, SOL_TCP, TCP_NODELAY, 1);
    socket_keep_alive(fd);

    bool same_port = replaced && socket_local_address(replaced->fd).port == address->port;
    if (same_port)
        share_port(fd, replaced, true);
    int result = bind_and_listen(fd, &bound);
    if (same_port)
        share_port(fd, replaced, false);
    if (result < 0) {
        close(fd);
        return error_system(error, result, "cannot listen on %s", ENDPOINT_TEXT(address));
    }
    return entrance_adopt(entrance, fd, error);
}

int entrance_adopt(struct entrance **entrance, int fd, struct error *error)
{
    *entrance = malloc(sizeof(**entrance));
    if (!*entrance) {
        close(fd);
        return error_no_memory(error);
    }
    **entrance = (struct entrance){.fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

void entrance_free(struct entrance *entrance)
{
    if (!entrance)
        return;
    while (entrance->seat_count > 0)
        entrance_leave(entrance, entrance->seats[0]);
    close(entrance->fd);
    pthread_mutex_destroy(&entrance->lock);
    free(entrance);
}

int entrance_fd(const struct entrance *entrance)
{
    return entrance->fd;
}

/* Every seat stays registered, so that a change of turn allocates nothing and cannot fail. */
static int update_seat(struct entrance *entrance, struct seat *seat, int operation)
{
    struct epoll_event event = {
        .events = seat == entrance->turn && !entrance->muted ? EPOLLIN : 0,
        .data.u64 = POLLER_LISTENER,
    };
    return epoll_ctl(seat->epoll_fd, operation, entrance->fd, &event) < 0 ? -errno : 0;
}

static void give_turn(struct entrance *entrance, struct seat *seat)
{
    struct seat *last = entrance->turn;
    entrance->turn = seat;
    if (last)
        update_seat(entrance, last, EPOLL_CTL_MOD);
    if (seat)
        update_seat(entrance, seat, EPOLL_CTL_MOD);
}

int entrance_join(struct entrance *entrance, struct seat *seat, struct error *error)
{
    pthread_mutex_lock(&entrance->lock);
    int result = update_seat(entrance, seat, EPOLL_CTL_ADD);
    if (result == 0) {
        entrance->seats[entrance->seat_count++] = seat;
        if (!entrance->turn)
            give_turn(entrance, seat);
    }
    pthread_mutex_unlock(&entrance->lock);
    return result < 0 ? error_system(error, result, "cannot watch the listener") : 0;
}

void entrance_leave(struct entrance *entrance, struct seat *seat)
{
    pthread_mutex_lock(&entrance->lock);
    for (size_t i = 0; i < entrance->seat_count; i++) {
        if (entrance->seats[i] != seat)
            continue;
        entrance->seats[i] = entrance->seats[--entrance->seat_count];
        entrance->muted = false; /* this may be the seat that would have ended it */
        give_turn(entrance, entrance->seat_count > 0 ? entrance->seats[0] : NULL);
        update_seat(entrance, seat, EPOLL_CTL_DEL);
        break;
    }
    pthread_mutex_unlock(&entrance->lock);
}

void entrance_pass_turn(struct entrance *entrance, struct seat *seat)
{
    pthread_mutex_lock(&entrance->lock);
    struct seat *least = seat;
    for (size_t i = 0; i < entrance->seat_count; i++) {
        if (entrance->seats[i]->connections < least->connections)
            least = entrance->seats[i];
    }
    if (entrance->turn == seat && least != seat)
        give_turn(entrance, least);
    pthread_mutex_unlock(&entrance->lock);
}

void entrance_mute(struct entrance *entrance, bool muted)
{
    pthread_mutex_lock(&entrance->lock);
    entrance->muted = muted;
    if (entrance->turn)
        update_seat(entrance, entrance->turn, EPOLL_CTL_MOD);
    pthread_mutex_unlock(&entrance->lock);
}

int entrance_accept(struct entrance *entrance, struct endpoint *client)
{
    union socket_address name = {0};
    socklen_t size = sizeof(name);
    int fd = accept4(entrance->fd, &name.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return -errno;
    *client = endpoint_from_socket(&name.any);
    return fd;
}

size_t entrance_queue_length(const struct entrance *entrance)
{
    /* On a listening socket this field is the length of the queue, as `ss` shows it. */
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);
    getsockopt(entrance->fd, SOL_TCP, TCP_INFO, &info, &size);
    return info.tcpi_unacked;
}
