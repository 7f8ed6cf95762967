/* A forward proxy through which API servers are reached. A plain value, safe to copy. */
#pragma once

#include "base/address.h"

enum tunnel_type { TUNNEL_NONE, TUNNEL_HTTP_CONNECT, TUNNEL_SOCKS5 };

enum { TUNNEL_MAX_EXEMPTIONS = 256 };

struct tunnel {
    enum tunnel_type type;
    struct endpoint address;       /* unset until its name has resolved, and dials fail */
    char user[256], password[256]; /* an empty user: no authentication. Never logged. */
    struct tunnel_exemption {
        struct prefix prefix; /* no address: everything */
        uint16_t port;        /* 0: any */
    } exemptions[TUNNEL_MAX_EXEMPTIONS];
    size_t exemption_count;
};

/*
 * Reads the values of HTTPS_PROXY and NO_PROXY; either may be NULL or empty. The proxy's host goes
 * to `host`, for the caller to resolve into `tunnel->address`. The error never quotes the URL,
 * which may hold a password.
 */
int tunnel_parse(struct tunnel *tunnel, struct host_port *host, const char *url,
                 const char *no_proxy, struct error *error);

/* Exempts a server if NO_PROXY covers the DNS name that it was given by. */
void tunnel_exempt_by_name(struct tunnel *tunnel, const char *no_proxy, const char *name,
                           const struct endpoint *server);

/*
 * Whether dials to `server` go through the tunnel, which may be NULL. Loopback does only if the
 * proxy is on loopback too: another host's is not the one that is meant.
 */
bool tunnel_leads_to(const struct tunnel *tunnel, const struct endpoint *server);
