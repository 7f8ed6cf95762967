/* HTTPS_PROXY and NO_PROXY, read as Go programs read them, so that cplb agrees with the kubelet. */
#include "base/http/tunnel.h"
#include "base/settings.h"
#include "base/text.h"

#include <curl/curl.h>
#include <errno.h>
#include <string.h>

/* Leaves `text` empty if the URL lacks that part. */
static int copy_part(char *text, size_t size, CURLU *url, CURLUPart part)
{
    char *value = NULL;
    CURLUcode code = curl_url_get(url, part, &value, part == CURLUPART_HOST ? 0 : CURLU_URLDECODE);
    int result = code == CURLUE_OUT_OF_MEMORY ? -ENOMEM : 0;

    if (code == CURLUE_URLDECODE || (value && strlen(value) >= size))
        result = -EINVAL;
    text_copy(text, size, value ? value : "");
    curl_free(value);
    return result;
}

static int parse_url(struct tunnel *tunnel, struct host_port *host, CURLU *url, const char *text,
                     struct error *error)
{
    char scheme[16], name[sizeof(host->host)], port[8];
    unsigned flags = strstr(text, "://") ? CURLU_NON_SUPPORT_SCHEME : CURLU_DEFAULT_SCHEME;
    long number;

    if (curl_url_set(url, CURLUPART_URL, text, flags) != CURLUE_OK ||
        copy_part(scheme, sizeof(scheme), url, CURLUPART_SCHEME) < 0 ||
        copy_part(name, sizeof(name), url, CURLUPART_HOST) < 0 ||
        copy_part(port, sizeof(port), url, CURLUPART_PORT) < 0 ||
        copy_part(tunnel->user, sizeof(tunnel->user), url, CURLUPART_USER) < 0 ||
        copy_part(tunnel->password, sizeof(tunnel->password), url, CURLUPART_PASSWORD) < 0)
        return error_set(error, -EINVAL,
                         "HTTPS_PROXY is not a URL like http://[USER:PASSWORD@]HOST:PORT");
    if (flags == CURLU_DEFAULT_SCHEME || strcmp(scheme, "http") == 0)
        tunnel->type = TUNNEL_HTTP_CONNECT;
    else if (strcmp(scheme, "socks5") == 0 || strcmp(scheme, "socks5h") == 0)
        tunnel->type = TUNNEL_SOCKS5;
    else
        return error_set(error, -EINVAL, "HTTPS_PROXY must begin with http:// or socks5://");
    number = tunnel->type == TUNNEL_SOCKS5 ? 1080 : 80;
    if ((*port && text_to_number(&number, port, 1, UINT16_MAX) < 0) ||
        host_port_parse(host, name, number, NULL) < 0)
        return error_set(error, -EINVAL, "HTTPS_PROXY has no valid host and port");
    tunnel->address.port = host->port;
    return 0;
}

/* Copies the next entry of a NO_PROXY list, and moves on. */
static bool next_entry(char *entry, size_t size, const char **list)
{
    static const char separators[] = ", \t";
    size_t length;

    if (!*list)
        return false;
    *list += strspn(*list, separators);
    length = strcspn(*list, separators);
    text_copy(entry, MIN(size, length + 1), *list);
    *list += length;
    return length > 0;
}

/* Cuts a final ":PORT" off anything but a bare IPv6 address, and returns it, or 0. */
static uint16_t cut_port(char *entry)
{
    char *colon = strrchr(entry, ':');
    long port;

    if (!colon || (colon != strchr(entry, ':') && colon[-1] != ']') ||
        text_to_number(&port, colon + 1, 1, UINT16_MAX) < 0)
        return 0;
    *colon = '\0';
    return port;
}

static bool parse_exemption(struct tunnel_exemption *exemption, char *entry)
{
    *exemption = (struct tunnel_exemption){.port = cut_port(entry)};
    if (strcmp(entry, "*") == 0)
        return true;
    if (strchr(entry, '/'))
        return prefix_parse(&exemption->prefix, entry, NULL) >= 0;
    entry += *entry == '[';
    entry[strcspn(entry, "]")] = '\0';
    if (ip_parse(&exemption->prefix.ip, entry) < 0)
        return false;
    exemption->prefix.length = 8 * ip_size(&exemption->prefix.ip);
    return true;
}

int tunnel_parse(struct tunnel *tunnel, struct host_port *host, const char *text,
                 const char *no_proxy, struct error *error)
{
    /* The rest is kept for the servers that are exempt by name, the configured one included. */
    const size_t limit = TUNNEL_MAX_EXEMPTIONS - (MAX_BACKENDS + 1);
    struct tunnel_exemption exemption;
    char entry[300];
    CURLU *url;
    int result;

    *tunnel = (struct tunnel){0};
    *host = (struct host_port){0};
    if (!text || !*text)
        return 0;
    url = curl_url();
    result = url ? parse_url(tunnel, host, url, text, error) : error_no_memory(error);
    curl_url_cleanup(url);
    while (result >= 0 && next_entry(entry, sizeof(entry), &no_proxy)) {
        if (!parse_exemption(&exemption, entry))
            continue;
        if (tunnel->exemption_count == limit)
            return error_set(error, -E2BIG, "NO_PROXY lists over %zu addresses; use CIDRs", limit);
        tunnel->exemptions[tunnel->exemption_count++] = exemption;
    }
    return result;
}

/* "example.com" covers itself and what is below it; ".example.com" and "*.example.com" the latter.
 */
static bool domain_covers(const char *domain, const char *name)
{
    size_t name_length = strlen(name), length;
    const char *tail;

    domain += strncmp(domain, "*.", 2) == 0;
    length = strlen(domain);
    if (length == 0 || length > name_length)
        return false;
    tail = name + name_length - length;
    return strcasecmp(tail, domain) == 0 && (*domain == '.' || tail == name || tail[-1] == '.');
}

void tunnel_exempt_by_name(struct tunnel *tunnel, const char *no_proxy, const char *name,
                           const struct endpoint *server)
{
    char entry[300];

    while (tunnel->exemption_count < TUNNEL_MAX_EXEMPTIONS && tunnel_leads_to(tunnel, server) &&
           next_entry(entry, sizeof(entry), &no_proxy)) {
        uint16_t port = cut_port(entry);

        if ((!port || port == server->port) && domain_covers(entry, name))
            tunnel->exemptions[tunnel->exemption_count++] =
                (struct tunnel_exemption){{server->ip, 8 * ip_size(&server->ip)}, port};
    }
}

bool tunnel_leads_to(const struct tunnel *tunnel, const struct endpoint *server)
{
    if (!tunnel || tunnel->type == TUNNEL_NONE ||
        (ip_is_loopback(&server->ip) && !ip_is_loopback(&tunnel->address.ip)))
        return false;
    for (size_t i = 0; i < tunnel->exemption_count; i++) {
        const struct tunnel_exemption *exemption = &tunnel->exemptions[i];

        if ((!exemption->port || exemption->port == server->port) &&
            (!ip_is_set(&exemption->prefix.ip) || prefix_contains(&exemption->prefix, &server->ip)))
            return false;
    }
    return true;
}
