/* A connected TCP socket of any program on this host, known by its two ends. Neither call waits. */
#pragma once

#include "base/address.h"

/* False also where the kernel will not say. */
bool sock_diag_exists(const struct endpoint *local, const struct endpoint *remote);
/* Resets it, as `ss -K` does, where the kernel has INET_DIAG_DESTROY. */
void sock_diag_destroy(const struct endpoint *local, const struct endpoint *remote);
