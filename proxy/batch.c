#include "proxy/batch.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>

/* Linux has had the last of these since 6.1, and a kernel without one refuses the ring. */
enum {
    RING_FLAGS = IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN
};

/* Fewer transfers cost less by plain calls. */
enum { LEAST_BATCH = 4 };

static int open_ring(struct io_uring **made)
{
    if (getenv("CPLB_NO_IO_URING"))
        return -ECANCELED;
    struct io_uring *ring = malloc(sizeof(*ring));
    int result = ring ? io_uring_queue_init(BATCH_SIZE, ring, RING_FLAGS) : -ENOMEM;
    if (result < 0)
        free(ring);
    else
        *made = ring;
    return result;
}

void batch_open(struct batch *batch)
{
    *batch = (struct batch){0};
    batch->refusal = open_ring(&batch->ring);
}

void batch_close(struct batch *batch)
{
    if (batch->ring)
        io_uring_queue_exit(batch->ring);
    free(batch->ring);
    batch->ring = NULL;
}

const char *batch_explain(int refusal)
{
    switch (-refusal) {
    case ECANCELED:
        return "CPLB_NO_IO_URING is set";
    case EINVAL:
        return "it needs Linux 6.1";
    case ENOSYS:
    case EPERM:
    case EACCES:
        return "the kernel or a sandbox does not allow it";
    default:
        return strerror(-refusal);
    }
}

void transfer_run(enum direction direction, struct transfer *transfer)
{
    ssize_t size = direction == SEND
                       ? send(transfer->fd, transfer->bytes, transfer->size, transfer->flags)
                       : recv(transfer->fd, transfer->bytes, transfer->size, transfer->flags);
    transfer->result = size < 0 ? -errno : (int)size;
}

static void enqueue(struct io_uring *ring, enum direction direction, struct transfer *transfer)
{
    /* Without this the ring would wait for a socket, even for one that does not block. */
    int flags = transfer->flags | MSG_DONTWAIT;
    struct io_uring_sqe *entry = io_uring_get_sqe(ring);
    if (direction == SEND)
        io_uring_prep_send(entry, transfer->fd, transfer->bytes, transfer->size, flags);
    else
        io_uring_prep_recv(entry, transfer->fd, transfer->bytes, transfer->size, flags);
    io_uring_sqe_set_data(entry, transfer);
    transfer->result = -EIO; /* if it is taken but never ends, nobody knows what it moved */
}

/* Returns how many of the transfers the kernel took. */
static size_t run_in_ring(struct batch *batch, enum direction direction, struct transfer *transfers,
                          size_t count)
{
    struct io_uring *ring = batch->ring;
    for (size_t i = 0; i < count; i++)
        enqueue(ring, direction, &transfers[i]);
    int taken = io_uring_submit(ring);

    size_t finished = 0;
    struct io_uring_cqe *completion;
    while (io_uring_peek_cqe(ring, &completion) == 0) {
        struct transfer *transfer = io_uring_cqe_get_data(completion);
        transfer->result = completion->res;
        io_uring_cqe_seen(ring, completion);
        finished++;
    }
    /* Only closing the ring is sure to keep the rest from running later. */
    if (finished < count) {
        batch->refusal = taken < 0 ? taken : -EAGAIN;
        batch_close(batch);
    }
    return taken < 0 ? 0 : taken;
}

void batch_run(struct batch *batch, enum direction direction, struct transfer *transfers,
               size_t count)
{
    size_t done = 0;
    if (batch->ring && count >= LEAST_BATCH)
        done = run_in_ring(batch, direction, transfers, count);
    for (; done < count; done++)
        transfer_run(direction, &transfers[done]);
}
