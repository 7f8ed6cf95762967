/*
 * Rereads the spec, and applies all of it that can work or none, without ever blocking the daemon's
 * loop. The rest follows by itself once it can.
 */
#pragma once

#include "daemon/outcome.h"
#include "daemon/waiting.h"

enum { RELOAD_MAX_REQUESTS = 16 };

/* The warning that stands while the last reload has failed. */
#define RELOAD_FAILURE_KEY "reload/failed"

enum reload_state { RELOAD_IDLE, RELOAD_READING, RELOAD_TRYING, RELOAD_APPLYING };

enum reload_flag {
    RELOAD_DRY_RUN = 1 << 0,
    RELOAD_STRICT = 1 << 1, /* changes nothing if a setting would wait for this node */
    RELOAD_FORCE = 1 << 2,  /* nothing waits */
};

/* An attempt has ended. `spec` is in force and the callee's, or is NULL if nothing changed. */
typedef void (*reload_done_fn)(void *context, struct spec *spec);

struct reload_options {
    uv_loop_t *loop;
    struct vip *vip; /* or NULL */
    struct balancer *balancer;
    struct outcomes *outcomes;
    struct waiting *waiting;
    reload_done_fn done;
    void *context;
};

/* Only reload.c looks inside. */
struct reload {
    struct reload_options options;
    enum reload_state state;
    const struct spec *in_force;
    struct timer *timer;
    bool paused;

    struct reload_attempt {
        unsigned flags;
        size_t covered;              /* the first so many requests are its to answer */
        struct job *job;             /* while READING */
        struct candidate *candidate; /* NULL if it applies more of the spec that waits */
        unsigned progress;
        struct spec *next; /* while APPLYING */
        json_t *report;    /* {"changed", "applied", "waiting"} */
        json_t *notes;
    } attempt;

    bool signalled; /* an attempt that nobody waits for is to follow */
    struct reload_request {
        struct request *request;
        unsigned flags;
    } requests[RELOAD_MAX_REQUESTS];
    size_t request_count;
};

/* The spec in force, this one and then each that `done` gets, must last until the next. */
int reload_init(struct reload *reload, const struct spec *spec,
                const struct reload_options *options);
/* Only after `vip` and `balancer` are freed: they may hold a new spec. It may be all zeros. */
void reload_close(struct reload *reload);
/* For a start on kept settings: goes on with the reload to `wanted`, which it takes over. */
int reload_resume(struct reload *reload, struct spec *wanted, struct error *error);

/* Answers `request`, which may be NULL, once the files as they are now have been dealt with. */
void reload_begin(struct reload *reload, struct request *request, unsigned flags);
/* For an upgrade: while paused, no setting that waits is put in force. */
void reload_set_paused(struct reload *reload, bool paused);
/* For a stop. An attempt that is being applied goes on, and ends in `done`; all else is refused. */
void reload_cancel(struct reload *reload);
bool reload_is_running(const struct reload *reload);
