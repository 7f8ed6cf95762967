/*
 * Each check opens a new connection, since a kept one would hide a closed listener. A handshake
 * with credentials costs milliseconds, though, so while a server keeps answering, most such checks
 * only connect, and then ask on a connection that is kept.
 *
 * Credentials can only improve a result: a server that refuses them, or whose certificate cannot be
 * verified, is asked again without them, and the trouble becomes a warning.
 */
#include "backends/prober.h"

#include "backends/repeats.h"
#include "base/events.h"
#include "base/http/client.h"
#include "base/list.h"
#include "base/text.h"
#include "kube/readyz.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* After credentials have failed, the next attempt with them waits this long, or for new ones. */
#define ANONYMOUS_FOR SECONDS(10)
/* How long one good handshake vouches for the server's TLS. */
#define REUSE_FOR SECONDS(10)

#define WARNING(session, topic) TEXT("check %s " topic, ENDPOINT_TEXT(&(session)->check.address))

enum step {
    STEP_CONNECT, /* connect, and no more */
    STEP_REQUEST, /* on a new connection */
    STEP_REUSE,   /* on a kept one, after STEP_CONNECT */
};

/* The checks of one port of one backend. It lasts a while past the latest, and then goes. */
struct check_session {
    struct list link;
    struct prober *prober;
    struct check check;
    struct http_transfer *transfer; /* NULL between checks */
    struct repeats *repeats;        /* NULL unless the check in flight asks for them */
    enum step step;
    bool with_credentials;
    msec_t deadline, anonymous_until, reuse_until;
    struct readyz_reader readyz; /* of the latest answer */
    char credentials_error[256]; /* why the attempt with credentials failed, within this check */
};

struct prober {
    struct prober_options options;
    struct http_client *client;
    struct list sessions;
    const struct credentials *credentials;
    const struct tunnel *tunnel;
    const struct ip *virtual_ips;
    size_t virtual_ip_count;
};

static struct check_session *session_of(struct list *link)
{
    return CONTAINER_OF(link, struct check_session, link);
}

/* A warning that no check renews goes by itself, as when its backend has left the list. */
static msec_t warning_lifetime(const struct check *check)
{
    return ANONYMOUS_FOR + 2 * (check->how.interval + check->how.timeout);
}

static void end_repeats(struct check_session *session)
{
    session->check.repeat_answered = repeats_answered(session->repeats);
    repeats_free(session->repeats);
    session->repeats = NULL;
}

static void session_free(struct check_session *session)
{
    http_cancel(session->transfer);
    end_repeats(session);
    list_remove(&session->link);
    free(session);
}

static void check_certificate(const struct check_session *session, const struct http_result *result)
{
    const struct prober *prober = session->prober;

    for (size_t i = 0; i < prober->virtual_ip_count; i++) {
        if (http_certificate_covers(result, &prober->virtual_ips[i]))
            continue;
        warning_raise_as(
            (struct fault){FAULT_CERTIFICATE, session->check.address.ip},
            WARNING(session, "certificate"), warning_lifetime(&session->check),
            "the certificate of %s does not name the VIP %s, so clients of that address "
            "will reject it; add the VIP to its SANs (spec.api.sans in k0s)",
            ENDPOINT_TEXT(&session->check.address), IP_TEXT(&prober->virtual_ips[i]));
        return;
    }
    warning_clear(WARNING(session, "certificate"));
}

/* A server can demand credentials in TLS too, with an alert such as "certificate required". */
static bool is_denial(const struct http_result *result)
{
    if (result->outcome == HTTP_TLS_FAILED)
        return strstr(result->cause, " alert ") && strstr(result->cause, " certificate");
    return result->outcome == HTTP_ANSWERED && (result->status == 401 || result->status == 403);
}

static enum check_result classify(const struct check_session *session,
                                  const struct http_result *result)
{
    if (is_denial(result))
        return CHECK_ALIVE;
    if (result->outcome == HTTP_ANSWERED &&
        (session->check.how.type == HEALTH_TCP || result->status / 100 == 2))
        return CHECK_READY;
    if (result->outcome == HTTP_TLS_FAILED || result->status != 0)
        return CHECK_UNREADY;
    if (result->outcome == HTTP_REFUSED || result->outcome == HTTP_UNREACHABLE ||
        !result->connected)
        return CHECK_UNREACHABLE;
    return CHECK_SILENT;
}

