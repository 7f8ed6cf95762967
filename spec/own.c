/* The cplb: block, but for the parts that have files of their own: vrrp, its keys, and backends. */
#include "spec/reader.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define DAY MINUTES(24 * 60)
#define DEFAULT_AFFINITY_TTL MINUTES(180)

enum { MAX_COMMAND_WORDS = 64, HTTPS_PORT = 443 };

const char *const algorithm_names[] = {"roundRobin", "leastConnections", "failover", NULL};
const char *const external_names[] = {"none", "haproxy", "nginx", NULL};
const char *const health_names[] = {"https", "http", "tcp", "none", NULL};

static bool is_request_path(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isgraph((unsigned char)*at))
            return false;
    return text[0] == '/';
}

static void read_health(struct health_settings *health, const struct field *own)
{
    struct field mapping = field_get(own, "health");
    field_mapping(&mapping, NAMES("type", "path", "interval", "timeout", "rise", "fall"));
    struct field field = field_get(&mapping, "type");
    health->type = field_choice(&field, health_names, health->type);

    field = field_get(&mapping, "path");
    const char *path = field_text(&field);
    if (path && is_request_path(path) && strlen(path) < sizeof health->path)
        text_copy(health->path, sizeof health->path, path);
    else if (path)
        field_reject(&field,
                     "a request path; write up to 255 characters without spaces, as in /readyz");

    field = field_get(&mapping, "interval");
    field_duration(&field, &health->interval, 10, DAY);
    field = field_get(&mapping, "timeout");
    field_duration(&field, &health->timeout, 10, DAY);
    field = field_get(&mapping, "rise");
    health->rise = field_number_or(&field, health->rise, 1, 1000);
    field = field_get(&mapping, "fall");
    health->fall = field_number_or(&field, health->fall, 1, 1000);
}

static void read_affinity(struct balance_settings *balance, const struct field *own)
{
    struct field mapping = field_get(own, "affinity");
    field_mapping(&mapping, NAMES("type", "ttl"));
    struct field type = field_get(&mapping, "type"), ttl_field = field_get(&mapping, "ttl");
    /* virtualServers may have turned it on already. */
    bool wanted = field_choice(&type, NAMES("none", "clientIP"), balance->affinity_ttl > 0);
    msec_t ttl = balance->affinity_ttl ? balance->affinity_ttl : DEFAULT_AFFINITY_TTL;
    if (field_duration(&ttl_field, &ttl, 100, 31 * DAY) && !wanted && !type.node)
        field_warn(&ttl_field, "has no effect until cplb.affinity.type is clientIP");
    balance->affinity_ttl = wanted ? ttl : 0;
}

static void read_rebalance(struct rebalance_settings *rebalance, const struct field *own)
{
    struct field mapping = field_get(own, "rebalance");
    field_mapping(&mapping, NAMES("enabled", "window", "tolerance", "minAge"));
    struct field field = field_get(&mapping, "enabled");
    field_bool(&field, &rebalance->enabled);
    field = field_get(&mapping, "window");
    field_duration(&field, &rebalance->window, SECONDS(1), 31 * DAY);
    field = field_get(&mapping, "tolerance");
    field_fraction(&field, &rebalance->tolerance, 0, 10);
    field = field_get(&mapping, "minAge");
    field_duration(&field, &rebalance->min_age, 0, 31 * DAY);
}

static void read_balance(struct balance_settings *balance, const struct field *own)
{
    struct field field = field_get(own, "algorithm");
    balance->algorithm = field_choice(&field, algorithm_names, balance->algorithm);
    field = field_get(own, "workers");
    balance->workers = field_number_or(&field, 0, 1, MAX_WORKERS);
    field = field_get(own, "maxConnections");
    balance->max_connections = field_number_or(&field, 0, 1, 100000000);
    read_health(&balance->health, own);
    read_affinity(balance, own);
    read_rebalance(&balance->rebalance, own);

    struct field ports = field_get(own, "extraPorts");
    size_t count = field_list(&ports, MAX_EXTRA_PORTS);
    for (size_t i = 0; i < count; i++) {
        field = field_item(&ports, i);
        field_require(&field, "write a port or drop the item");
        balance->extra_ports[balance->extra_port_count++] = field_port_or(&field, 0);
    }
}

static void read_failover(struct failover_settings *failover, const struct field *own)
{
    struct field mapping = field_get(own, "failover");
    field_mapping(&mapping, NAMES("detectAfter", "peerPort"));
    struct field field = field_get(&mapping, "detectAfter");
    if (field_is_off(&field))
        failover->detect_after = NEVER;
    else
        field_duration(&field, &failover->detect_after, 30, MINUTES(10));
    field = field_get(&mapping, "peerPort");
    failover->peer_port = field_port_or(&field, failover->peer_port);
}

