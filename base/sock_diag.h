/* A connected TCP socket of any program on this host, known by its two ends. Neither call waits. */
#pragma once

#include "base/address.h"

enum sock_presence {
    SOCKET_UNKNOWN, /* nothing listens either, or the kernel will not say */
    SOCKET_GONE,    /* only the listener is there; one in a VRF looks so too */
    SOCKET_EXISTS,
};

enum sock_presence sock_diag_find(const struct endpoint *local, const struct endpoint *remote);
/* Resets it, as `ss -K` does, where the kernel has INET_DIAG_DESTROY. */
void sock_diag_destroy(const struct endpoint *local, const struct endpoint *remote);
