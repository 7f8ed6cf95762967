/*
 * What a node tells each peer about spread in one instance: how much it would serve and, if it is
 * the holder, what it sends that peer. docs/protocols.md has the layout. Each is whole, so none is
 * acknowledged.
 */
#pragma once

#include "base/spread.h"
#include "paths/table.h"

enum { OFFER_MAX_SIZE = 128 };

struct port_weight {
    uint16_t port;
    uint16_t weight;
};

struct offer {
    msec_t made_at; /* on the sender's clock, to put its offers in order */
    msec_t lease;   /* for which its kernel serves on without its daemon, or 0 */
    size_t port_count;
    struct port_weight ports[SPREAD_MAX_PORTS];
    bool wants_offer; /* the sender has none from the receiver */
    bool refilling;

    /* A holder's, about the receiver. */
    bool holds;
    bool takes_api; /* it is among those that get new connections to the API port */
    bool steered;   /* the holder's kernel may send it a new connection to any port */
    enum steering_path path;
};

/* 0 for a port that it lacks. */
unsigned offer_weight(const struct offer *offer, uint16_t port);

/* Returns the payload's size. */
size_t offer_encode(uint8_t bytes[OFFER_MAX_SIZE], const struct offer *offer);
/* False unless the payload is a whole offer. */
bool offer_decode(struct offer *offer, const uint8_t *payload, size_t size);
