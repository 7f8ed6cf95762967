/* The socket options that the proxy uses. One that cannot be set costs speed, never a byte. */
#pragma once

#include "base/address.h"
#include "base/clock.h"

void socket_set(int fd, int level, int option, int value);
/* Finds a dead peer within a minute, and keeps a quiet connection in the tables of firewalls. */
void socket_keep_alive(int fd);
/* Sends a keepalive at the kernel's next tick, if the peer has been silent for a second. */
void socket_hasten_keepalive(int fd);
/* Undoes that once it has left. Those that went unanswered do not shorten the minute. */
void socket_restore_keepalive(int fd);
/* Since the peer's last segment. Negative if the kernel would not ask it for another soon. */
msec_t socket_silence(int fd);
/* Whether the kernel would let a receive buffer grow past this size, and lets it be fixed there. */
bool sockets_can_cap_receive_buffer(int size);
/* Fixes it at that size, unless it is larger already: shrinking it would drop packets. */
void socket_cap_receive_buffer(int fd, int size);
/* Makes the next close send a reset. */
void socket_reset_on_close(int fd);
/* The pending error as a negative errno, or 0. */
int socket_error(int fd);
/* Whether the peer has yet to acknowledge bytes, a final FIN aside. */
bool socket_has_bytes_on_their_way(int fd);
struct endpoint socket_local_address(int fd);
/* The interface by which an accepted connection came, or 0. */
int socket_arrival(int fd, int family);
/* Where the client was going, before any redirect. */
struct endpoint socket_original_address(int fd, const struct ip *client);
