#include "base/dual_socket.h"

#include "base/util.h"

#include <errno.h>
#include <unistd.h>

/* About what a socket holds. With less than a turn sends, a busy host never catches up. */
enum { READS_PER_TURN = 4096 };

int dual_socket_adopt(struct dual_socket *socket, int family, int fd, uv_loop_t *loop,
                      watch_fn readable, void *context)
{
    size_t i = family == AF_INET6;

    if (fd < 0)
        return fd;

    int result = watch_new(&socket->watch[i], loop, fd, readable, context);
    if (result < 0)
        close(fd);
    else
        socket->fd[i] = fd;
    return result;
}

void dual_socket_close(struct dual_socket *socket)
{
    for (size_t i = 0; i < ARRAY_SIZE(socket->watch); i++) {
        if (!socket->watch[i])
            continue;
        watch_free(socket->watch[i]);
        socket->watch[i] = NULL;
        close(socket->fd[i]);
    }
}

int dual_socket_fd(const struct dual_socket *socket, int family)
{
    size_t i = family == AF_INET6;

    return socket->watch[i] ? socket->fd[i] : -1;
}

void dual_socket_pause(struct dual_socket *socket, bool paused)
{
    for (size_t i = 0; i < ARRAY_SIZE(socket->watch); i++)
        if (socket->watch[i])
            watch_set(socket->watch[i], paused ? 0 : UV_READABLE);
}

void dual_socket_drain(struct dual_socket *socket, socket_read_fn read_one, void *context,
                       msec_t now)
{
    for (size_t i = 0; i < ARRAY_SIZE(socket->watch); i++)
        for (int reads = 0; socket->watch[i] && reads < READS_PER_TURN; reads++)
            if (read_one(context, socket->fd[i], i ? AF_INET6 : AF_INET, now) == -EAGAIN)
                break;
}
