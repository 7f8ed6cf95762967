/*
 * HTTP GET on a libuv loop, with libcurl.
 *
 * The client never resolves a name, follows a redirect, reads a proxy variable or loads the
 * system's CA bundle. It keeps connections and TLS sessions for the next request, and has no timer
 * running while it is idle. No callback runs before http_get has returned.
 */
#pragma once

#include "base/credentials.h"
#include "base/http/tunnel.h"
#include "base/loop.h"

struct http_client;
struct http_transfer;

enum http_outcome {
    HTTP_ANSWERED,    /* a whole response, of whatever status */
    HTTP_REFUSED,     /* nothing listens there */
    HTTP_UNREACHABLE, /* no route to it, or the tunnel failed */
    HTTP_TIMED_OUT,   /* `connected` tells a mute server from a missing host */
    HTTP_TLS_FAILED,  /* it spoke, but the handshake failed or one side distrusts the other */
    HTTP_BROKEN,      /* reset, closed early, or not HTTP */
    HTTP_STOPPED,     /* by on_body */
    HTTP_LOCAL_ERROR, /* memory, descriptors, unusable credentials: says nothing of the server */
};

/* Valid during on_done. */
struct http_result {
    enum http_outcome outcome;
    int status;         /* 0 unless a response began */
    bool connected;     /* TCP was established */
    msec_t elapsed;     /* since http_get */
    msec_t retry_after; /* the Retry-After header, or 0 */
    char cause[256];    /* for people: "connection refused", "HTTP 500" */
    void *certificate;  /* for http_certificate_covers; NULL if the server showed none */
};

/* http_get copies all of it. */
struct http_request {
    struct endpoint address;
    const char *path;   /* with its query */
    const char *accept; /* or NULL */
    bool tls;
    /*
     * May be NULL. With a CA, the certificate must chain to it and cover `address` or
     * `server_name`. Without a CA or without `tls`, nothing is verified and no credential is sent.
     */
    const struct credentials *credentials;
    const struct tunnel *tunnel; /* may be NULL; used only if tunnel_leads_to the address */
    bool connect_only;           /* send nothing: HTTP_ANSWERED with status 0 once connected */
    bool fresh;                  /* a new connection, closed afterwards; costs a handshake */
    msec_t timeout;              /* for the whole transfer; 0: none */

    void *context;
    /*
     * May be NULL. Gets the body in pieces of any size, and returns false to stop. It must not
     * call into the client.
     */
    bool (*on_body)(void *context, int status, const char *data, size_t size);
    /* Called once, unless cancelled; the transfer is gone by then. It may get, cancel and free. */
    void (*on_done)(void *context, const struct http_result *result);
};

int http_client_new(struct http_client **client, uv_loop_t *loop, struct error *error);
/* Cancels the transfers that are left. */
void http_client_free(struct http_client *client);

int http_get(struct http_transfer **transfer, struct http_client *client,
             const struct http_request *request, struct error *error);
/* Accepts NULL. Nothing is called back afterwards. */
void http_cancel(struct http_transfer *transfer);

/* Whether the serving certificate names `ip`. False if `result->certificate` is NULL. */
bool http_certificate_covers(const struct http_result *result, const struct ip *ip);
