/* libmicrohttpd parses and answers; the listener is ours, so that it can outlive an upgrade. */
#include "daemon/http/server.h"
#include "base/cleanup.h"
#include "base/events.h"
#include "base/json.h"
#include "base/listener.h"
#include "daemon/http/metrics.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdio.h>
#include <string.h>

#define OPENMETRICS "application/openmetrics-text"
#define PLAIN_TEXT "text/plain; charset=utf-8"

/* page.html, which the build turns into a string. */
extern const char status_page[];

enum {
    REQUEST_MEMORY = 32 * 1024,
    REQUEST_DEADLINE_MS = 10000,
    RELISTEN_MS = 2000,
    ACCEPT_PAUSE_MS = 100,
};

#define WARNING_KEY "http"

static unsigned write_page(FILE *out, UNUSED const json_t *status)
{
    fputs(status_page, out);
    return MHD_HTTP_OK;
}

static unsigned write_status(FILE *out, const json_t *status)
{
    if (json_dumpf(status, out, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) < 0)
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    fputc('\n', out);
    return MHD_HTTP_OK;
}

static unsigned write_metrics(FILE *out, const json_t *status)
{
    metrics_write(out, status, METRICS_PROMETHEUS);
    return MHD_HTTP_OK;
}

static unsigned write_openmetrics(FILE *out, const json_t *status)
{
    metrics_write(out, status, METRICS_OPENMETRICS);
    return MHD_HTTP_OK;
}

/*
 * The daemon's own health, as a liveness probe wants it: the answer has passed through every
 * thread. Dead backends or a link that is down are not mended by a restart, so they do not count.
 */
static unsigned write_health(FILE *out, const json_t *status)
{
    bool stopping = json_is_true(json_object_get(status, "stopping"));
    fputs(stopping ? "stopping\n" : "ok\n", out);
    return stopping ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
}

static unsigned write_readiness(FILE *out, const json_t *status)
{
    bool ready = json_flag_at(status, "ready");
    fprintf(out, "%s\n", ready ? "ok" : json_text_at(status, "readyCause"));
    return ready ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
}

static const struct http_path {
    const char *path, *type;
    unsigned (*write)(FILE *out, const json_t *status);
} paths[] = {
    {"/", "text/html; charset=utf-8", write_page},
    {"/healthz", PLAIN_TEXT, write_health},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics},
    {"/openmetrics", OPENMETRICS "; version=1.0.0; charset=utf-8", write_openmetrics},
    {"/readyz", PLAIN_TEXT, write_readiness},
    {"/status", "application/json", write_status},
};

/*
 * Prometheus prefers OpenMetrics but takes either, and would lose a released name by the switch. So
 * /metrics is OpenMetrics only for a client that takes nothing else.
 */
static const char *negotiate(struct MHD_Connection *connection, const char *path)
{
    const char *accept =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_ACCEPT);
    bool insists = accept && strcasestr(accept, OPENMETRICS) && !strcasestr(accept, "text/") &&
                   !strstr(accept, "*/*");
    return insists && strcmp(path, "/metrics") == 0 ? "/openmetrics" : path;
}

