/* A rate takes two readings, so a server's first, and its first after a restart, report nothing. */
#include "kube/load.h"
#include "base/list.h"
#include "base/random.h"
#include "kube/endpoints.h"
#include "kube/metrics.h"

#include <errno.h>
#include <stdlib.h>

#define READ_TIMEOUT SECONDS(20)
enum { MAX_METRICS_BYTES = 64 << 20 };

struct load_reader {
    const struct api_access *access;
    load_fn report;
    void *context;
    struct rng rng;
    msec_t interval;
    struct list gauges;
};

struct gauge {
    struct list link;
    struct load_reader *reader;
    struct endpoint server;
    struct timer *timer;
    struct http_transfer *transfer;
    size_t bytes;
    struct metrics_scan scan;
    bool has_last;
    struct answer_counts last;
};

static void report(struct gauge *gauge, double share, const char *cause)
{
    gauge->reader->report(gauge->reader->context, &gauge->server, share, cause);
}

static void read_later(struct gauge *gauge)
{
    msec_t interval = gauge->reader->interval;

    timer_after(gauge->timer, interval - rng_below(&gauge->reader->rng, interval / 5 + 1));
}

static bool on_body(void *context, int status, const char *data, size_t size)
{
    struct gauge *gauge = context;

    if (status == 200)
        metrics_scan_feed(&gauge->scan, data, size);
    gauge->bytes += size;
    return gauge->bytes <= MAX_METRICS_BYTES;
}

static void take_reading(struct gauge *gauge)
{
    double share = gauge->has_last ? refusal_share(&gauge->last, &gauge->scan.counts) : -1;

    gauge->last = gauge->scan.counts;
    gauge->has_last = true;
    if (share >= 0)
        report(gauge, share, "");
}

static void on_done(void *context, const struct http_result *result)
{
    struct gauge *gauge = context;
    bool whole = result->outcome == HTTP_ANSWERED && result->status == 200;
    struct error cause;

    gauge->transfer = NULL;
    read_later(gauge);
    if (whole && gauge->scan.found) {
        take_reading(gauge);
        return;
    }
    /* /metrics queues like any request, so the server that matters most may refuse even this. */
    if (result->status == 429) {
        report(gauge, 1, "");
        return;
    }
    gauge->has_last = false;
    if (result->outcome == HTTP_STOPPED)
        error_set(&cause, 0, "/metrics is over %d MiB", MAX_METRICS_BYTES >> 20);
    else
        error_set(&cause, 0, "/metrics: %s", whole ? "no apiserver_request_total" : result->cause);
    report(gauge, -1, cause.message);
}

static void read_metrics(void *context)
{
    struct gauge *gauge = context;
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
    if (result < 0) {
        read_later(gauge);
        report(gauge, -1, error.message);
    }
}

static void gauge_free(struct gauge *gauge)
{
    list_remove(&gauge->link);
    http_cancel(gauge->transfer);
    timer_free(gauge->timer);
    free(gauge);
}

static int ensure_gauge(struct load_reader *reader, const struct endpoint *server)
{
    struct gauge *gauge;

    list_for_each (link, &reader->gauges) {
        if (endpoint_equal(&CONTAINER_OF(link, struct gauge, link)->server, server))
            return 0;
    }
    gauge = calloc(1, sizeof(*gauge));
    if (!gauge || timer_new(&gauge->timer, reader->access->loop, read_metrics, gauge) < 0) {
        free(gauge);
        return -ENOMEM;
    }
    gauge->reader = reader;
    gauge->server = *server;
    list_append(&reader->gauges, &gauge->link);
    /* Not at once: a node that has just taken over has a herd of clients to see to. */
    timer_after(gauge->timer, SECONDS(1) + rng_below(&reader->rng, SECONDS(1)));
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
    *made = reader;
    return 0;
}

void load_reader_free(struct load_reader *reader)
{
    if (reader)
        load_reader_set(reader, NULL, 0, 0);
    free(reader);
}

void load_reader_set(struct load_reader *reader, const struct endpoint *servers, size_t count,
                     msec_t interval)
{
    bool sooner = interval < reader->interval;

    reader->interval = interval;
    list_for_each (link, &reader->gauges) {
        struct gauge *gauge = CONTAINER_OF(link, struct gauge, link);

        if (!endpoints_contain(servers, count, &gauge->server))
            gauge_free(gauge);
        else if (sooner && !gauge->transfer)
            read_later(gauge);
    }
    for (size_t i = 0; i < count; i++) {
        if (ensure_gauge(reader, &servers[i]) < 0)
            reader->report(reader->context, &servers[i], -1, "out of memory");
    }
}
