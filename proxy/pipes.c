#include "proxy/pipes.h"

#include "base/util.h"

#include <fcntl.h>
#include <stdlib.h>

/* Through a pipe smaller than this, splicing takes more calls than copying. */
enum { LEAST_PIPE_SIZE = 256 << 10 };

static struct pipe *wrap(int read_fd, int write_fd, size_t size)
{
    struct pipe *pipe = malloc(sizeof(*pipe));
    if (!pipe) {
        close(read_fd);
        close(write_fd);
        return NULL;
    }
    *pipe = (struct pipe){.read_fd = read_fd, .write_fd = write_fd, .size = size};
    return pipe;
}

static struct pipe *open_pipe(void)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return NULL;
    /* Without privilege, fs.pipe-max-size and fs.pipe-user-pages-soft can each forbid this. */
    if (fcntl(fds[0], F_SETPIPE_SZ, PIPE_SIZE) < 0 &&
        fcntl(fds[0], F_SETPIPE_SZ, LEAST_PIPE_SIZE) < 0) {
        close(fds[0]);
        close(fds[1]);
        return NULL;
    }
    return wrap(fds[0], fds[1], 0);
}

static void close_pipe(struct pipes *pipes, struct pipe *pipe)
{
    close(pipe->read_fd);
    close(pipe->write_fd);
    free(pipe);
    capacity_release(pipes->capacity, CLAIM_PIPE);
}

struct pipe *pipes_borrow(struct pipes *pipes)
{
    pipes->borrowed = true;
    struct pipe *pipe = pipes->spares;
    if (pipe) {
        pipes->spares = pipe->next;
        return pipe;
    }
    if (pipes->refused || !capacity_claim(pipes->capacity, CLAIM_PIPE))
        return NULL;
    pipe = open_pipe();
    if (!pipe) {
        pipes->refused = true;
        capacity_release(pipes->capacity, CLAIM_PIPE);
    }
    return pipe;
}

void pipes_return(struct pipes *pipes, struct pipe *pipe)
{
    if (pipe->size > 0) {
        close_pipe(pipes, pipe);
        return;
    }
    pipe->next = pipes->spares;
    pipes->spares = pipe;
}

void pipes_close_spares(struct pipes *pipes)
{
    while (pipes->spares) {
        struct pipe *pipe = pipes->spares;
        pipes->spares = pipe->next;
        close_pipe(pipes, pipe);
    }
}

void pipes_trim(struct pipes *pipes)
{
    if (!pipes->borrowed)
        pipes_close_spares(pipes);
    pipes->borrowed = pipes->refused = false;
}

struct pipe *pipe_adopt(struct capacity *capacity, int read_fd, int write_fd, size_t size)
{
    struct pipe *pipe = wrap(read_fd, write_fd, size);
    if (pipe)
        capacity_force(capacity, CLAIM_PIPE);
    return pipe;
}
