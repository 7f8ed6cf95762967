/*
 * Carries payloads between this node's daemon and the others', and tells it who they are. The
 * election's thread does not read the payloads, and neither thread waits for the other.
 */
#pragma once

#include "base/loop.h"
#include "vip/node.h"

struct node_channel;
struct vip_parts;

/* These run on the election's thread. The channel is made once the protocols have started. */
int node_channel_new(struct node_channel **channel, uv_loop_t *loop, const struct vip_parts *parts,
                     struct error *error);
void node_channel_free(struct node_channel *channel);
/* False, with nothing changed, unless the payload is for the daemon. */
bool node_channel_receive(struct node_channel *channel, const struct instance_settings *settings,
                          const struct ip *peer, const uint8_t *payload, size_t size);
bool node_channel_is_out_of_service(const struct node_channel *channel);

/* The rest is for the daemon's loop. A payload for which a queue has no room is lost. */
void node_channel_send(struct node_channel *channel, const struct node_payload *payload);
/* False if none has arrived. */
bool node_channel_take(struct node_channel *channel, struct node_payload *payload);
/* As of the last node_channel_flush that the election's thread has seen to. */
void node_channel_view(struct node_channel *channel, struct node_view *view);
/* Out of service, this node tells its peers that it cannot serve. */
void node_channel_set_out_of_service(struct node_channel *channel, bool out_of_service);
/* The nodes whose silence is no cause for a warning; the first MAX_PEERS of them count. */
void node_channel_set_excused(struct node_channel *channel, const struct node_id *nodes,
                              size_t count);
/* Has all of that carried out, and the view renewed. */
void node_channel_flush(struct node_channel *channel);