static void end(const struct prober *prober, const struct check *check, enum check_result result,
                const char *cause)
{
    prober->options.ended(prober->options.context, check, result, cause);
}

static void report(const struct check_session *session, const struct http_result *result)
{
    const struct health_settings *how = &session->check.how;
    enum check_result outcome = classify(session, result);
    char cause[sizeof(how->path) + sizeof(result->cause) + 64];

    if (outcome == CHECK_READY && how->type == HEALTH_TCP)
        snprintf(cause, sizeof(cause), "it accepts connections");
    else if (outcome == CHECK_ALIVE)
        snprintf(cause, sizeof(cause), "alive, but readiness is unknown: %s", result->cause);
    else if (result->outcome == HTTP_ANSWERED)
        snprintf(cause, sizeof(cause), "%s answered %d%s", how->path, result->status,
                 readyz_describe(&session->readyz).text);
    else
        snprintf(cause, sizeof(cause), "a check failed: %s%s", result->cause,
                 session->check.repeat_answered ? ", though a repeat was answered" : "");
    end(session->prober, &session->check, outcome, cause);
}

static void skip(const struct check *check, struct prober *prober, const char *cause)
{
    if (!prober->options.quiet)
        warning_raise_for("checks skipped", warning_lifetime(check),
                          "health checks cannot be sent, so backends keep their state: %s", cause);
    end(prober, check, CHECK_SKIPPED, cause);
}

static bool on_body(void *context, int status, const char *data, size_t size)
{
    if (status / 100 != 2)
        readyz_read(&((struct check_session *)context)->readyz, data, size);
    return true;
}

static void on_done(void *context, const struct http_result *result);

static struct http_request request_for(struct check_session *session, enum step step, msec_t now)
{
    const struct prober *prober = session->prober;
    const struct health_settings *how = &session->check.how;

    return (struct http_request){
        .address = session->check.address,
        .path = step == STEP_CONNECT ? "/" : how->path,
        .tls = step != STEP_CONNECT && how->type == HEALTH_HTTPS,
        .credentials = session->with_credentials ? prober->credentials : NULL,
        .tunnel = prober->tunnel,
        .connect_only = step == STEP_CONNECT,
        .fresh = step != STEP_REUSE,
        .timeout = MAX(session->deadline - now, 1),
        .context = session,
        .on_body = on_body,
        .on_done = on_done,
    };
}

static void begin(struct check_session *session, enum step step, msec_t now)
{
    struct prober *prober = session->prober;
    const struct http_request request = request_for(session, step, now);
    struct error error;

    session->step = step;
    session->readyz = (struct readyz_reader){0};
    if (http_get(&session->transfer, prober->client, &request, &error) < 0) {
        session->transfer = NULL;
        end_repeats(session);
        skip(&session->check, prober, error.message);
    }
}

static void attempt(struct check_session *session, msec_t now)
{
    const struct health_settings *how = &session->check.how;
    bool tls = how->type == HEALTH_HTTPS;
    bool with_credentials = tls && session->prober->credentials && now >= session->anonymous_until;
    bool reuse = with_credentials && session->with_credentials && now < session->reuse_until;
    enum step whole = how->type == HEALTH_TCP ? STEP_CONNECT : STEP_REQUEST;

    session->with_credentials = with_credentials;
    session->deadline = now + how->timeout;
    end_repeats(session);
    if (session->check.repeat) {
        const struct http_request request = request_for(session, whole, now);

        session->repeats =
            repeats_new(session->prober->options.loop, session->prober->client, &request);
    }
    begin(session, reuse ? STEP_CONNECT : whole, now);
}

/* A server that rejects a token may still show its readiness to anyone, so that counts too. */
static bool may_be_credentials(const struct http_result *result)
{
    return result->outcome == HTTP_TLS_FAILED || result->outcome == HTTP_LOCAL_ERROR ||
           is_denial(result);
}

