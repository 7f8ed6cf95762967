#include "spread/turns.h"

#include "base/random.h"
#include "base/text.h"

#include <math.h>

/* Each turn goes to the least loaded, counting the turns so far and perhaps what is open. */
static struct turns fill(const struct contender *contenders, size_t count, size_t length,
                         bool with_connections, size_t next)
{
    struct turns turns = {0};
    unsigned given[MAX_CONTENDERS] = {0};

    while (turns.count < length) {
        size_t best = count;
        double least = INFINITY;
        for (size_t step = 0; step < count; step++) {
            size_t i = (next + step) % count;
            if (contenders[i].weight == 0)
                continue;
            /* The half puts a light contender's turn amid a heavy one's, and not after them. */
            double load = (given[i] + (with_connections ? contenders[i].connections : 0) + 0.5) /
                          contenders[i].weight;
            if (load < least) {
                best = i;
                least = load;
            }
        }
        if (best == count)
            break;
        turns.items[turns.count++] = best;
        given[best]++;
        next = best + 1;
    }
    return turns;
}

static unsigned greatest_common_divisor(unsigned a, unsigned b)
{
    while (b != 0) {
        unsigned rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

struct turns turns_by_weight(const struct contender *contenders, size_t count)
{
    unsigned total = 0, divisor = 0;

    for (size_t i = 0; i < count; i++) {
        total += contenders[i].weight;
        divisor = greatest_common_divisor(divisor, contenders[i].weight);
    }
    return fill(contenders, count, divisor ? MIN(total / divisor, MAX_TURNS) : 0, false, 0);
}

struct turns turns_by_load(const struct contender *contenders, size_t count, size_t first)
{
    return fill(contenders, count, MAX_TURNS, true, first);
}

struct turns turns_by_address(const struct contender *contenders, size_t count)
{
    struct turns turns = {0};
    double best[MAX_TURNS] = {0};

    for (size_t i = 0; i < count; i++) {
        const struct ip *address = &contenders[i].address;
        struct rng rng = {text_hash(1, (const char *)address->bytes, sizeof(address->bytes))};
        for (size_t turn = 0; turn < MAX_TURNS && contenders[i].weight > 0; turn++) {
            double score = contenders[i].weight / -log(rng_fraction(&rng));
            if (score >= best[turn]) {
                best[turn] = score;
                turns.items[turn] = i;
            }
            turns.count = MAX_TURNS;
        }
    }
    return turns;
}
