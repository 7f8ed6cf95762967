#include "backends/sources.h"
#include "backends/local_server.h"
#include "base/events.h"
#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>

#define WARNING "routing/"
#define SOURCE_WARNING(source) TEXT(WARNING "%s", backend_source_name(source))

static int add_hosts(struct address_list *list, struct resolver *resolver,
                     const struct host_port *hosts, size_t count)
{
    int result = 0;

    for (size_t i = 0; i < count; i++) {
        int added = resolver_add(resolver, &hosts[i], list);

        if (added < 0 && result != -ENOMEM)
            result = added;
    }
    return result;
}

static int add_default(struct address_list *list, const struct sources *sources,
                       struct resolver *resolver)
{
    const struct host_port *server = &sources->spec->agent.server;

    if (sources->role == BALANCER_AGENT && *server->host)
        return resolver_add(resolver, server, list);
    if (sources->role != BALANCER_ALONE)
        address_list_add(list, &sources->local, 1);
    return 0;
}

/* Backends that were themselves a last resort must not hide a newer k0sctl file or default. */
static bool last_counts(const struct sources *sources, const struct spec *spec)
{
    return sources->last.source != SOURCE_DEFAULT &&
           (sources->last.source != SOURCE_K0SCTL || spec->backends_origin != BACKENDS_K0SCTL);
}

static int gather(struct address_list *list, const struct sources *sources,
                  struct resolver *resolver, enum backend_source source)
{
    const struct spec *spec = sources->spec;
    enum backend_source listed = sources->role == BALANCER_ALONE            ? SOURCE_FLAGS
                                 : spec->backends_origin == BACKENDS_K0SCTL ? SOURCE_K0SCTL
                                                                            : SOURCE_SPEC;
    int result = 0;

    list->count = 0;
    if (source == SOURCE_OVERRIDE)
        result = add_hosts(list, resolver, sources->override, sources->override_count);
    else if (source == SOURCE_DISCOVERY)
        *list = sources->discovered;
    else if (source == listed)
        result = add_hosts(list, resolver, spec->backends, spec->backend_count);
    else if (source == SOURCE_STORED && last_counts(sources, spec))
        *list = sources->last.backends;
    else if (source == SOURCE_DEFAULT)
        result = add_default(list, sources, resolver);
    /* Unless its names have stopped resolving. */
    if (source == SOURCE_K0SCTL && list->count == 0 && sources->last.source == SOURCE_K0SCTL)
        *list = sources->last.backends;
    return result;
}

/* A source with nothing usable is passed over, and says so for as long as that lasts. */
static bool filter(struct address_list *usable, const struct address_list *candidates,
                   enum backend_source source, const struct own_addresses *own)
{
    struct error error;

    usable->count = 0;
    if (candidates->count > 0 &&
        address_list_filter(usable, candidates->items, candidates->count, own, &error) < 0) {
        warning_raise(SOURCE_WARNING(source), "the routes from %s are not used: %s",
                      backend_source_name(source), error.message);
        return false;
    }
    warning_clear(SOURCE_WARNING(source));
    return usable->count > 0;
}

static void log_change(const struct state_record *old, const struct state_record *new)
{
    char from[32] = "none", to[32], list[400] = "";
    size_t length = 0;

    if (old->backends.count > 0)
        snprintf(from, sizeof(from), "%zu from %s", old->backends.count,
                 backend_source_name(old->source));
    snprintf(to, sizeof(to), "%zu from %s", new->backends.count, backend_source_name(new->source));
    for (size_t i = 0; i < new->backends.count &&length < sizeof(list); i++)
        length += snprintf(list + length, sizeof(list) - length, "%s%s", i ? ", " : "",
                           ENDPOINT_TEXT(&new->backends.items[i]));
    transition_record("routes", from, to, "%s", list);
}

static void adopt(struct sources *sources, const struct state_record *chosen)
{
    if (sources->current.source != chosen->source ||
        !address_list_same(&sources->current.backends, &chosen->backends))
        log_change(&sources->current, chosen);
    sources->current = *chosen;
    /* An override is left out, so that `routes reset` goes back to what was there before it. */
    if (chosen->source == SOURCE_DISCOVERY || chosen->source == SOURCE_SPEC ||
        chosen->source == SOURCE_FLAGS)
        sources->last = *chosen;
}

int sources_decide(struct sources *sources)
{
    struct state_record chosen = {.server = sources->current.server};
    struct address_list list;
    int result = -ENOENT;

    sources->known.count = 0;
    for (enum backend_source source = SOURCE_OVERRIDE; source <= SOURCE_DEFAULT; source++) {
        int gathered = gather(&list, sources, &sources->resolver, source);

        if (gathered == -ENOMEM)
            return gathered;
        address_list_add(&sources->known, list.items, list.count);
        if (result != -ENOENT) {
            warning_clear(SOURCE_WARNING(source));
        } else if (gathered < 0) {
            result = gathered;
        } else if (filter(&chosen.backends, &list, source, sources->own)) {
            chosen.source = source;
            result = 0;
        }
    }
    chosen.peers = sources->last.peers;
    address_list_add(&sources->known, chosen.peers.items, chosen.peers.count);
    if (result == 0)
        adopt(sources, &chosen);
    return result;
}

