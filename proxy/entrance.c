#include "proxy/entrance.h"

#include "base/listener.h"
#include "proxy/poller.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>

enum { TURN_TRIES = 3 };

struct entrance {
    int fd;
    pthread_mutex_t lock; /* for the rest */
    struct seat *seats[MAX_WORKERS];
    size_t seat_count;
    struct seat *turn; /* NULL only without seats */
};

static void prepare_socket(int fd, void *port_shared)
{
    /* Accepted sockets inherit these, which saves five calls on each. */
    socket_set(fd, SOL_TCP, TCP_NODELAY, 1);
    socket_keep_alive(fd);
    socket_set(fd, SOL_SOCKET, SO_REUSEPORT, *(bool *)port_shared);
}

int entrance_open(struct entrance **entrance, const struct endpoint *address,
                  const struct entrance *replaced, struct error *error)
{
    /* The port is shared only for the moment in which 127.0.0.1:6444 gives way to :6444, say. */
    bool shared = replaced && socket_local_address(replaced->fd).port == address->port;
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
    entrance_vacate(entrance);
    close(entrance->fd);
    pthread_mutex_destroy(&entrance->lock);
    free(entrance);
}

int entrance_fd(const struct entrance *entrance)
{
    return entrance->fd;
}

/* Every seat stays registered, so that a change of turn allocates nothing in the kernel. */
static int set_hearing(struct entrance *entrance, struct seat *seat, int operation, bool hears)
{
    struct epoll_event event = {.events = hears ? EPOLLIN : 0, .data.u64 = POLLER_LISTENER};
    return epoll_ctl(seat->epoll_fd, operation, entrance->fd, &event) < 0 ? -errno : 0;
}

/* The new seat hears before the old one stops, so a failure never leaves nobody to hear. */
static int give_turn(struct entrance *entrance, struct seat *seat)
{
    int result = set_hearing(entrance, seat, EPOLL_CTL_MOD, true);
    if (result < 0)
        return result;
    if (entrance->turn && entrance->turn != seat)
        set_hearing(entrance, entrance->turn, EPOLL_CTL_MOD, false);
    entrance->turn = seat;
    return 0;
}

int entrance_join(struct entrance *entrance, struct seat *seat, struct error *error)
{
    pthread_mutex_lock(&entrance->lock);
    bool first = entrance->seat_count == 0;
    int result = set_hearing(entrance, seat, EPOLL_CTL_ADD, first);
    if (result == -EEXIST) /* its last leaving failed */
        result = set_hearing(entrance, seat, EPOLL_CTL_MOD, first);
    if (result == 0) {
        entrance->seats[entrance->seat_count++] = seat;
        if (first)
            entrance->turn = seat;
    }
    pthread_mutex_unlock(&entrance->lock);
    return result < 0 ? error_system(error, result, "cannot watch the listener") : 0;
}

static void remove_seat(struct entrance *entrance, size_t index)
{
    struct seat *seat = entrance->seats[index];
    entrance->seats[index] = entrance->seats[--entrance->seat_count];
    set_hearing(entrance, seat, EPOLL_CTL_DEL, false);
    if (entrance->turn == seat)
        entrance->turn = NULL;
}

void entrance_leave(struct entrance *entrance, struct seat *seat)
{
    pthread_mutex_lock(&entrance->lock);
    for (size_t i = 0; i < entrance->seat_count; i++) {
        if (entrance->seats[i] == seat)
            remove_seat(entrance, i);
    }
    for (int i = 0; i < TURN_TRIES && !entrance->turn && entrance->seat_count > 0; i++)
        give_turn(entrance, entrance->seats[i % entrance->seat_count]);
    pthread_mutex_unlock(&entrance->lock);
}

void entrance_vacate(struct entrance *entrance)
{
    pthread_mutex_lock(&entrance->lock);
    while (entrance->seat_count > 0)
        remove_seat(entrance, 0);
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

int entrance_mute(struct entrance *entrance, struct seat *seat, bool muted)
{
    pthread_mutex_lock(&entrance->lock);
    int result = entrance->turn == seat ? set_hearing(entrance, seat, EPOLL_CTL_MOD, !muted) : 0;
    pthread_mutex_unlock(&entrance->lock);
    return result;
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
