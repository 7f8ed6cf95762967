/* The checks that fail, from the body of an API server's /readyz: "[-]etcd failed: ...". */
#pragma once

#include "base/text.h"

/* It starts as zeros. */
struct readyz_reader {
    char line[64]; /* the start of the current one */
    size_t length;
    char names[112];
    size_t count, named;
};

/* Takes the body in pieces of any size. */
void readyz_read(struct readyz_reader *reader, const char *data, size_t size);
/* ", failing etcd, shutdown", or nothing if the body named none. */
struct long_text readyz_describe(const struct readyz_reader *reader);