static void read_http(struct spec *spec, const struct field *own)
{
    struct field mapping = field_get(own, "http"), listen = field_get(&mapping, "listen");
    if (!field_is_off(&mapping))
        field_mapping(&mapping, NAMES("listen"));
    if (field_is_off(&mapping) || field_is_off(&listen))
        spec->http_listen = (struct endpoint){0};
    else
        field_endpoint(&listen, &spec->http_listen, DEFAULT_HTTP_PORT);
}

static char **read_command(const struct field *list)
{
    if (tree_text(list->node)) {
        field_error(list,
                    "runs without a shell, so list its words, as in [systemctl, reload, haproxy]");
        return NULL;
    }
    size_t count = field_list(list, MAX_COMMAND_WORDS);
    char **words = count ? report_allocation(list->report, calloc(count + 1, sizeof *words)) : NULL;
    for (size_t i = 0, kept = 0; words && i < count; i++) {
        struct field word = field_item(list, i);
        if (field_require(&word, "write a word or drop the item") &&
            (words[kept] = field_copy(&word)))
            kept++;
    }
    return words;
}

static void read_external(struct spec *spec, const struct field *own)
{
    struct external_settings *external = &spec->external;
    external->port = spec->proxy_port;
    struct field mapping = field_get(own, "external");
    if (field_is_off(&mapping) || !field_mapping(&mapping, NAMES("type", "path", "port", "reload")))
        return;

    struct field field = field_get(&mapping, "type");
    field_require(&field, "set it to haproxy or nginx");
    external->type = field_choice(&field, external_names, EXTERNAL_NONE);
    field = field_get(&mapping, "path");
    if (external->type != EXTERNAL_NONE)
        field_require(&field, "name the configuration file that cplb is to write");
    external->path = field_copy(&field);
    field = field_get(&mapping, "port");
    external->port = field_port_or(&field, external->port);
    field = field_get(&mapping, "reload");
    external->reload = read_command(&field);

    if (external->type != EXTERNAL_NONE &&
        (spec->disable_load_balancer || spec->role == SPEC_AGENT)) {
        field_warn(&mapping, "has no effect %s",
                   spec->role == SPEC_AGENT ? "on an agent" : "with disableLoadBalancer");
        external->type = EXTERNAL_NONE;
    }
}

static void read_server(struct host_port *server, const struct field *field, uint16_t api_port)
{
    static const char scheme[] = "https://";
    const char *text = field_text(field);
    if (!text)
        return;
    bool is_url = strncasecmp(text, scheme, strlen(scheme)) == 0;
    text += is_url ? strlen(scheme) : 0;

    struct host_port_text authority;
    size_t length = strcspn(text, "/");
    bool has_path = text[length] && text[length + 1];
    text_copy(authority.text, MIN(length + 1, sizeof authority.text), text);
    if (has_path || length >= sizeof authority.text ||
        host_port_parse(server, authority.text, is_url ? HTTPS_PORT : api_port, NULL) < 0)
        field_reject(field,
                     "an API server's address; write https://HOST:PORT, with no user or path");
}

static void read_agent(struct spec *spec, const struct field *own)
{
    struct field mapping = field_get(own, "agent");
    field_mapping(&mapping, NAMES("listen", "server", "useProxy"));
    struct field field = field_get(&mapping, "listen");
    field_endpoint(&field, &spec->agent.listen, DEFAULT_PROXY_PORT);
    field = field_get(&mapping, "server");
    read_server(&spec->agent.server, &field, spec->api_port);
    field = field_get(&mapping, "useProxy");
    field_bool(&field, &spec->agent.use_proxy);
}

void read_own_block(struct reader *reader)
{
    struct spec *spec = reader->spec;
    const struct field *own = &reader->own;
    field_mapping(own, NAMES("enabled", "backends", "discovery", "health", "algorithm", "affinity",
                             "extraPorts", "exposeProxyPort", "workers", "maxConnections", "vrrp",
                             "failover", "rebalance", "http", "external", "agent"));

    struct field field = field_get(own, "exposeProxyPort");
    field_bool(&field, &spec->expose_proxy_port);
    struct field discovery = field_get(own, "discovery");
    field_mapping(&discovery, NAMES("kubeconfig"));
    field = field_get(&discovery, "kubeconfig");
    spec->kubeconfig = field_copy(&field);

    read_balance(&spec->balance, own);
    read_failover(&spec->failover, own);
    read_http(spec, own);
    read_external(spec, own);
    read_agent(spec, own);
}
