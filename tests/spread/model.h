/*
 * Nodes that spread, in virtual time: the real flows/ and spread/, joined as vip/ joins them, over
 * a channel that loses and reorders. The kernel's steering and the election are models.
 */
#pragma once

#include "base/random.h"
#include "flows/sync.h"
#include "spread/members.h"
#include "spread/table.h"

enum { MODEL_NODES = 4, MODEL_TUPLES = 48, NO_NODE = -1 };
enum { MODEL_STEP = 5, MODEL_LEASE = SECONDS(3) };

/* What becomes of a packet that no node has a connection for. */
enum { PACKET_DROPPED = -1, PACKET_RESET = -2, PACKET_CIRCLED = -3 };

struct model_kernel {
    struct recent_flow {
        uint32_t member;
        int node;
        msec_t until;
    } recent[MODEL_TUPLES];
    int forwards[MODEL_TUPLES], previous_holder;
    msec_t unsure_until;
    unsigned turn;
    uint32_t round;
    uint32_t connections[MODEL_TUPLES]; /* the client's serial of each that it has, or 0 */
};

struct model_node {
    struct model *model;
    int number;
    bool powered, holds, drained;
    uint64_t session;
    struct model_kernel kernel;

    struct sync *sync; /* NULL without a daemon */
    struct sync_shared shared;
    msec_t deadline;
    bool knows[MODEL_NODES];
    struct spread_table table;
    struct members members;
    struct backend_summary backends;
};

struct model {
    struct rng rng;
    msec_t now, most_delay;
    double loss;
    bool outlasts; /* the kernel alone carries the bytes */
    enum algorithm algorithm;
    struct model_node nodes[MODEL_NODES];
    struct list messages;
    bool tickled[MODEL_TUPLES];
};

/* All nodes run, and node 0 holds the VIP. Fill in the settings first. */
void model_start(struct model *model);
void model_end(struct model *model);
void model_step(struct model *model);

/* A client's SYN that reaches `at`; returns the node that accepts it, or PACKET_DROPPED. */
int model_connect(struct model *model, int at, unsigned tuple, uint32_t serial);
/* Any later packet; returns the node whose socket gets it, or one of PACKET_*. */
int model_send(const struct model *model, int at, unsigned tuple);
void model_close(struct model *model, int node, unsigned tuple);

void model_set_holding(struct model *model, int node, bool holds);
void model_hand_over(struct model *model, int from, int to);
/* Nobody is told of these two. */
void model_cut_power(struct model *model, int node);
void model_kill_daemon(struct model *model, int node);
void model_declare_gone(struct model *model, int node);
void model_start_daemon(struct model *model, int node);
void model_upgrade(struct model *model, int node);
