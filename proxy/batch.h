/*
 * Many reads, or many writes, in one system call through io_uring.
 *
 * Nothing is ever left in flight: each transfer is over, or has found its socket not ready, by the
 * time that the call returns. So the results are those of recv and send, which stand in wherever
 * io_uring is missing, forbidden or failing.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { BATCH_SIZE = 16 };

enum direction { RECEIVE, SEND };

struct transfer {
    int fd, flags;
    uint8_t *bytes;
    size_t size;
    int result; /* a size, or a negative errno */
};

/* It belongs to the thread that opened it. All zero, it works by plain calls. */
struct batch {
    struct io_uring *ring;
    atomic_int refusal; /* the negative errno for which there is no ring; for any thread */
};

/* CPLB_NO_IO_URING in the environment is a refusal too. */
void batch_open(struct batch *batch);
void batch_close(struct batch *batch);
const char *batch_explain(int refusal);

/* In their order, and at most BATCH_SIZE of them. */
void batch_run(struct batch *batch, enum direction direction, struct transfer *transfers,
               size_t count);
/* One by itself. */
void transfer_run(enum direction direction, struct transfer *transfer);
