/* The netlink sockets to nftables: one for transactions, and one that hears of other programs'. */
#pragma once

#include "base/error.h"

#include <libmnl/libmnl.h>
#include <stdbool.h>

/* Opens a new one, or takes over `fd` if that is not negative. */
int nft_socket_open(struct mnl_socket **socket, int fd);
void nft_socket_close(struct mnl_socket *socket);

/* Hears of every change but those made through `own`. */
int nft_monitor_open(struct mnl_socket **monitor, const struct mnl_socket *own);
/* Reads what is queued, and says whether one of cplb's tables may have been touched. */
bool nft_monitor_read(struct mnl_socket *monitor);

/* Whether a failure says that the kernel has no such table, or no such feature. */
bool nft_is_missing(int code);
/* Says what a failure of either, or of a transaction, means to an operator. */
int nft_explain(struct error *error, int code);
