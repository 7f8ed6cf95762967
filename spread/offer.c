#include "spread/offer.h"

#include "base/packet.h"

enum { OFFER_VERSION = 1, TYPE_OFFER = 6 };
enum { WANTS_OFFER = 1, REFILLING = 1 << 1, HOLDS = 1 << 2, TAKES_API = 1 << 3, STEERED = 1 << 4 };

unsigned offer_weight(const struct offer *offer, uint16_t port)
{
    for (size_t i = 0; i < offer->port_count; i++)
        if (offer->ports[i].port == port)
            return offer->ports[i].weight;
    return 0;
}

size_t offer_encode(uint8_t bytes[OFFER_MAX_SIZE], const struct offer *offer)
{
    struct writer writer = {bytes, .capacity = OFFER_MAX_SIZE};
    unsigned flags = (offer->wants_offer ? WANTS_OFFER : 0) | (offer->refilling ? REFILLING : 0) |
                     (offer->holds ? HOLDS : 0) | (offer->takes_api ? TAKES_API : 0) |
                     (offer->steered ? STEERED : 0);
    write_number(&writer, OFFER_VERSION, 1);
    write_number(&writer, TYPE_OFFER, 1);
    write_number(&writer, offer->made_at, 8);
    write_number(&writer, flags, 1);
    write_number(&writer, offer->path, 1);
    write_number(&writer, offer->lease, 2);
    write_number(&writer, offer->port_count, 1);
    for (size_t i = 0; i < offer->port_count; i++) {
        write_number(&writer, offer->ports[i].port, 2);
        write_number(&writer, offer->ports[i].weight, 2);
    }
    return writer.size;
}

/* Ports past the limit, and whatever follows the known fields, belong to a later release. */
bool offer_decode(struct offer *offer, const uint8_t *payload, size_t size)
{
    struct reader reader = {payload, size};
    uint64_t version = read_number(&reader, 1), type = read_number(&reader, 1);
    if (version != OFFER_VERSION || type != TYPE_OFFER)
        return false;

    *offer = (struct offer){.made_at = (msec_t)read_number(&reader, 8)};
    uint64_t flags = read_number(&reader, 1), path = read_number(&reader, 1);
    offer->wants_offer = flags & WANTS_OFFER;
    offer->refilling = flags & REFILLING;
    offer->holds = flags & HOLDS;
    offer->takes_api = flags & TAKES_API;
    offer->steered = flags & STEERED;
    offer->path = path > STEERING_WORKS ? STEERING_UNTESTABLE : path;
    offer->lease = (msec_t)read_number(&reader, 2);
    uint64_t count = read_number(&reader, 1);
    offer->port_count = MIN(count, SPREAD_MAX_PORTS);
    for (size_t i = 0; i < offer->port_count; i++) {
        offer->ports[i].port = read_number(&reader, 2);
        offer->ports[i].weight = read_number(&reader, 2);
    }
    return !reader.failed;
}
