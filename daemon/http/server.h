/* The read-only HTTP endpoint: the page, the probes, the metrics and /status, all from one status.
 */
#pragma once

#include "base/address.h"
#include "base/fd_store.h"
#include "base/loop.h"

enum { HTTP_MAX_CLIENTS = 16 };

typedef json_t *(*describe_fn)(void *context);

/* Only server.c looks inside. */
struct http_server {
    uv_loop_t *loop;
    describe_fn describe;
    void *context;
    struct endpoint address;
    int listener;
    struct MHD_Daemon *mhd;
    struct watch *listener_watch, *mhd_watch;
    struct timer *retry, *tick;
    struct http_peer {
        int fd; /* the library's */
        msec_t since;
    } clients[HTTP_MAX_CLIENTS];
    size_t client_count; /* oldest first */
};

/* Close `server` even if this fails. A zeroed one may be closed too. */
int http_server_init(struct http_server *server, uv_loop_t *loop, describe_fn describe,
                     void *context);
void http_server_close(struct http_server *server);

/*
 * Moves to `address`; port 0 turns it off. `saved` is from http_server_save, or NULL. After a
 * failure a warning stands, and the server keeps trying.
 */
int http_server_listen(struct http_server *server, const struct endpoint *address,
                       const json_t *saved, struct error *error);
json_t *http_server_save(const struct http_server *server, struct fd_store *fd_store);
