#include "backends/kube_client.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "kube/discovery.h"
#include "kube/kubeconfig_watch.h"
#include "kube/overload_reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A renewal is one small request, but workers come in thousands. */
#define CONTROLLER_WATCH SECONDS(10)
#define AGENT_WATCH SECONDS(20)
/* Metrics are read this often in a rebalancing window, within these bounds. */
#define READINGS_PER_WINDOW 20
#define SHORTEST_READING_INTERVAL SECONDS(2)
#define LONGEST_READING_INTERVAL SECONDS(30)

/* A forward proxy, with its name unresolved. */
struct egress {
    struct tunnel tunnel;
    struct host_port host;
};

struct kube_client {
    struct kube_client_options options;
    struct api_access access;
    struct kubeconfig_watch kubeconfig;
    struct discovery *discovery;
    struct overload_reader overload;

    struct egress egress, next_egress;
    struct tunnel tunnel;        /* `egress`, with names resolved */
    struct address_list servers; /* whom discovery may ask */
    struct address_list found;
    bool agent, must_restart;
    struct rng rng;
};

static const char *environment(const char *upper, const char *lower)
{
    const char *value = getenv(upper);

    return value && *value ? value : getenv(lower);
}

static const char *no_proxy(void)
{
    return environment("NO_PROXY", "no_proxy");
}

static bool is_failing(void *context, const struct endpoint *server)
{
    return pool_is_failing(((struct kube_client *)context)->options.pool, server);
}

/* Healthy ones come first. Among those, workers spread over the listed backends. */
static void list_servers(void *context, struct address_list *ordered)
{
    struct kube_client *client = context;
    struct address_list all = {0}, listed;

    pool_get_listed(client->options.pool, &listed);
    size_t first = listed.count ? rng_below(&client->rng, listed.count) : 0;
    for (size_t i = 0; client->agent && i < listed.count; i++) {
        const struct endpoint *backend = &listed.items[(first + i) % listed.count];

        /* The old cluster's backends stay in force until a new agent.server has resolved. */
        if (address_list_has(&client->servers, backend))
            address_list_add(&all, backend, 1);
    }
    address_list_add(&all, client->servers.items, client->servers.count);
    for (size_t i = 0; i < all.count; i++) {
        if (!is_failing(client, &all.items[i]))
            address_list_add(ordered, &all.items[i], 1);
    }
    address_list_add(ordered, all.items, all.count);
}

static void on_found(void *context, const struct address_list *found)
{
    struct kube_client *client = context;

    if (address_list_same(found, &client->found))
        return;
    client->found = *found;
    sources_note_discovered(client->options.sources, found);
    client->options.changed(client->options.context);
}

static void on_kubeconfig(void *context)
{
    struct kube_client *client = context;

    client->access.credentials = &client->kubeconfig.config.credentials;
    checker_set_access(client->options.checker, client->access.credentials, &client->tunnel);
    client->must_restart = true;
    client->options.changed(client->options.context);
}

static void on_overload(void *context, const struct endpoint *server, double share,
                        const char *cause)
{
    pool_note_refusals(((struct kube_client *)context)->options.pool, server, share, cause,
                       clock_now());
}

int kube_client_new(struct kube_client **made, const struct kube_client_options *options,
                    struct error *error)
{
    struct kube_client *client = malloc(sizeof(*client));
    if (!client)
        return error_no_memory(error);

