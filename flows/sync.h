/*
 * One instance's flows: this node's, which it publishes to its peers, and its replicas of theirs.
 *
 * Pure: events and the time come in, and actions go out through the callbacks. After any events,
 * call sync_run, and again when the deadline that it returned has come.
 */
#pragma once

#include "flows/interface.h"
#include "flows/tickle.h"
#include "flows/wire.h"

struct sync;

/* How many flows may be looked at in one turn of the loop. */
enum { SYNC_SLICE = 2048 };

/* What the syncs of all instances have in common. Their owner keeps it up to date. */
struct sync_shared {
    struct flows_callbacks callbacks;
    uint32_t budget; /* what is left of this turn's slice */
    /* Notes are numbered from 1: the last that was made, and the last that sync_note was given. */
    uint64_t last_queued, last_noted;
    unsigned loading; /* how many syncs are; they count it themselves */
};

struct flow_counts {
    uint64_t own, replicated, forwarded; /* at present */
    uint64_t tickled;                    /* clients of dead connections */
    uint64_t missed;                     /* flows left out for want of room */
    uint64_t repairs;                    /* times that a peer was asked to resend */
    uint64_t rejected;                   /* messages that could not be read */
};

/* `seed` must be random. `saved` is from sync_save on the same clock, or NULL. */
int sync_new(struct sync **sync, struct sync_shared *shared,
             const struct instance_settings *instance, uint64_t seed, const json_t *saved,
             msec_t now);
/* Takes no action. */
void sync_free(struct sync *sync);

const struct instance_settings *sync_instance(const struct sync *sync);
void sync_reload(struct sync *sync, const struct instance_settings *instance);
/* Ends all forwarding. Give it no more events, and run it until its deadline is NEVER. */
void sync_withdraw(struct sync *sync, msec_t now);

/* The notes that follow `last_noted`, whichever instance they are for. */
void sync_note(struct sync *sync, const struct flow_note *notes, size_t count);
/* These are explained at their namesakes in flows.h. */
void sync_update(struct sync *sync, const struct flows_view *view, msec_t now);
void sync_receive(struct sync *sync, const struct ip *peer, const uint8_t *message, size_t size,
                  msec_t now);
void sync_inherit(struct sync *sync, const struct ip *previous, msec_t now);
void sync_peer_gone(struct sync *sync, const struct ip *peer, msec_t now);
void sync_peer_orphaned(struct sync *sync, const struct ip *peer, msec_t until, msec_t now);
void sync_abandon(struct sync *sync, msec_t now);

/* Does what is due, gives the tickle ACKs to send, and returns the next deadline. */
msec_t sync_run(struct sync *sync, struct tickle_burst *burst, msec_t now);

struct flows_standing sync_standing(const struct sync *sync, const struct ip *peer);
const struct ip *sync_lagging_peer(const struct sync *sync);
/* Adds to the counts. */
void sync_count(const struct sync *sync, struct flow_counts *counts);
json_t *sync_save(const struct sync *sync);
