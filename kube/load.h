/* Reads each API server's /metrics now and then, and reports how much of its work it refuses. */
#pragma once

#include "base/settings.h"
#include "kube/access.h"

struct load_reader;

/* `share` is from 0 to 1, or negative with the `cause` that it is not known. */
typedef void (*load_fn)(void *context, const struct endpoint *server, double share,
                        const char *cause);

int load_reader_new(struct load_reader **reader, const struct api_access *access, load_fn report,
                    void *context);
void load_reader_free(struct load_reader *reader);

/* Reads these, at most MAX_BACKENDS, once in each `interval`. With none it rests. */
void load_reader_set(struct load_reader *reader, const struct endpoint *servers, size_t count,
                     msec_t interval);
