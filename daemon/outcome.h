/*
 * Answers a command with what has come of it. Some changes take effect later, in nftables or in an
 * external balancer, so the answer waits a while for them, and names whatever is still missing.
 * An upgrade waits for the node to be ready again, but not for what will not come by itself.
 */
#pragma once

#include "base/list.h"
#include "daemon/control.h"
#include "daemon/http/server.h"
#include "vip/vip.h"

typedef struct readiness (*readiness_fn)(void *context);

/* Only outcome.c looks inside. */
struct outcomes {
    struct vip *vip; /* or NULL */
    describe_fn describe;
    readiness_fn readiness;
    void *context;
    struct timer *timer;
    struct list waiting;
};

enum change_kind { CHANGE_RELOAD, CHANGE_UPGRADE, CHANGE_DRAIN };

int outcomes_init(struct outcomes *outcomes, uv_loop_t *loop, struct vip *vip, describe_fn describe,
                  readiness_fn readiness, void *context);
/* Waits no longer. For a stop, while the daemon can still be described. It may be all zeros. */
void outcomes_close(struct outcomes *outcomes);
bool outcomes_are_awaited(const struct outcomes *outcomes);

/* `message` is what to say if all is well. It takes over `warnings`, a list of texts, and `fields`,
 * which is NULL or has more for the answer; its "waiting" is not in effect. */
void outcome_await(struct outcomes *outcomes, struct request *request, enum change_kind kind,
                   const char *message, json_t *warnings, json_t *fields);
