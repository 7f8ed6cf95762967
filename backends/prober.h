/* Sends health checks, and says how each ended. It lives on one loop. */
#pragma once

#include "backends/check_schedule.h"
#include "base/credentials.h"
#include "base/http/tunnel.h"

struct prober;

struct prober_options {
    uv_loop_t *loop;
    /* It may not call the prober. A skipped check may end within the call that began it. */
    void (*ended)(void *context, const struct check *check, enum check_result result,
                  const char *cause);
    void *context;
    bool quiet; /* it leaves the warnings alone */
};

int prober_new(struct prober **prober, const struct prober_options *options, struct error *error);
void prober_free(struct prober *prober);

/* Each serving certificate should name these, which must last until the next such call. */
void prober_set_virtual_ips(struct prober *prober, const struct ip *virtual_ips, size_t count);
/*
 * Both are borrowed and read in place, and may be NULL. The first check of a port after this call
 * reads the credentials only as it is sent.
 */
void prober_set_access(struct prober *prober, const struct credentials *credentials,
                       const struct tunnel *tunnel);

/* It replaces any check of the same backend and port that is in flight. */
void prober_send(struct prober *prober, const struct check *check, msec_t now);
/* Forgets the backends that are not checked any more. */
void prober_sweep(struct prober *prober, msec_t now);
