#include "proxy/former.h"

#include "proxy/admission.h"

enum { LINGER = 2000, LOOK_INTERVAL = 10 };

static void drain(struct worker *worker, void *entrance)
{
    admission_drain(worker, entrance);
}

static void serve_queue(struct former_entrance *former)
{
    if (former->entrance && former->crew->running && entrance_queue_length(former->entrance) > 0)
        worker_call(former->crew->workers[0], drain, former->entrance);
}

void former_close(struct former_entrance *former)
{
    serve_queue(former);
    entrance_free(former->entrance);
    former->entrance = NULL;
}

static void on_timer(void *context)
{
    struct former_entrance *former = context;
    if (!former->entrance || clock_now() >= former->closes_at) {
        former_close(former);
        return;
    }
    serve_queue(former);
    timer_after(former->timer, LOOK_INTERVAL);
}

void former_keep(struct former_entrance *former, struct entrance *entrance,
                 const struct endpoint *address)
{
    former_close(former);
    if (!entrance)
        return;
    entrance_vacate(entrance);
    former->entrance = entrance;
    former->address = *address;
    former->closes_at = clock_now() + LINGER;
    timer_after(former->timer, 0);
}

int former_init(struct former_entrance *former, uv_loop_t *loop, struct crew *crew)
{
    *former = (struct former_entrance){.crew = crew};
    return timer_new(&former->timer, loop, on_timer, former);
}

void former_deinit(struct former_entrance *former)
{
    timer_free(former->timer);
    entrance_free(former->entrance);
}
