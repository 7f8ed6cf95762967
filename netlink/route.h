/* The moment after an IPv6 address is added. */
#pragma once

#include "base/address.h"
#include "base/clock.h"
#include "netlink/request.h"

/*
 * Even without DAD, the kernel makes the address local only in a worker thread. This waits for
 * that, and gives -EAGAIN at the deadline.
 */
int route_await_local(struct nl_sock *socket, int ifindex, const struct ip *ip, msec_t deadline);
/*
 * Sockets that were connected to the address while another host had it would go on using their
 * cached route to that host, since only the local table has changed. This has them look again.
 */
int route_forget_cached(struct nl_sock *socket, int ifindex, const struct ip *ip);
