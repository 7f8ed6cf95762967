#include "proxy/stream.h"

#include "base/util.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

/* A bulk stream that yields less than this goes back to copying. */
enum { LEAST_BULK = 16 << 10 };

struct parcel *parcel_new(const void *bytes, size_t size)
{
    struct parcel *parcel = malloc(sizeof(*parcel) + size);
    if (!parcel)
        return NULL;
    *parcel = (struct parcel){.size = size};
    memcpy(parcel->bytes, bytes, size);
    return parcel;
}

static void note_read_error(struct side *from)
{
    from->readable = false;
    from->failed |= errno != EAGAIN;
}

static void note_write_error(struct side *to)
{
    to->writable = false;
    if (errno != EAGAIN)
        to->failed = to->readable = true; /* it may have sent something before it failed */
}

static bool hello_is_pending(const struct stream *stream)
{
    return stream->hello && stream->hello->verdict == HELLO_PENDING;
}

/* Nagle's algorithm cannot delay a socket's first write, so turning it off waits for the second. */
static void prepare_write(const struct stream *stream, struct side *to)
{
    if (to->nagle && stream->delivered > 0) {
        socket_set(to->fd, SOL_TCP, TCP_NODELAY, 1);
        to->nagle = false;
    }
}

static ssize_t transmit(struct stream *stream, struct side *to, const uint8_t *bytes, size_t size)
{
    prepare_write(stream, to);
    /* The last bytes wait for the FIN, which follows at once, and share its packet. */
    bool last = stream->ended && !stream->from->failed;
    ssize_t sent = send(to->fd, bytes, size, MSG_NOSIGNAL | (last ? MSG_MORE : 0));
    if (sent < 0) {
        note_write_error(to);
        return -errno;
    }
    to->writable = (size_t)sent == size;
    stream->delivered += sent;
    return sent;
}

/*
 * A short read has emptied the socket, so no further read has to say so, nor to find the FIN. The
 * exception is urgent data, which goes unreported while a side is muted.
 */
static size_t receive(struct stream *stream, uint8_t *buffer)
{
    struct side *from = stream->from;
    ssize_t size = recv(from->fd, buffer, COPY_SIZE, 0);
    if (size < 0) {
        note_read_error(from);
        return 0;
    }
    if (hello_is_pending(stream))
        hello_feed(stream->hello, buffer, size);

    if (size == COPY_SIZE) {
        stream->bulk = !hello_is_pending(stream);
    } else if (size == 0 || !(from->urgent || from->muted)) {
        from->readable = false;
        stream->ended = size == 0 || from->hung_up;
    }
    return size;
}

static void hold(struct stream *stream, const uint8_t *bytes, size_t size)
{
    stream->parcel = parcel_new(bytes, size);
    /* If the bytes are lost, nothing may follow them but a reset. */
    if (!stream->parcel)
        stream->from->failed = stream->ended = true;
}

static void copy(struct stream *stream, uint8_t *buffer)
{
    size_t size = receive(stream, buffer);
    if (size == 0)
        return;
    ssize_t result = transmit(stream, stream->to, buffer, size);
    size_t sent = MAX(result, 0);
    if (sent < size)
        hold(stream, buffer + sent, size - sent);
}

/* Bulk without a pipe. Only what was sent is taken from the socket, so nothing is ever held. */
static void copy_in_place(struct stream *stream, uint8_t *buffer)
{
    struct side *from = stream->from;
    ssize_t size = recv(from->fd, buffer, BUFFER_SIZE, MSG_PEEK);
    if (size < 0) {
        note_read_error(from);
        return;
    }
    stream->bulk = size >= LEAST_BULK;
    ssize_t sent = size > 0 ? transmit(stream, stream->to, buffer, size) : 0;
    if (sent > 0 && recv(from->fd, buffer, sent, MSG_TRUNC) != sent)
        from->failed = stream->ended = true;
}

static void empty_pipe(struct stream *stream, struct pipes *pipes)
{
    struct pipe *pipe = stream->pipe;
    if (pipe->size > 0) {
        prepare_write(stream, stream->to);
        ssize_t sent =
            splice(pipe->read_fd, NULL, stream->to->fd, NULL, pipe->size, SPLICE_F_NONBLOCK);
        if (sent < 0) {
            note_write_error(stream->to);
            return;
        }
        pipe->size -= sent;
        stream->delivered += sent;
    }
    if (pipe->size == 0) {
        pipes_return(pipes, pipe);
        stream->pipe = NULL;
    }
}

/*
 * A short splice proves nothing, since a pipe can run out of slots, and neither does an empty one,
 * which also happens at urgent data. It is left to a plain read to find the end.
 */
static void fill_pipe(struct stream *stream)
{
    struct pipe *pipe = stream->pipe;
    ssize_t size =
        splice(stream->from->fd, NULL, pipe->write_fd, NULL, PIPE_SIZE, SPLICE_F_NONBLOCK);
    if (size < 0) {
        note_read_error(stream->from);
        return;
    }
    pipe->size = size;
    stream->bulk = size >= LEAST_BULK;
}

void stream_step(struct stream *stream, struct conveyor *conveyor)
{
    if (stream->parcel) {
        stream_send_parcel(stream, stream->to);
    } else if (stream->pipe) {
        empty_pipe(stream, &conveyor->pipes);
    } else if (!stream->bulk || stream->from->urgent) {
        copy(stream, conveyor->buffer);
    } else if ((stream->pipe = pipes_borrow(&conveyor->pipes))) {
        fill_pipe(stream);
        empty_pipe(stream, &conveyor->pipes);
    } else {
        copy_in_place(stream, conveyor->buffer);
    }
}

void stream_read_ahead(struct stream *stream, struct conveyor *conveyor)
{
    if (!stream->from->readable || stream->parcel || stream->ended)
        return;
    size_t size = receive(stream, conveyor->buffer);
    if (size > 0)
        hold(stream, conveyor->buffer, size);
}

int stream_send_parcel(struct stream *stream, struct side *to)
{
    struct parcel *parcel = stream->parcel;
    ssize_t sent = transmit(stream, to, parcel->bytes + parcel->sent, parcel->size - parcel->sent);
    if (sent > 0)
        parcel->sent += sent;
    if (parcel->sent == parcel->size) {
        free(parcel);
        stream->parcel = NULL;
    }
    return (int)sent;
}

void stream_finish(struct stream *stream)
{
    stream->finished = true;
    if (shutdown(stream->to->fd, SHUT_WR) < 0)
        note_write_error(stream->to);
}

void stream_discard(struct stream *stream, struct conveyor *conveyor)
{
    free(stream->parcel);
    if (stream->pipe)
        pipes_return(&conveyor->pipes, stream->pipe);
    stream->parcel = NULL;
    stream->pipe = NULL;
}
