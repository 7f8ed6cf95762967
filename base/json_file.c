/* One write is under way at a time, and the next one takes whatever is newest by then. */
#include "base/json_file.h"

#include "base/cleanup.h"
#include "base/events.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"

#include <limits.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define WARNING_KEY(file, kind) TEXT("store/" kind "/%s", (file)->content)
#define READ_WARNING_LIFETIME MINUTES(60)
#define FIRST_RETRY 500
#define LONGEST_RETRY SECONDS(15)
enum { MAX_FILE_BYTES = 1 << 20 };

struct json_file {
    uv_loop_t *loop;
    char directory[PATH_MAX], path[PATH_MAX];
    const char *content;
    bool protected; /* the file may be of value to someone, and could not be moved */
    json_t *wanted;
    bool dirty;
    struct job *job;
    struct file_write *pending;
    struct timer *retry;
    struct rng rng;
    unsigned failures;
};

/* The job's own memory. */
struct file_write {
    struct json_file *file;
    char directory[PATH_MAX], path[PATH_MAX];
    json_t *document;
    int result;
    struct error error;
    sem_t finished;
};

static int write_document(const struct file_write *pending, struct error *error)
{
    if (json_is_null(pending->document))
        return unlink(pending->path) == 0 || errno == ENOENT
                   ? 0
                   : error_system(error, -errno, "cannot remove %s", pending->path);

    AUTO_FREE char *text = json_dumps(pending->document, JSON_INDENT(2));
    if (!text)
        return error_no_memory(error);
    size_t size = strlen(text);
    text[size++] = '\n';
    int result = directory_make(pending->directory, 0700, error);
    return result < 0 ? result : file_replace(pending->path, text, size, 0600, error);
}

static void write_file(void *context)
{
    struct file_write *pending = context;

    pending->result = write_document(pending, &pending->error);
    sem_post(&pending->finished);
}

static void file_write_free(void *context)
{
    struct file_write *pending = context;

    sem_destroy(&pending->finished);
    json_decref(pending->document);
    free(pending);
}

static void retry_later(struct json_file *file, const char *cause)
{
    file->dirty = true;
    warning_raise(WARNING_KEY(file, "write"), "%s are not stored, so a restart would lose them: %s",
                  file->content, cause);
    timer_after(file->retry, rng_backoff(&file->rng, file->failures++, FIRST_RETRY, LONGEST_RETRY));
}

static void start_writing(void *context);

static void finish_writing(struct json_file *file)
{
    const struct file_write *pending = file->pending;

    file->job = NULL;
    file->pending = NULL;
    if (pending->result < 0) {
        retry_later(file, pending->error.message);
        return;
    }
    file->failures = 0;
    warning_clear(WARNING_KEY(file, "write"));
    start_writing(file);
}

static void on_written(void *context)
{
    struct file_write *pending = context;

    finish_writing(pending->file);
    file_write_free(pending);
}

static void start_writing(void *context)
{
    struct json_file *file = context;

    if (file->job || file->protected || !file->dirty)
        return;
    struct file_write *pending = calloc(1, sizeof(*pending));
    if (!pending) {
        retry_later(file, strerror(ENOMEM));
        return;
    }
    pending->file = file;
    pending->document = json_deep_copy(file->wanted);
    memcpy(pending->directory, file->directory, sizeof(pending->directory));
    memcpy(pending->path, file->path, sizeof(pending->path));
    sem_init(&pending->finished, 0, 0);

    int result = pending->document ? job_start(&file->job, file->loop, write_file, on_written,
                                               file_write_free, pending)
                                   : -ENOMEM;
    if (result < 0) {
        file_write_free(pending);
        retry_later(file, strerror(-result));
        return;
    }
    file->pending = pending;
    file->dirty = false;
}

static void set_aside(struct json_file *file, int problem, const char *cause)
{
    bool newer = problem == -EPROTONOSUPPORT;
    char aside[PATH_MAX + 16];

    snprintf(aside, sizeof(aside), "%s.%s", file->path, newer ? "newer" : "damaged");
    if (rename(file->path, aside) == 0) {
        warning_advise(WARNING_KEY(file, "read"), READ_WARNING_LIFETIME,
                       "%s %s (%s); it was set aside as %s", file->path,
                       newer ? "cannot be read" : "is damaged", cause, aside);
        return;
    }
    const char *reason = strerror(errno);
    file->protected = true;
    warning_raise(WARNING_KEY(file, "read"),
                  "%s cannot be used (%s) or set aside (%s); %s are not stored", file->path, cause,
                  reason, file->content);
}

static int load(struct json_file *file, const struct json_file_options *options,
                struct error *error)
{
    struct error cause;
    struct stat status;
    AUTO_FREE char *text = NULL;
    size_t size = 0;

    if (stat(file->path, &status) < 0)
        return 0; /* if it is more than absent, the first write will say so */
    int result = S_ISREG(status.st_mode)
                     ? file_read(&text, &size, file->path, MAX_FILE_BYTES, &cause)
                     : error_set(&cause, -EINVAL, "it is not a regular file");
    if (result >= 0)
        result = options->parse(options->context, text, size, &cause);
    if (result == -ENOMEM || result == -EMFILE || result == -ENFILE)
        return error_set(error, result, "%s", cause.message);
    if (result < 0)
        set_aside(file, result, cause.message);
    return 0;
}

int json_file_open(struct json_file **made, uv_loop_t *loop,
                   const struct json_file_options *options, struct error *error)
{
    struct json_file *file = calloc(1, sizeof(*file));
    int result = 0;

    if (!file || timer_new(&file->retry, loop, start_writing, file) < 0) {
        free(file);
        return error_no_memory(error);
    }
    file->loop = loop;
    file->content = options->content;
    file->rng = rng_from_system();
    snprintf(file->directory, sizeof(file->directory), "%s", options->directory);
    if (snprintf(file->path, PATH_MAX, "%s/%s", options->directory, options->name) >= PATH_MAX)
        result = error_set(error, -ENAMETOOLONG, "the state directory's path is too long");
    else if (options->parse)
        result = load(file, options, error);
    if (result < 0) {
        json_file_free(file);
        return result;
    }
    *made = file;
    return 0;
}

void json_file_put(struct json_file *file, const json_t *document)
{
    if (!file)
        return;
    json_decref(file->wanted);
    file->wanted = json_deep_copy(document);
    file->dirty = true;
    start_writing(file);
}

bool json_file_is_stored(const struct json_file *file)
{
    return file && !file->dirty && !file->job;
}

void json_file_flush(struct json_file *file)
{
    struct timespec deadline;

    if (!file)
        return;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec++;
    start_writing(file);
    while (file->job && sem_clockwait(&file->pending->finished, CLOCK_MONOTONIC, &deadline) == 0) {
        struct job *finished = file->job;

        finish_writing(file);
        job_abandon(finished);
    }
}

void json_file_free(struct json_file *file)
{
    if (!file)
        return;
    json_file_flush(file);
    job_abandon(file->job);
    timer_free(file->retry);
    warning_clear(WARNING_KEY(file, "write"));
    warning_clear(WARNING_KEY(file, "read"));
    json_decref(file->wanted);
    free(file);
}
