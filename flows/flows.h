/*
 * What becomes of clients' connections when a VIP moves.
 *
 * Every node tells its peers which connections it serves. While a peer that gave up the VIP lives,
 * the packets of its connections are forwarded to it; once it is gone, the holder sends tickle ACKs
 * to its clients so that they reconnect. An instance is known by its settings
 * (settings_same_instance), and a peer by its address in it.
 *
 * Everything here runs on the election's thread but flows_note. Only flows_save, and flows_new with
 * what it saved, walk a whole table. Any other call does at most a slice of the work that it
 * causes, and the rest follows in later turns of the loop.
 */
#pragma once

#include "base/loop.h"
#include "flows/interface.h"

#include <jansson.h>

struct flows;

/*
 * Needs CAP_NET_RAW, and calls no callback. `saved` is from flows_save, or NULL; its forwards are
 * given anew from an instance's first flows_update on.
 */
int flows_new(struct flows **flows, uv_loop_t *loop, const struct instance_settings *instances,
              size_t count, const struct flows_callbacks *callbacks, const json_t *saved,
              struct error *error);
/* Calls no callback. */
void flows_free(struct flows *flows);

/* Changes nothing, and replaces an earlier preparation. After success, commit or cancel. */
int flows_prepare_reload(struct flows *flows, const struct instance_settings *instances,
                         size_t count, struct error *error);
/* Instances that stay keep their flows. */
void flows_commit_reload(struct flows *flows);
/* Harmless if nothing is prepared. */
void flows_cancel_reload(struct flows *flows);

/* From any thread. It takes a lock that nobody holds for longer than an append. */
void flows_note(struct flows *flows, const struct flow *flow, bool open);

/* Whenever the view may have changed; it is cheap when it has not. */
void flows_update(struct flows *flows, const struct flows_view *view);
void flows_receive(struct flows *flows, const struct instance_settings *instance,
                   const struct ip *peer, const void *payload, size_t size);

/*
 * This node has become master, and `previous`, which lives, has given way: by a handover, by
 * resigning or to preemption. Call it before the VIPs are added, and put what forward_unknown asks
 * for into the kernel before them too, or handshakes in flight are reset. An unset `previous`
 * ends that.
 */
void flows_inherit(struct flows *flows, const struct instance_settings *instance,
                   const struct ip *previous);
/*
 * The peer serves no connection any more: its host is dead, its daemon said goodbye, or this node
 * took the VIP because it fell silent. Not for a daemon that is only late with its heartbeats.
 */
void flows_peer_gone(struct flows *flows, const struct instance_settings *instance,
                     const struct ip *peer);
/* The same for its daemon alone, where its kernel serves on: its flows are forwarded until then. */
void flows_peer_orphaned(struct flows *flows, const struct instance_settings *instance,
                         const struct ip *peer, msec_t until);
/*
 * This node has lost the VIP in a way that breaks its connections: it lost a split brain, or the
 * new holder is not on the channel. They are reset, and the holder tickles their clients.
 */
void flows_abandon(struct flows *flows, const struct instance_settings *instance);
/* Sends at once what waits for the next batch: call it just before handing over or resigning. */
void flows_flush(struct flows *flows);

/* Of the replica of `peer`'s table, or of this node's own if that is NULL. */
struct flows_standing flows_standing(struct flows *flows, const struct instance_settings *instance,
                                     const struct ip *peer);

/* A peer on the channel that has not been sent all of this node's table, or whose own has not all
 * arrived; else NULL. */
const struct ip *flows_lagging_peer(struct flows *flows, const struct instance_settings *instance);

/* {"own", "replicated", "forwarded", "tickled", ...}, for the status's "channel"."flows". */
json_t *flows_describe(const struct flows *flows);
/* Changes nothing, and keeps no descriptor. */
json_t *flows_save(struct flows *flows);
