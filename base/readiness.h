/* Whether a node is ready, gathered from its parts. Each adds what it lacks. Zeroed, it is ready.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct readiness {
    bool pending;       /* something is lacking that should come by itself within seconds */
    bool failed;        /* something is lacking that may not */
    struct error cause; /* the first failure, or else the first that is pending */
};

void readiness_pend(struct readiness *readiness, const char *format, ...) PRINTF_LIKE(2, 3);
void readiness_fail(struct readiness *readiness, const char *format, ...) PRINTF_LIKE(2, 3);

static inline bool readiness_is_ready(const struct readiness *readiness)
{
    return !readiness->pending && !readiness->failed;
}