    bool agent = options->sources->role == BALANCER_AGENT;
    *client = (struct kube_client){
        .options = *options,
        .access = {.loop = options->loop, .tunnel = &client->tunnel},
        .kubeconfig = {options->loop, agent, on_kubeconfig, client},
        .overload = {&client->access, on_overload, client},
        .agent = agent,
        .rng = rng_from_system(),
    };
    const struct discovery_options discovery = {
        .access = &client->access,
        .watch_length = agent ? AGENT_WATCH : CONTROLLER_WATCH,
        .context = client,
        .list_servers = list_servers,
        .is_failing = is_failing,
        .found = on_found,
    };
    int result = http_client_new(&client->access.http, options->loop, error);
    if (result >= 0 && (kubeconfig_watch_init(&client->kubeconfig) < 0 ||
                        discovery_new(&client->discovery, &discovery) < 0 ||
                        overload_reader_init(&client->overload) < 0))
        result = error_no_memory(error);
    if (result < 0) {
        kube_client_free(client);
        return result;
    }
    checker_set_access(options->checker, NULL, &client->tunnel);
    *made = client;
    return 0;
}

void kube_client_free(struct kube_client *client)
{
    if (!client)
        return;
    overload_reader_deinit(&client->overload);
    discovery_free(client->discovery);
    kubeconfig_watch_deinit(&client->kubeconfig);
    http_client_free(client->access.http);
    explicit_bzero(client, sizeof(*client));
    free(client);
}

static int read_egress(struct egress *egress, const struct spec *spec, struct error *error)
{
    bool wanted = spec->role == SPEC_AGENT && spec->agent.use_proxy;

    return tunnel_parse(&egress->tunnel, &egress->host,
                        wanted ? environment("HTTPS_PROXY", "https_proxy") : NULL, no_proxy(),
                        error);
}

int kube_client_prepare(struct kube_client *client, const struct spec *spec, struct error *error)
{
    return read_egress(&client->next_egress, spec, error);
}

static void exempt_by_name(struct tunnel *tunnel, const struct resolver *resolver,
                           const struct host_port *host)
{
    struct address_list addresses = {0};

    resolver_peek(resolver, host, &addresses);
    for (size_t i = 0; i < addresses.count; i++)
        tunnel_exempt_by_name(tunnel, no_proxy(), host->host, &addresses.items[i]);
}

int kube_client_preview_tunnel(struct tunnel *tunnel, const struct spec *spec,
                               struct resolver *resolver, struct error *error)
{
    struct egress egress;
    struct address_list proxies = {0};
    int result = read_egress(&egress, spec, error);

    if (result < 0)
        return result;
    result = resolver_add(resolver, &egress.host, &proxies);
    *tunnel = egress.tunnel;
    if (proxies.count > 0)
        tunnel->address = proxies.items[0];
    exempt_by_name(tunnel, resolver, &spec->agent.server);
    for (size_t i = 0; i < spec->backend_count; i++)
        exempt_by_name(tunnel, resolver, &spec->backends[i]);
    return result == -ENOMEM ? error_no_memory(error) : result;
}

void kube_client_commit(struct kube_client *client, bool moved)
{
    const struct spec *spec = client->options.sources->spec;
    const struct egress *egress = &client->next_egress;

    client->must_restart |= moved || egress->tunnel.type != client->egress.tunnel.type;
    client->egress = *egress;
    if (egress->tunnel.type != TUNNEL_NONE)
        log_info("reaching the API servers through the proxy at %s", HOST_PORT_TEXT(&egress->host));
    else if (spec->agent.use_proxy && client->agent)
        log_info("agent.useProxy is set, but HTTPS_PROXY is not: dialling directly");
    if (moved)
        client->found.count = 0;
    kubeconfig_watch_follow(&client->kubeconfig, spec->kubeconfig);
}

/* A kubeconfig often names the VIP, or on a worker the agent, and neither may be relied on. */
static bool leads_back(const struct sources *sources, const struct endpoint *server)
{
    const struct endpoint *listen = &sources->own->listen;

    if (sources->role == BALANCER_CONTROLLER && spec_has_vip(sources->spec, &server->ip))
        return true;
    return server->port == listen->port &&
           (ip_equal(&server->ip, &listen->ip) || ip_is_any(&server->ip) ||
            (ip_is_any(&listen->ip) && ip_is_loopback(&server->ip)));
}

