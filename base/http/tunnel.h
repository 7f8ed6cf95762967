/* A forward proxy through which API servers are reached. A plain value, safe to copy. */
#pragma once

#include "base/address.h"

enum tunnel_type { TUNNEL_NONE, TUNNEL_HTTP_CONNECT, TUNNEL_SOCKS5 };

struct tunnel {
    enum tunnel_type type;
    struct endpoint address;
    char user[256], password[256]; /* an empty user: no authentication. Never logged. */
};

/*
 * Reads a value of HTTPS_PROXY. The proxy's host goes to `host`, for the caller to resolve into
 * `tunnel->address`. The error never quotes the URL, which may hold a password.
 */
int tunnel_parse(struct tunnel *tunnel, struct host_port *host, const char *url,
                 struct error *error);

/*
 * Whether a value of NO_PROXY, which may be NULL, exempts a server. `name` is the DNS name that it
 * was given by, or NULL. Loopback is always exempt, as it is for kubectl and the kubelet.
 */
bool tunnel_is_bypassed(const char *no_proxy, const struct endpoint *server, const char *name);
