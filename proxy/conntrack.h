/*
 * All VIPs are translated to one address and port. So where a client uses one source port for two
 * of them, the kernel gives the second connection another, and that is the one that accept() names.
 */
#pragma once

#include "base/address.h"

/* The port that the client of an accepted socket really has; `client`'s if the kernel won't say. */
uint16_t conntrack_client_port(int fd, const struct endpoint *client);
