/* One request to rtnetlink and its whole answer. The kernel's errno comes back as it was. */
#pragma once

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

typedef int (*answer_fn)(void *context, struct nlmsghdr *answer);

int request_socket_open(struct nl_sock **socket);

/* A message that begins with `header`, or NULL without memory. It has room for any request here. */
struct nl_msg *request_new(int type, int flags, const void *header, size_t size);
/*
 * Sends `request`, which may be NULL, frees it, and gives each answer to `each`, which may be NULL
 * too. A dump that a change interrupted ends in -EINTR.
 */
int request_send(struct nl_sock *socket, struct nl_msg *request, answer_fn each, void *context);
