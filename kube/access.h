/* How requests reach the API servers. Its owner changes it in place; readers look at it anew. */
#pragma once

#include "base/http/client.h"

struct api_access {
    uv_loop_t *loop;
    struct http_client *http;
    const struct credentials *credentials; /* NULL while there are none */
    const struct tunnel *tunnel;
};

/* The common part of every request. */
static inline struct http_request api_request(const struct api_access *access,
                                              const struct endpoint *server, const char *path)
{
    return (struct http_request){
        .address = *server,
        .path = path,
        .tls = true,
        .credentials = access->credentials,
        .tunnel = access->tunnel,
    };
}
