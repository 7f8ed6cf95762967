#include "kube/kubeconfig_watch.h"
#include "base/events.h"
#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define WARNING "kubeconfig"
#define READ_INTERVAL SECONDS(2)

/* The job's own memory. */
struct kubeconfig_read {
    struct kubeconfig_watch *watch;
    bool worker;
    char path[PATH_MAX];
    struct kubeconfig config; /* goes in as the one in force, and comes out as what was read */
    int result;
    struct error error;
};

static void read_file(void *context)
{
    struct kubeconfig_read *reading = context;
    const char *path = *reading->path ? reading->path : kubeconfig_find(reading->worker);

    if (!path) {
        reading->result = error_set(&reading->error, -ENOENT,
                                    "there is no kubeconfig of k0s, kubeadm, k3s or RKE2 here, and "
                                    "cplb.discovery.kubeconfig names no other");
        return;
    }
    if (path != reading->path)
        text_copy(reading->path, sizeof(reading->path), path);
    reading->result = kubeconfig_load(&reading->config, path, &reading->error);
}

static void reading_free(void *context)
{
    struct kubeconfig_read *reading = context;

    kubeconfig_clear(&reading->config);
    free(reading);
}

static void review_warning(const struct kubeconfig_watch *watch)
{
    bool loaded = watch->config.credentials.ca_pem;
    const char *problem = watch->problem.message;

    if (*problem && loaded)
        warning_raise_as((struct fault){FAULT_KUBECONFIG}, WARNING, NEVER,
                         "%s; the last good kubeconfig stays in use", problem);
    else if (*problem && *watch->path)
        warning_raise_as((struct fault){FAULT_KUBECONFIG}, WARNING, NEVER,
                         "discovery is waiting for a kubeconfig: %s", problem);
    else if (loaded && watch->config.expires_at <= clock_wall())
        warning_raise_as((struct fault){FAULT_KUBECONFIG}, WARNING, NEVER,
                         "the client certificate in %s expired at %s; renew it, and cplb will pick "
                         "up the new one",
                         watch->path, TIMESTAMP_TEXT(watch->config.expires_at));
    else
        warning_clear(WARNING);
}

static void on_read(void *context)
{
    struct kubeconfig_read *reading = context;
    struct kubeconfig_watch *watch = reading->watch;
    bool changed = reading->result > 0;

    watch->job = NULL;
    timer_after(watch->timer, READ_INTERVAL);
    text_copy(watch->path, sizeof(watch->path), reading->path);
    watch->problem = reading->result < 0 ? reading->error : (struct error){""};
    if (changed) {
        struct kubeconfig old = watch->config;

        watch->config = reading->config;
        reading->config = old;
        log_info("using the credentials in %s", watch->path);
    }
    reading_free(reading);
    review_warning(watch);
    if (changed)
        watch->changed(watch->context);
}

static void start_reading(void *context)
{
    struct kubeconfig_watch *watch = context;
    struct kubeconfig_read *reading = calloc(1, sizeof(*reading));

    timer_after(watch->timer, READ_INTERVAL); /* for the case that it cannot start */
    if (!reading)
        return;
    reading->watch = watch;
    reading->worker = watch->worker;
    text_copy(reading->path, sizeof(reading->path), watch->wanted);
    reading->config.server = watch->config.server;
    if (credentials_copy(&reading->config.credentials, &watch->config.credentials) < 0 ||
        job_start(&watch->job, watch->loop, read_file, on_read, reading_free, reading) < 0)
        reading_free(reading);
    else
        timer_at(watch->timer, NEVER);
}

int kubeconfig_watch_init(struct kubeconfig_watch *watch)
{
    error_set(&watch->problem, -EAGAIN, "the kubeconfig is being read");
    return timer_new(&watch->timer, watch->loop, start_reading, watch);
}

void kubeconfig_watch_deinit(struct kubeconfig_watch *watch)
{
    job_abandon(watch->job);
    timer_free(watch->timer);
    kubeconfig_clear(&watch->config);
    warning_clear(WARNING);
}

void kubeconfig_watch_follow(struct kubeconfig_watch *watch, const char *path)
{
    text_copy(watch->wanted, sizeof(watch->wanted), path ? path : "");
    job_abandon(watch->job);
    watch->job = NULL;
    timer_after(watch->timer, 0);
}
