/* A worker's spare pipes. A stream borrows one only while bytes are in it. */
#pragma once

#include "proxy/capacity.h"

enum { PIPE_SIZE = 1 << 20 };

struct pipe {
    int read_fd, write_fd;
    size_t size; /* of what it holds */
    struct pipe *next;
};

struct pipes {
    struct capacity *capacity;
    struct pipe *spares;
    bool borrowed; /* since the last trim */
    bool refused;  /* by the kernel, since the last trim */
};

/* NULL when they have run out. */
struct pipe *pipes_borrow(struct pipes *pipes);
/* A pipe that is not empty is closed. */
void pipes_return(struct pipes *pipes, struct pipe *pipe);
/* Call it now and then: it closes the spares once none was needed since the last call. */
void pipes_trim(struct pipes *pipes);
void pipes_close_spares(struct pipes *pipes);

/* Takes over a borrowed pipe from before an upgrade. Without memory it closes the descriptors. */
struct pipe *pipe_adopt(struct capacity *capacity, int read_fd, int write_fd, size_t size);
