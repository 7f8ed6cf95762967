#pragma once

#include <libmnl/libmnl.h>

enum { REDIRECT, HANDOVER_IPV4, HANDOVER_IPV6, TABLE_COUNT };
extern const uint8_t TABLE_FAMILIES[TABLE_COUNT]; /* NFPROTO_* */

/* Returns how many of them there were. */
int tables_delete(struct mnl_socket *socket);
