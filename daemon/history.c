/*
 * The file is {"version": 1, "stopped": false, "transitions": [...]}, with the list as the status
 * has it, which bounds its size. Only the last write of a run says "stopped". One write is under
 * way at a time, and the next takes whatever is newest by then.
 */
#include "daemon/history.h"
#include "base/cleanup.h"
#include "base/events.h"
#include "base/file.h"
#include "base/json.h"
#include "base/thread.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

enum {
    FILE_VERSION = 1,
    MAX_FILE_BYTES = 256 * 1024,
    RESERVED_BYTES = 32 * 1024,
    WRITE_SPACING = 100, /* against a backend that flaps */
    RETRY_INTERVAL = SECONDS(2),
    LOAD_TIMEOUT = 100,
    STOP_TIMEOUT = SECONDS(1),
};

#define WRITE_WARNING "history/write"

static struct {
    struct history_options options;
    char path[PATH_MAX];
    pthread_t thread;
    /* Under the lock. */
    bool running, busy, outdated, paused, stopping;
} history;

/* Never held across a system call, so whoever records a transition may take it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static int read_file(json_t **stored, const struct stat *status, struct error *error)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!S_ISREG(status->st_mode))
        return error_set(error, -EINVAL, "it is not a regular file");
    int result = file_read(&text, &size, history.path, MAX_FILE_BYTES, error);
    if (result < 0)
        return result;

    *stored = json_loadb(text, size, 0, NULL);
    json_int_t version = json_number_at(*stored, "version");
    if (version > FILE_VERSION)
        return error_set(error, -EPROTONOSUPPORT, "a later release wrote it");
    if (version != FILE_VERSION || !json_is_array(json_object_get(*stored, "transitions")))
        return error_set(error, -EBADMSG, "it holds no list of transitions");
    return 0;
}

static void set_aside(int problem, const char *cause)
{
    char aside[PATH_MAX + 16];
    snprintf(aside, sizeof(aside), "%s.%s", history.path,
             problem == -EPROTONOSUPPORT ? "newer" : "damaged");
    bool moved = rename(history.path, aside) == 0;
    warning_advise("history/read", MINUTES(60), "%s cannot be used (%s)%s%s", history.path, cause,
                   moved ? "; it was set aside as " : "", moved ? aside : "");
}

static void restore(const json_t *stored)
{
    bool stopped = json_flag_at(stored, "stopped");
    json_auto_t *restart = json_pack(
        "[{sI ss ss ss ss}]", "time", (json_int_t)history.options.started_at, "subject", "cplb",
        "from", stopped ? "stopped" : "unknown", "to", "running", "cause",
        stopped ? "started" : "started; the last run recorded no stop, as in a crash or power cut");
    transitions_restore(restart);
    transitions_restore(json_object_get(stored, "transitions"));
}

static void load(void)
{
    json_auto_t *stored = NULL;
    struct stat status;
    struct error error;
    if (stat(history.path, &status) < 0)
        return; /* if it is more than absent, the first write will say so */
    int result = read_file(&stored, &status, &error);
    if (result < 0)
        set_aside(result, error.message);
    else if (!history.options.upgraded)
        restore(stored);
}

/* The last room on a disk is left to the routes, which a restart needs to serve. */
static int check_room(size_t size, struct error *error)
{
    struct statvfs disk;
    if (statvfs(history.options.directory, &disk) < 0 || disk.f_blocks == 0 ||
        disk.f_bavail * disk.f_frsize >= size + RESERVED_BYTES)
        return 0;
    return error_set(error, -ENOSPC, "the disk of %s is all but full", history.options.directory);
}

static int store(bool stopped)
{
    json_auto_t *stored = json_pack("{si sb so}", "version", FILE_VERSION, "stopped", stopped,
                                    "transitions", transitions_describe());
    AUTO_FREE char *text = json_dumps(stored, JSON_INDENT(1));
    struct error error;
    int result =
        text ? directory_make(history.options.directory, 0700, &error) : error_no_memory(&error);
    if (text && result == 0)
        result = check_room(strlen(text), &error);
    if (text && result == 0)
        result = file_replace(history.path, text, strlen(text), 0600, &error);
    if (result < 0)
        warning_raise(WRITE_WARNING, "a restart would lose the last transitions: %s",
                      error.message);
    else
        warning_clear(WRITE_WARNING);
    return result;
}

/* Under the lock. False once the deadline has passed. */
static bool wait_for_change(msec_t deadline)
{
    const struct timespec until = clock_to_timespec(deadline);
    return pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &until) == 0;
}

static void set_flag(bool *flag, bool value)
{
    pthread_mutex_lock(&lock);
    *flag = value;
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&changed);
}

/* Waits until a write is due, and says whether it is the last. */
static bool begin_write(msec_t earliest)
{
    pthread_mutex_lock(&lock);
    while (!history.stopping && wait_for_change(earliest))
        continue;
    while (!history.stopping && (history.paused || !history.outdated))
        pthread_cond_wait(&changed, &lock);
    bool last = history.stopping;
    history.outdated = false;
    history.busy = true;
    pthread_mutex_unlock(&lock);
    return last;
}

static void note_transition(void)
{
    set_flag(&history.outdated, true);
}

static void *run(UNUSED void *context)
{
    load();
    msec_t earliest = 0;
    for (bool last = false; !last;) {
        set_flag(&history.busy, false);
        last = begin_write(earliest);
        bool failed = store(last) < 0;
        if (failed)
            set_flag(&history.outdated, true);
        earliest = clock_now() + (failed ? RETRY_INTERVAL : WRITE_SPACING);
    }
    set_flag(&history.running, false);
    return NULL;
}

/* False if the flag is still set after that long. */
static bool await_clear(const bool *flag, msec_t timeout)
{
    msec_t deadline = clock_now() + timeout;
    pthread_mutex_lock(&lock);
    while (*flag && wait_for_change(deadline))
        continue;
    bool clear = !*flag;
    pthread_mutex_unlock(&lock);
    return clear;
}

int history_start(const struct history_options *options, struct error *error)
{
    if (snprintf(history.path, sizeof(history.path), "%s/%s", options->directory, options->name) >=
        PATH_MAX)
        return error_set(error, -ENAMETOOLONG, "the state directory's path is too long");
    history.options = *options;
    history.running = history.busy = history.outdated = true;
    history.paused = history.stopping = false;
    transitions_listen(note_transition);

    int result = thread_start(&history.thread, "history", run, NULL);
    if (result < 0) {
        history.options.name = NULL;
        return error_system(error, result, "cannot start the thread that stores transitions");
    }
    /* So that the first status is whole. */
    if (!options->upgraded)
        await_clear(&history.busy, LOAD_TIMEOUT);
    return 0;
}

void history_stop(void)
{
    if (!history.options.name)
        return;
    set_flag(&history.stopping, true);
    /* A stuck thread is left to die with the process. */
    if (await_clear(&history.running, STOP_TIMEOUT))
        pthread_join(history.thread, NULL);
    history.options.name = NULL;
}

void history_set_paused(bool paused)
{
    set_flag(&history.paused, paused);
}

int history_await_idle(msec_t timeout, struct error *error)
{
    if (await_clear(&history.busy, timeout))
        return 0;
    return error_set(error, -EBUSY, "the disk of the state directory is slow to answer; try again");
}
