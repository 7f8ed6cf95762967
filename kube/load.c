/*
 * All servers are read in one round and reported together. Otherwise an overload that they all
 * share would pass, at its start and at its end, for that of one.
 *
 * A rate takes two readings, so a server's first, and its first after a restart, report nothing.
 */
#include "kube/load.h"
#include "base/list.h"
#include "base/random.h"
#include "kube/endpoints.h"
#include "kube/metrics.h"

#include <errno.h>
#include <stdlib.h>

/* Not at once: a node that has just taken over has a herd of clients to see to. */
#define FIRST_READING_AFTER SECONDS(1)
#define READ_TIMEOUT SECONDS(20)
enum { MAX_METRICS_BYTES = 64 << 20 };

struct load_reader {
    const struct api_access *access;
    load_fn report;
    void *context;
    struct rng rng;
    msec_t interval;
    struct timer *timer;
    struct list gauges;
};

struct gauge {
    struct list link;
    struct load_reader *reader;
    struct endpoint server;
    struct http_transfer *transfer;
    size_t bytes;
    struct metrics_scan scan;
    bool has_last;
    struct answer_counts last;
    double share; /* not yet reported; negative for none */
};

static struct gauge *gauge_of(struct list *link)
{
    return CONTAINER_OF(link, struct gauge, link);
}

static void report(struct gauge *gauge, double share, const char *cause)
{
    gauge->reader->report(gauge->reader->context, &gauge->server, share, cause);
}

static void report_round(struct load_reader *reader)
{
    list_for_each (link, &reader->gauges) {
        struct gauge *gauge = gauge_of(link);

        if (gauge->share >= 0)
            report(gauge, gauge->share, "");
        gauge->share = -1;
    }
}

static bool is_reading(struct load_reader *reader)
{
    list_for_each (link, &reader->gauges) {
        if (gauge_of(link)->transfer)
            return true;
    }
    return false;
}

static void read_later(struct load_reader *reader)
{
    timer_after(reader->timer,
                reader->interval - rng_below(&reader->rng, reader->interval / 5 + 1));
}

static bool on_body(void *context, int status, const char *data, size_t size)
{
    struct gauge *gauge = context;

    if (status == 200)
        metrics_scan_feed(&gauge->scan, data, size);
    gauge->bytes += size;
    return gauge->bytes <= MAX_METRICS_BYTES;
}

static void take_reading(struct gauge *gauge, const struct http_result *result)
{
    bool whole = result->outcome == HTTP_ANSWERED && result->status == 200;
    struct error cause;

    metrics_scan_feed(&gauge->scan, "\n", 1); /* the last line may lack its own */
    if (whole && gauge->scan.found) {
        gauge->share = gauge->has_last ? refusal_share(&gauge->last, &gauge->scan.counts) : -1;
        gauge->last = gauge->scan.counts;
        gauge->has_last = true;
        return;
    }
    /* /metrics queues like any request, so the server that matters most may refuse even this. */
    if (result->status == 429) {
        gauge->share = 1;
        return;
    }
    gauge->has_last = false;
    if (result->outcome == HTTP_STOPPED)
        error_set(&cause, 0, "/metrics is over %d MiB", MAX_METRICS_BYTES >> 20);
    else
        error_set(&cause, 0, "/metrics: %s", whole ? "no apiserver_request_total" : result->cause);
    report(gauge, -1, cause.message);
}

static void on_done(void *context, const struct http_result *result)
{
    struct gauge *gauge = context;

    gauge->transfer = NULL;
    take_reading(gauge, result);
    if (!is_reading(gauge->reader))
        report_round(gauge->reader);
}

static void read_metrics(struct gauge *gauge)
{
    const struct api_access *access = gauge->reader->access;
    struct http_request request = api_request(access, &gauge->server, "/metrics");
    struct error error;
    int result;

    request.accept = "text/plain";
    request.timeout = READ_TIMEOUT;
    request.context = gauge;
    request.on_body = on_body;
    request.on_done = on_done;
    gauge->bytes = 0;
    gauge->scan = (struct metrics_scan){0};
    result = access->credentials
                 ? http_get(&gauge->transfer, access->http, &request, &error)
                 : error_set(&error, -EACCES, "no kubeconfig to read /metrics with");
    if (result < 0)
        report(gauge, -1, error.message);
}

/* A server that is still at the last round holds up the others' reports no longer. */
static void begin_round(void *context)
{
    struct load_reader *reader = context;

    report_round(reader);
    list_for_each (link, &reader->gauges) {
        if (!gauge_of(link)->transfer)
            read_metrics(gauge_of(link));
    }
    read_later(reader);
}

static void gauge_free(struct gauge *gauge)
{
    list_remove(&gauge->link);
    http_cancel(gauge->transfer);
    free(gauge);
}

static int ensure_gauge(struct load_reader *reader, const struct endpoint *server)
{
    struct gauge *gauge;

    list_for_each (link, &reader->gauges) {
        if (endpoint_equal(&gauge_of(link)->server, server))
            return 0;
    }
    gauge = calloc(1, sizeof(*gauge));
    if (!gauge)
        return -ENOMEM;
    gauge->reader = reader;
    gauge->server = *server;
    gauge->share = -1;
    list_append(&reader->gauges, &gauge->link);
    return 0;
}

int load_reader_new(struct load_reader **made, const struct api_access *access, load_fn report_to,
                    void *context)
{
    struct load_reader *reader = malloc(sizeof(*reader));

    if (!reader)
        return -ENOMEM;
    *reader = (struct load_reader){access, report_to, context, rng_from_system()};
    list_init(&reader->gauges);
    if (timer_new(&reader->timer, access->loop, begin_round, reader) < 0) {
        free(reader);
        return -ENOMEM;
    }
    *made = reader;
    return 0;
}

void load_reader_free(struct load_reader *reader)
{
    if (!reader)
        return;
    load_reader_set(reader, NULL, 0, 0);
    timer_free(reader->timer);
    free(reader);
}

void load_reader_set(struct load_reader *reader, const struct endpoint *servers, size_t count,
                     msec_t interval)
{
    bool sooner = interval < reader->interval;

    reader->interval = interval;
    if (count == 0)
        timer_at(reader->timer, NEVER);
    else if (list_is_empty(&reader->gauges))
        timer_after(reader->timer, FIRST_READING_AFTER);
    else if (sooner)
        read_later(reader);

    list_for_each (link, &reader->gauges) {
        if (!endpoints_contain(servers, count, &gauge_of(link)->server))
            gauge_free(gauge_of(link));
    }
    for (size_t i = 0; i < count; i++) {
        if (ensure_gauge(reader, &servers[i]) < 0)
            reader->report(reader->context, &servers[i], -1, "out of memory");
    }
}
