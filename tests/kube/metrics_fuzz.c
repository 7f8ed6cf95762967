#include "kube/metrics.h"

#include <assert.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct answer_counts none = {0};
    const char *text = (const char *)data;
    struct metrics_scan whole = {0}, halved = {0};
    double share;

    metrics_scan_feed(&whole, text, size);
    metrics_scan_feed(&halved, text, size / 2);
    metrics_scan_feed(&halved, text + size / 2, size - size / 2);
    assert(whole.counts.total == halved.counts.total);
    share = refusal_share(&none, &whole.counts);
    assert(share >= 0 && share <= 1);
    return 0;
}