/* The credentials are to blame only if the server answers without them. */
static void check_credentials(struct check_session *session)
{
    if (session->with_credentials)
        warning_clear(WARNING(session, "credentials"));
    else if (*session->credentials_error)
        warning_raise_as((struct fault){FAULT_KUBECONFIG}, WARNING(session, "credentials"),
                         warning_lifetime(&session->check),
                         "health checks of %s fail with the kubeconfig's CA and credentials: %s",
                         ENDPOINT_TEXT(&session->check.address), session->credentials_error);
}

static void on_done(void *context, const struct http_result *result)
{
    struct check_session *session = context;
    struct prober *prober = session->prober;
    bool answered = result->outcome == HTTP_ANSWERED;
    msec_t now = clock_now();

    session->transfer = NULL;
    if (answered && session->step == STEP_CONNECT && session->check.how.type == HEALTH_HTTPS) {
        begin(session, STEP_REUSE, now);
        return;
    }
    end_repeats(session);
    if (!answered || session->step == STEP_REQUEST)
        session->reuse_until = answered ? now + REUSE_FOR : 0;
    if (!prober->options.quiet && result->certificate && session->step == STEP_REQUEST)
        check_certificate(session, result);

    if (session->with_credentials && session->step != STEP_CONNECT && may_be_credentials(result)) {
        text_copy(session->credentials_error, sizeof(session->credentials_error), result->cause);
        session->anonymous_until = now + ANONYMOUS_FOR;
        attempt(session, now);
    } else if (result->outcome == HTTP_LOCAL_ERROR) {
        skip(&session->check, prober, result->cause);
    } else {
        if (!prober->options.quiet && (answered || is_denial(result)))
            check_credentials(session);
        report(session, result);
    }
}

static struct check_session *obtain_session(struct prober *prober, const struct check *check)
{
    list_for_each (link, &prober->sessions) {
        const struct check *last = &session_of(link)->check;
        if (last->port == check->port && endpoint_equal(&last->backend, &check->backend))
            return session_of(link);
    }
    struct check_session *session = calloc(1, sizeof(*session));
    if (session) {
        session->prober = prober;
        list_append(&prober->sessions, &session->link);
    }
    return session;
}

void prober_sweep(struct prober *prober, msec_t now)
{
    list_for_each (link, &prober->sessions) {
        struct check_session *session = session_of(link);
        if (!session->transfer && now > session->deadline + 2 * session->check.how.interval)
            session_free(session);
    }
}

static void restart(struct check_session *session, msec_t now)
{
    http_cancel(session->transfer);
    session->credentials_error[0] = '\0';
    attempt(session, now);
}

void prober_send(struct prober *prober, const struct check *check, msec_t now)
{
    struct check_session *session = obtain_session(prober, check);
    if (!session) {
        skip(check, prober, "out of memory");
        return;
    }
    session->check = *check;
    restart(session, now);
}

int prober_new(struct prober **made, const struct prober_options *options, struct error *error)
{
    struct prober *prober = malloc(sizeof(*prober));
    if (!prober)
        return error_no_memory(error);
    *prober = (struct prober){.options = *options};
    list_init(&prober->sessions);

    int result = http_client_new(&prober->client, options->loop, error);
    if (result < 0) {
        free(prober);
        return result;
    }
    *made = prober;
    return 0;
}

void prober_free(struct prober *prober)
{
    if (!prober)
        return;
    list_for_each (link, &prober->sessions)
        session_free(session_of(link));
    http_client_free(prober->client);
    free(prober);
}

void prober_set_virtual_ips(struct prober *prober, const struct ip *virtual_ips, size_t count)
{
    prober->virtual_ips = virtual_ips;
    prober->virtual_ip_count = count;
}

void prober_set_access(struct prober *prober, const struct credentials *credentials,
                       const struct tunnel *tunnel)
{
    prober->credentials = credentials;
    prober->tunnel = tunnel;
    list_for_each (link, &prober->sessions) {
        struct check_session *session = session_of(link);
        session->anonymous_until = session->reuse_until = 0;
        if (!prober->options.quiet)
            warning_clear(WARNING(session, "credentials"));
        /* One that is under way would blame the new credentials for the faults of the old. */
        if (session->transfer && session->check.how.type == HEALTH_HTTPS)
            restart(session, clock_now());
    }
}