/* Returns the HTTP status, or 0 without memory. */
static unsigned write_body(const struct http_server *server, const char *method, const char *path,
                           FILE *out, const char **type)
{
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        fputs("this endpoint is read-only\n", out);
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    }
    for (const struct http_path *known = paths; known < paths + ARRAY_SIZE(paths); known++) {
        if (strcmp(known->path, path) != 0)
            continue;
        json_auto_t *status = server->describe(server->context);
        *type = known->type;
        return status ? known->write(out, status) : 0;
    }
    fputs("not found; there are /, /healthz, /metrics, /openmetrics, /readyz and /status\n", out);
    return MHD_HTTP_NOT_FOUND;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, UNUSED const char *version,
                                  UNUSED const char *upload, UNUSED size_t *upload_size,
                                  UNUSED void **state)
{
    AUTO_FREE char *body = NULL;
    size_t size;
    FILE *out = open_memstream(&body, &size);
    if (!out)
        return MHD_NO;
    const char *type = PLAIN_TEXT;
    unsigned status = write_body(context, method, negotiate(connection, path), out, &type);
    bool failed = status == 0 || ferror(out);
    if (fclose(out) != 0 || failed)
        return MHD_NO;
    struct MHD_Response *response =
        MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;

    const char *const headers[][2] = {
        {MHD_HTTP_HEADER_CONTENT_TYPE, type},
        {MHD_HTTP_HEADER_ALLOW, "GET, HEAD"},
        {MHD_HTTP_HEADER_CACHE_CONTROL, "no-store"},
        {MHD_HTTP_HEADER_CONNECTION, "close"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy", "default-src 'none'; connect-src 'self'; img-src data:; "
                                    "script-src 'unsafe-inline'; style-src 'unsafe-inline'"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(headers); i++)
        MHD_add_response_header(response, headers[i][0], headers[i][1]);
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static void forget_client(struct http_server *server, size_t index)
{
    server->client_count--;
    for (; index < server->client_count; index++)
        server->clients[index] = server->clients[index + 1];
}

/* The library sees the end of the stream, and closes. */
static void close_oldest(struct http_server *server)
{
    shutdown(server->clients[0].fd, SHUT_RDWR);
    forget_client(server, 0);
}

/* Slow clients lose their place to newer ones, so they cannot keep a scraper out. */
static void on_connection(void *context, struct MHD_Connection *connection, UNUSED void **state,
                          enum MHD_ConnectionNotificationCode change)
{
    struct http_server *server = context;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        if (server->client_count == HTTP_MAX_CLIENTS)
            close_oldest(server);
        server->clients[server->client_count++] = (struct http_peer){fd, clock_now()};
        return;
    }
    for (size_t i = 0; i < server->client_count; i++)
        if (server->clients[i].fd == fd)
            forget_client(server, i);
}

static void run_mhd(void *context)
{
    struct http_server *server = context;
    while (server->client_count > 0 &&
           clock_now() >= server->clients[0].since + REQUEST_DEADLINE_MS)
        close_oldest(server);
    MHD_run(server->mhd);

    msec_t next = server->client_count > 0 ? server->clients[0].since + REQUEST_DEADLINE_MS : NEVER;
    MHD_UNSIGNED_LONG_LONG wait;
    if (MHD_get_timeout(server->mhd, &wait) == MHD_YES)
        next = MIN(next, clock_now() + (msec_t)wait);
    timer_at(server->tick, next);
}

static void on_mhd_ready(void *context, UNUSED int events)
{
    run_mhd(context);
}

static void on_listener(void *context, UNUSED int events)
{
    struct http_server *server = context;
    union socket_address peer;
    socklen_t size = sizeof(peer);
    int fd = accept4(server->listener, &peer.any, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
        /* Out of descriptors, the listener stays readable: wait rather than spin. */
        watch_set(server->listener_watch, 0);
        timer_after(server->retry, ACCEPT_PAUSE_MS);
        return;
    }
    MHD_add_connection(server->mhd, fd, &peer.any, size);
    run_mhd(server);
}

static void stop_listening(struct http_server *server)
{
    watch_free(server->listener_watch);
    watch_free(server->mhd_watch);
    server->listener_watch = server->mhd_watch = NULL;
    if (server->mhd)
        MHD_stop_daemon(server->mhd);
    server->mhd = NULL;
    server->client_count = 0;
    fd_close(&server->listener);
    timer_at(server->tick, NEVER);
}

static int start_mhd(struct http_server *server)
{
    server->mhd = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, on_request, server,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)REQUEST_MEMORY, MHD_OPTION_CONNECTION_LIMIT,
        2U * HTTP_MAX_CLIENTS, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_END);
    if (!server->mhd)
        return -ENOMEM;
    int fd = MHD_get_daemon_info(server->mhd, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int result = watch_new(&server->mhd_watch, server->loop, fd, on_mhd_ready, server);
    if (result < 0)
        return result;
    return watch_new(&server->listener_watch, server->loop, server->listener, on_listener, server);
}

static int try_listening(struct http_server *server, const json_t *saved, struct error *error)
{
    server->listener =
        saved ? fd_store_take(saved) : listener_open(&server->address, HTTP_MAX_CLIENTS * 4);
    int result = server->listener < 0 ? server->listener : start_mhd(server);
    if (result == 0) {
        warning_clear(WARNING_KEY);
        return 0;
    }
    stop_listening(server);
    struct error why;
    error_system(&why, result, "cannot serve HTTP on %s", ENDPOINT_TEXT(&server->address));
    warning_raise(WARNING_KEY, "%s; free the port, or change cplb.http.listen", why.message);
    timer_after(server->retry, RELISTEN_MS);
    return error_set(error, result, "%s", why.message);
}

static void on_retry(void *context)
{
    struct http_server *server = context;
    if (server->listener >= 0)
        watch_set(server->listener_watch, UV_READABLE);
    else
        try_listening(server, NULL, NULL);
}

int http_server_listen(struct http_server *server, const struct endpoint *address,
                       const json_t *saved, struct error *error)
{
    if (server->listener >= 0 && endpoint_equal(address, &server->address))
        return 0;
    stop_listening(server);
    timer_at(server->retry, NEVER);
    server->address = *address;
    if (address->port != 0)
        return try_listening(server, saved, error);
    warning_clear(WARNING_KEY);
    return 0;
}

json_t *http_server_save(const struct http_server *server, struct fd_store *fd_store)
{
    return server->listener >= 0 ? fd_store_keep(fd_store, server->listener) : json_null();
}

int http_server_init(struct http_server *server, uv_loop_t *loop, describe_fn describe,
                     void *context)
{
    *server = (struct http_server){loop, describe, context, .listener = -1};
    int result = timer_new(&server->retry, loop, on_retry, server);
    return result < 0 ? result : timer_new(&server->tick, loop, run_mhd, server);
}

void http_server_close(struct http_server *server)
{
    if (server->tick)
        stop_listening(server);
    timer_free(server->retry);
    timer_free(server->tick);
}
