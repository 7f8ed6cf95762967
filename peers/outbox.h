/*
 * Gathers datagrams of one size for one peer, and gives them to the kernel together (UDP
 * segmentation offload). On the wire they are what they would have been one by one, and each peer
 * gets its own in order.
 */
#pragma once

#include "base/loop.h"
#include "base/packet.h"

struct outbox;

int outbox_new(struct outbox **outbox, uv_loop_t *loop);
/* Sends what is left. */
void outbox_free(struct outbox *outbox);

/* As datagram_send, but by the loop's next turn. A failure is a loss like any other. */
void outbox_send(struct outbox *outbox, int fd, const struct packet_info *packet_info,
                 uint16_t port, const void *bytes, size_t size);
/* For before a socket is closed, or the loop stops. `outbox` may be NULL. */
void outbox_flush(struct outbox *outbox);