static int add_named(struct address_list *list, struct kube_client *client,
                     const struct host_port *host)
{
    struct sources *sources = client->options.sources;
    struct address_list addresses = {0};
    int result = resolver_add(&sources->resolver, host, &addresses);

    for (size_t i = 0; i < addresses.count; i++) {
        tunnel_exempt_by_name(&client->tunnel, no_proxy(), host->host, &addresses.items[i]);
        if (!leads_back(sources, &addresses.items[i]))
            address_list_add(list, &addresses.items[i], 1);
    }
    return result == -ENOMEM ? result : 0;
}

/* Everything that is known by a name, since NO_PROXY may speak of any of them. */
static int resolve_names(struct kube_client *client, struct address_list *servers,
                         struct address_list *standby)
{
    struct sources *sources = client->options.sources;
    const struct spec *spec = sources->spec;
    struct address_list proxies = {0}, others = {0};
    bool good = resolver_add(&sources->resolver, &client->egress.host, &proxies) != -ENOMEM;

    client->tunnel = client->egress.tunnel;
    if (proxies.count > 0)
        client->tunnel.address = proxies.items[0];
    if (client->agent)
        good &= add_named(standby, client, &spec->agent.server) == 0;
    address_list_add(servers, standby->items, standby->count);
    good &= add_named(servers, client, &client->kubeconfig.config.server) == 0;
    for (size_t i = 0; i < spec->backend_count; i++)
        good &= add_named(&others, client, &spec->backends[i]) == 0;
    for (size_t i = 0; i < sources->override_count; i++)
        good &= add_named(&others, client, &sources->override[i]) == 0;
    return good ? 0 : -ENOMEM;
}

/* With one server there is nowhere to move load to. */
static void update_overload_reader(struct kube_client *client, bool holds_vip)
{
    static const struct address_list none;
    const struct sources *sources = client->options.sources;
    const struct rebalance_settings *rebalance = &sources->spec->balance.rebalance;
    bool wanted = holds_vip && rebalance->enabled && sources->current.backends.count > 1;
    msec_t interval = rebalance->window / READINGS_PER_WINDOW;

    overload_reader_set(&client->overload, wanted ? &sources->current.backends : &none,
                        MIN(MAX(interval, SHORTEST_READING_INTERVAL), LONGEST_READING_INTERVAL));
}

int kube_client_update(struct kube_client *client, bool holds_vip)
{
    const struct sources *sources = client->options.sources;
    struct endpoint old_tunnel = client->tunnel.address;
    struct address_list servers = {0}, standby = {0};
    int result = resolve_names(client, &servers, &standby);
    bool changed = !endpoint_equal(&old_tunnel, &client->tunnel.address);

    for (size_t i = 0; i < sources->known.count; i++) {
        if (!leads_back(sources, &sources->known.items[i]))
            address_list_add(&servers, &sources->known.items[i], 1);
    }
    changed |= !address_list_same(&servers, &client->servers);
    client->servers = servers;

    if (client->must_restart && client->access.credentials)
        discovery_restart(client->discovery);
    else if (changed)
        discovery_retry_now(client->discovery);
    client->must_restart = false;
    update_overload_reader(client, holds_vip);
    if (result < 0 || !client->agent)
        return result;
    return pool_set_standby(client->options.pool, standby.count ? standby.items : NULL,
                            clock_now());
}

const struct credentials *kube_client_credentials(const struct kube_client *client)
{
    return client->access.credentials;
}

const struct tunnel *kube_client_tunnel(const struct kube_client *client)
{
    return &client->tunnel;
}

json_t *kube_client_describe(const struct kube_client *client)
{
    json_auto_t *status = discovery_describe(client->discovery);
    const struct kubeconfig_watch *watch = &client->kubeconfig;
    int failed = json_object_set_new(status, "kubeconfig",
                                     *watch->path ? text_to_json(watch->path) : json_null());

    if (!client->access.credentials)
        failed |= json_object_set_new(status, "cause", text_to_json(watch->problem.message));
    return failed ? NULL : json_incref(status);
}
