/* Reads the parts of a network from the kernel. A failed read leaves the part as it was. */
#pragma once

#include "netlink/network.h"
#include "netlink/request.h"

int dump_links(struct nl_sock *socket, struct network *network);
int dump_addresses(struct nl_sock *socket, struct network *network);
int dump_default_routes(struct nl_sock *socket, struct network *network);

/* These also serve for events. False if the message is about something else. */
bool parse_address(struct nlmsghdr *message, struct link_address *address);
bool parse_default_route(struct nlmsghdr *message, struct default_route *route);
