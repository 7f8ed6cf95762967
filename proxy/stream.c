#include "proxy/stream.h"

#include "base/util.h"
#include "proxy/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

enum {
    THIN_READ = 16 << 10,
    THIN_READS_IN_BULK = 4, /* in a row; even the fastest stream has some */
    NARROW_READS_IN_PIPE = 16,
};
_Static_assert((int)PEEK_SIZE <= BUFFER_SIZE, "a peek goes into the buffer");

struct parcel *parcel_new(const void *bytes, size_t size)
{
    struct parcel *parcel = malloc(sizeof(*parcel) + size);
    if (!parcel)
        return NULL;
    *parcel = (struct parcel){.size = size};
    memcpy(parcel->bytes, bytes, size);
    return parcel;
}

static void note_read_error(struct side *from, int error)
{
    from->readable = false;
    from->failed |= error != -EAGAIN;
}

static void note_write_error(struct side *to, int error)
{
    to->writable = false;
    if (error != -EAGAIN)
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

static void note_delivery(struct stream *stream, size_t size)
{
    stream->delivered += size;
    stream->uncounted += size;
}

static struct transfer plan_send(const struct stream *stream, struct side *to, uint8_t *bytes,
                                 size_t size)
{
    prepare_write(stream, to);
    /* The last bytes wait for the FIN, which follows at once, and share its packet. */
    bool last = stream->ended && !stream->from->failed;
    int flags = MSG_NOSIGNAL | (last ? MSG_MORE : 0);
    return (struct transfer){.fd = to->fd, .flags = flags, .bytes = bytes, .size = size};
}

/* Returns the number of bytes sent. */
static size_t note_send(struct stream *stream, struct side *to, const struct transfer *sent)
{
    if (sent->result < 0) {
        note_write_error(to, sent->result);
        return 0;
    }
    to->writable = (size_t)sent->result == sent->size;
    note_delivery(stream, sent->result);
    return sent->result;
}

/* Returns a size or an errno. */
static int transmit(struct stream *stream, struct side *to, uint8_t *bytes, size_t size)
{
    struct transfer transfer = plan_send(stream, to, bytes, size);
    transfer_run(SEND, &transfer);
    note_send(stream, to, &transfer);
    return transfer.result;
}

static struct transfer plan_receive(const struct stream *stream, uint8_t *buffer)
{
    return (struct transfer){.fd = stream->from->fd, .bytes = buffer, .size = COPY_SIZE};
}

/*
 * Returns the number of bytes received. A short read has emptied the socket, so no further read has
 * to say so, nor to find the FIN. The exception is urgent data, which goes unreported while a side
 * is muted.
 */
static size_t note_receive(struct stream *stream, const struct transfer *received)
{
    struct side *from = stream->from;
    int size = received->result;
    if (size < 0) {
        note_read_error(from, size);
        return 0;
    }
    if (hello_is_pending(stream))
        hello_feed(stream->hello, received->bytes, size);

    if (size == COPY_SIZE) {
        stream->bulk = hello_is_pending(stream) ? 0 : THIN_READS_IN_BULK;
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

/*
 * Reading far ahead makes the kernel give the sender's socket megabytes, which a reader that stalls
 * then holds. So a receiver earns its long queue, its pipe and its gathering by reading.
 */
static bool reader_is_proven(const struct stream *stream)
{
    return stream->delivered >= PROVEN_READER;
}

static void size_queue(const struct stream *stream)
{
    struct side *to = stream->to;
    enum send_queue queue = reader_is_proven(stream) ? QUEUE_LONG : QUEUE_SHORT;
    if (to->queue != queue)
        socket_set(to->fd, SOL_TCP, TCP_NOTSENT_LOWAT, queue == QUEUE_SHORT ? SHORT_QUEUE_SIZE : 0);
    to->queue = queue;
}

/* A batch of reads, each into its own part of the buffer, and then a batch of writes. */
static void copy(struct stream **streams, size_t count, struct conveyor *conveyor)
{
    struct transfer reads[BATCH_SIZE], writes[BATCH_SIZE];
    for (size_t i = 0; i < count; i++)
        reads[i] = plan_receive(streams[i], conveyor->buffer + i * COPY_SIZE);
    batch_run(&conveyor->batch, RECEIVE, reads, count);

    struct stream *writers[BATCH_SIZE];
    size_t writer_count = 0;
    for (size_t i = 0; i < count; i++) {
        size_t size = note_receive(streams[i], &reads[i]);
        if (size > 0) {
            if (streams[i]->delivered >= SHORT_QUEUE_SIZE) /* a brief connection saves the call */
                size_queue(streams[i]);
            writes[writer_count] = plan_send(streams[i], streams[i]->to, reads[i].bytes, size);
            writers[writer_count++] = streams[i];
        }
    }
    batch_run(&conveyor->batch, SEND, writes, writer_count);

    for (size_t i = 0; i < writer_count; i++) {
        size_t sent = note_send(writers[i], writers[i]->to, &writes[i]);
        if (sent < writes[i].size)
            hold(writers[i], writes[i].bytes + sent, writes[i].size - sent);
    }
}

static void note_bulk_read(struct stream *stream, size_t size)
{
    if (size >= THIN_READ)
        stream->bulk = THIN_READS_IN_BULK;
    else
        stream->bulk = size > 0 ? stream->bulk - 1 : 0;

    if (size > WIDE_READ)
        stream->wide = NARROW_READS_IN_PIPE;
    else if (stream->wide > 0)
        stream->wide--;
}

/* Bulk without a pipe. Only what was sent is taken from the socket, so nothing is ever held. */
static void copy_in_place(struct stream *stream, struct conveyor *conveyor)
{
    uint8_t *buffer = conveyor->buffer;
    struct side *from = stream->from;
    ssize_t size = recv(from->fd, buffer, PEEK_SIZE, MSG_PEEK);
    if (size < 0) {
        note_read_error(from, -errno);
        return;
    }
    note_bulk_read(stream, size);
    int sent = size > 0 ? transmit(stream, stream->to, buffer, size) : 0;
    conveyor->overflowed |= sent == PEEK_SIZE;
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
            note_write_error(stream->to, -errno);
            return;
        }
        pipe->size -= sent;
        note_delivery(stream, sent);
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
        note_read_error(stream->from, -errno);
        return;
    }
    pipe->size = size;
    note_bulk_read(stream, size);
}

/* Wide reads make the kernel raise the buffer by tens of megabytes, for a later stall to fill. */
static void cap_receive_buffer(struct side *from, const struct conveyor *conveyor)
{
    if (conveyor->can_cap && !from->capped)
        socket_cap_receive_buffer(from->fd, RECEIVE_BUFFER_CAP);
    from->capped = true;
}

static bool is_to_be_copied(const struct stream *stream)
{
    return !stream_holds_bytes(stream) && (!stream->bulk || stream->from->urgent);
}

static void step_alone(struct stream *stream, struct conveyor *conveyor)
{
    size_queue(stream);
    bool deserves_pipe = stream->wide && reader_is_proven(stream);
    if (deserves_pipe)
        cap_receive_buffer(stream->from, conveyor);

    if (stream->parcel) {
        stream_send_parcel(stream, stream->to);
    } else if (stream->pipe) {
        empty_pipe(stream, &conveyor->pipes);
    } else if (deserves_pipe && (stream->pipe = pipes_borrow(&conveyor->pipes))) {
        fill_pipe(stream);
        empty_pipe(stream, &conveyor->pipes);
    } else {
        copy_in_place(stream, conveyor);
    }
}

void streams_step(struct stream **streams, size_t count, struct conveyor *conveyor)
{
    for (size_t next = 0; next < count;) {
        struct stream *copied[BATCH_SIZE];
        size_t size = 0;
        for (; next < count && size < BATCH_SIZE; next++) {
            if (is_to_be_copied(streams[next]))
                copied[size++] = streams[next];
            else
                step_alone(streams[next], conveyor);
        }
        copy(copied, size, conveyor);
    }
}

void stream_read_ahead(struct stream *stream, struct conveyor *conveyor)
{
    if (!stream->from->readable || stream->parcel || stream->ended)
        return;
    struct transfer transfer = plan_receive(stream, conveyor->buffer);
    transfer_run(RECEIVE, &transfer);
    size_t size = note_receive(stream, &transfer);
    if (size > 0)
        hold(stream, conveyor->buffer, size);
}

int stream_send_parcel(struct stream *stream, struct side *to)
{
    struct parcel *parcel = stream->parcel;
    int sent = transmit(stream, to, parcel->bytes + parcel->sent, parcel->size - parcel->sent);
    if (sent > 0)
        parcel->sent += sent;
    if (parcel->sent == parcel->size) {
        free(parcel);
        stream->parcel = NULL;
    }
    return sent;
}

void stream_set_gathering(struct stream *stream, bool gathering)
{
    if (stream->bulk && reader_is_proven(stream) && stream_has_work(stream))
        socket_set(stream->from->fd, SOL_SOCKET, SO_RCVLOWAT, gathering ? GATHERING_SIZE : 1);
}

void stream_finish(struct stream *stream)
{
    stream->finished = true;
    if (shutdown(stream->to->fd, SHUT_WR) < 0)
        note_write_error(stream->to, -errno);
}

void stream_discard(struct stream *stream, struct conveyor *conveyor)
{
    free(stream->parcel);
    if (stream->pipe)
        pipes_return(&conveyor->pipes, stream->pipe);
    stream->parcel = NULL;
    stream->pipe = NULL;
}
