/* Runs a pool on the daemon's loop: sends its checks, keeps its time, passes on its decisions. */
#pragma once

#include "backends/host_probe.h"
#include "backends/pool.h"
#include "base/credentials.h"
#include "base/http/tunnel.h"
#include "base/loop.h"

struct checker;

/* All are called on the checker's loop, with no lock held, and never from within a call here. */
struct checker_events {
    void *context;
    /* Carries out the request, and returns how many connections it reset. */
    size_t (*reset)(void *context, const struct reset_request *request);
    /* Whether a backend answers this node; at first one is taken to. May be NULL. */
    void (*can_serve_changed)(void *context, bool can_serve, const char *cause);
    /* As in proxy/keepalive.h. Both may be NULL, and then no host is probed. */
    void (*send_keepalives)(void *context, const struct endpoint *backend);
    void (*collect_keepalives)(void *context, const struct endpoint *backend,
                               struct probe_answers *answers);
    /* The pool may have changed. May be NULL. */
    task_fn ran;
};

/* It does nothing before checker_start. */
int checker_new(struct checker **checker, uv_loop_t *loop, struct pool *pool,
                const struct checker_events *events, struct error *error);
void checker_free(struct checker *checker);
/* Each serving certificate should name `virtual_ips`, which must last until the next such call. */
void checker_start(struct checker *checker, const struct ip *virtual_ips, size_t count);
/* Whether this node holds a VIP, which makes it slower to say that it cannot serve. */
void checker_set_holder(struct checker *checker, bool holder);

/*
 * What checks verify and present, with a CA, and the forward proxy that they go through. Both are
 * borrowed and read in place, and may be NULL. Call it again when the credentials have changed.
 */
void checker_set_access(struct checker *checker, const struct credentials *credentials,
                        const struct tunnel *tunnel);