int sources_preview(const struct sources *sources, const struct spec *spec,
                    const struct own_addresses *own, struct resolver *resolver,
                    struct state_record *preview)
{
    struct sources copy = *sources;
    struct address_list list;

    copy.spec = spec;
    sources_bind(&copy);
    for (preview->source = SOURCE_OVERRIDE;; preview->source++) {
        int result = gather(&list, &copy, resolver, preview->source);
        bool listed = preview->source == SOURCE_SPEC && spec->backends_origin == BACKENDS_SPEC;

        address_list_select(&preview->backends, &list, own);
        if (result < 0 || preview->backends.count > 0 || listed ||
            preview->source == SOURCE_DEFAULT)
            return result;
    }
}

const struct state_record *sources_record(const struct sources *sources)
{
    return sources->current.source == SOURCE_STORED ? &sources->last : &sources->current;
}

/* A server that has stopped will most likely come back where it was. */
bool sources_find_local(struct sources *sources)
{
    struct endpoint server;
    bool found = local_server_find(&server, sources->spec);

    if (endpoint_equal(&server, &sources->local) || (!found && server.port == sources->local.port))
        return false;
    sources->local = server;
    return true;
}

bool sources_bind(struct sources *sources)
{
    const struct agent_settings *agent = &sources->spec->agent;
    struct host_port_text server = {""};

    if (sources->role == BALANCER_ALONE)
        snprintf(server.text, sizeof(server.text), "%s", ENDPOINT_TEXT(&agent->listen));
    else if (sources->role == BALANCER_AGENT && *agent->server.host)
        server = host_port_format(&agent->server);
    if (strcmp(sources->last.server.text, server.text) != 0)
        sources->last = (struct state_record){.server = server};
    bool changed = strcmp(sources->current.server.text, server.text) != 0;
    if (changed)
        sources->discovered.count = 0;
    sources->current.server = server;
    sources_find_local(sources);
    return changed;
}

void sources_note_discovered(struct sources *sources, const struct address_list *found)
{
    struct address_list usable;
    struct error error;

    if (address_list_filter(&usable, found->items, found->count, sources->own, &error) < 0) {
        warning_raise(WARNING "published",
                      "the cluster publishes no usable API server (%s), so the last routes stay. "
                      "With spec.api.externalAddress, start k0s with "
                      "--disable-components=endpoint-reconciler",
                      error.message);
        return;
    }
    warning_clear(WARNING "published");
    sources->last.peers = *found;
    sources->discovered = *found;
}

int sources_validate(const struct own_addresses *own, const struct host_port *backends,
                     size_t count, struct error *error)
{
    struct address_list literals = {0}, usable;
    bool named = false;

    if (count > MAX_BACKENDS)
        return error_set(error, -E2BIG, "at most %d routes can be set", MAX_BACKENDS);
    for (size_t i = 0; i < count; i++) {
        struct endpoint address = {.port = backends[i].port};

        if (ip_parse(&address.ip, backends[i].host) < 0)
            named = true;
        else
            address_list_add(&literals, &address, 1);
    }
    if (count == 0 || named)
        return 0;
    return address_list_filter(&usable, literals.items, literals.count, own, error);
}

void sources_override(struct sources *sources, const struct host_port *backends, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sources->override[i] = backends[i];
    sources->override_count = count;
}

void sources_clear(struct sources *sources)
{
    sources->current = (struct state_record){.server = sources->current.server};
    sources->discovered.count = 0;
    warning_clear_prefix(WARNING);
}

json_t *sources_save(const struct sources *sources)
{
    json_t *override = json_array();

    for (size_t i = 0; i < sources->override_count; i++)
        json_list_add(&override, json_string(HOST_PORT_TEXT(&sources->override[i])));
    return json_pack("{s:o, s:o, s:o, s:o}", "override", override, "discovered",
                     address_list_to_json(&sources->discovered), "last",
                     state_record_to_json(&sources->last), "current",
                     state_record_to_json(&sources->current));
}

void sources_restore(struct sources *sources, const json_t *saved)
{
    const json_t *entry;
    size_t i;

    json_array_foreach (json_object_get(saved, "override"), i, entry) {
        const char *text = json_string_value(entry);

        if (text && i < MAX_BACKENDS &&
            host_port_parse(&sources->override[sources->override_count], text, 0, NULL) >= 0)
            sources->override_count++;
    }
    address_list_from_json(&sources->discovered, json_object_get(saved, "discovered"));
    state_record_from_json(&sources->last, json_object_get(saved, "last"), NULL);
    state_record_from_json(&sources->current, json_object_get(saved, "current"), NULL);
}
