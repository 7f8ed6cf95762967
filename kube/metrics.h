/* Sums an API server's answers from the text of its /metrics, piece by piece. It does no I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct answer_counts {
    double total;
    double refused; /* 429 and 5xx */
};

/* All zeros is the start. Its size is all the memory that a scan takes. */
struct metrics_scan {
    struct answer_counts counts;
    bool found;
    size_t length; /* of the line so far; a line that does not fit is skipped */
    char line[1024];
};

void metrics_scan_feed(struct metrics_scan *scan, const char *data, size_t size);

/* The share of refusals among the answers between two readings; negative after a restart. */
double refusal_share(const struct answer_counts *before, const struct answer_counts *after);
