/* Keeps a file of the state directory up to date: atomically, off the loop, and until it works. */
#pragma once

#include "base/loop.h"

#include <jansson.h>
#include <stdbool.h>

struct json_file;

struct json_file_options {
    const char *directory, *name;
    const char *content; /* a plural, for warnings: "the routes"; it must outlive the file */
    /* Gets the file's text; -EPROTONOSUPPORT if a later release wrote it. NULL reads nothing. */
    int (*parse)(void *context, const char *text, size_t size, struct error *error);
    void *context;
};

/* It blocks to read. A file that cannot be used is reported and set aside, and is no failure. */
int json_file_open(struct json_file **file, uv_loop_t *loop,
                   const struct json_file_options *options, struct error *error);

/* These accept NULL, for a daemon without a state directory. JSON's null removes the file. */
void json_file_put(struct json_file *file, const json_t *document);
/* Whether the last document that was put is on the disk. */
bool json_file_is_stored(const struct json_file *file);
/* Before the process ends: gives what is not yet written a second to reach the disk. */
void json_file_flush(struct json_file *file);
void json_file_free(struct json_file *file);
