#include "proxy/keepalive.h"

#include "proxy/sockets.h"

/* A few make up for a lost answer, and thousands would be a burst. */
enum { MAX_ASKED = 4 };

struct survey {
    const struct endpoint *backend;
    size_t asked;
    msec_t heard_at;
};

static bool leads_to(const struct connection *connection, const struct endpoint *backend)
{
    return connection->backend && endpoint_equal(backend_address(connection->backend), backend);
}

static void send_on(UNUSED struct relay *relay, struct connection *connection, void *context)
{
    struct survey *survey = context;

    if (survey->asked == MAX_ASKED || !leads_to(connection, survey->backend) ||
        socket_silence(connection->server.fd) < 0)
        return;
    survey->asked++;
    connection->keepalive_hastened = true;
    socket_hasten_keepalive(connection->server.fd);
}

void keepalive_send(struct workers *workers, const struct endpoint *backend)
{
    workers_visit(workers, send_on, &(struct survey){backend});
}

static void collect_from(UNUSED struct relay *relay, struct connection *connection, void *context)
{
    struct survey *survey = context;

    if ((survey->asked >= MAX_ASKED && !connection->keepalive_hastened) ||
        !leads_to(connection, survey->backend))
        return;
    if (connection->keepalive_hastened)
        socket_restore_keepalive(connection->server.fd);
    connection->keepalive_hastened = false;

    msec_t silence = socket_silence(connection->server.fd);
    if (silence < 0)
        return;
    msec_t heard_at = clock_now() - silence;
    survey->asked++;
    survey->heard_at = MAX(survey->heard_at, heard_at);
}

void keepalive_collect(struct workers *workers, const struct endpoint *backend,
                       struct probe_answers *answers)
{
    struct survey survey = {backend};

    workers_visit(workers, collect_from, &survey);
    answers->askable = survey.asked > 0;
    answers->heard_at = survey.heard_at;
}
