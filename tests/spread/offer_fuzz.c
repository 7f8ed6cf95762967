#include "spread/offer.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct offer offer, again;
    uint8_t first[OFFER_MAX_SIZE], second[OFFER_MAX_SIZE];

    if (!offer_decode(&offer, data, size))
        return 0;
    assert(offer.port_count <= SPREAD_MAX_PORTS && offer.path <= STEERING_WORKS);
    size_t length = offer_encode(first, &offer);
    bool decoded = offer_decode(&again, first, length);
    assert(decoded && length <= size);
    size_t second_length = offer_encode(second, &again);
    assert(second_length == length && memcmp(first, second, length) == 0);
    return 0;
}
