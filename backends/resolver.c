/* Each name has a job of its own, so that one that hangs delays no other. */
#include "backends/resolver.h"
#include "base/events.h"
#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_ANSWER_TIMEOUT SECONDS(1)
#define REFRESH_INTERVAL SECONDS(10)
#define FIRST_RETRY 500

/* It is its job's memory too: one that is dropped during a lookup is freed when that ends. */
struct dns_name {
    struct list link;
    struct resolver *resolver;
    char text[254], warning[264];
    struct address_list addresses; /* sorted; their ports mean nothing */
    bool wanted, awaited;
    unsigned failures;
    struct timer *timer;
    struct job *job;
    struct address_list answer; /* this and `code` are the job's while it runs */
    int code;
};

static void look_up(void *context)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct dns_name *name = context;
    struct addrinfo *answers;

    name->answer.count = 0;
    name->code = getaddrinfo(name->text, NULL, &hints, &answers);
    if (name->code != 0)
        return;
    for (const struct addrinfo *answer = answers; answer; answer = answer->ai_next) {
        struct endpoint address = {endpoint_from_socket(answer->ai_addr).ip, 1};

        address_list_add(&name->answer, &address, 1);
    }
    freeaddrinfo(answers);
    address_list_sort(&name->answer);
}

/* NULL takes the warning back. */
static void set_warning(const struct dns_name *name, const char *cause)
{
    if (name->resolver->quiet)
        return;
    if (cause)
        warning_raise(name->warning, "%s does not resolve: %s%s", name->text, cause,
                      name->addresses.count ? "; its last addresses stay in use" : "");
    else
        warning_clear(name->warning);
}

static void retry(struct dns_name *name, const char *cause)
{
    set_warning(name, cause);
    timer_after(name->timer,
                rng_backoff(&name->resolver->rng, name->failures++, FIRST_RETRY, REFRESH_INTERVAL));
}

static void on_looked_up(void *context)
{
    struct dns_name *name = context;
    bool changed = name->awaited;

    name->job = NULL;
    name->awaited = false;
    if (name->code == 0) {
        changed |= !address_list_same(&name->addresses, &name->answer);
        name->addresses = name->answer;
        name->failures = 0;
        set_warning(name, NULL);
        timer_after(name->timer, REFRESH_INTERVAL);
    } else {
        retry(name, gai_strerror(name->code));
    }
    if (changed)
        name->resolver->changed(name->resolver->context);
}

static void start_lookup(struct dns_name *name)
{
    int result = job_start(&name->job, name->resolver->loop, look_up, on_looked_up, free, name);

    if (result < 0)
        retry(name, strerror(-result));
    else if (name->awaited)
        timer_after(name->timer, FIRST_ANSWER_TIMEOUT);
}

static void on_timer(void *context)
{
    struct dns_name *name = context;
    bool was_awaited = name->awaited;

    name->awaited = false;
    if (name->job)
        set_warning(name, "no answer yet");
    else
        start_lookup(name);
    if (was_awaited)
        name->resolver->changed(name->resolver->context);
}

static void name_free(struct dns_name *name)
{
    list_remove(&name->link);
    timer_free(name->timer);
    set_warning(name, NULL);
    if (name->job)
        job_abandon(name->job);
    else
        free(name);
}

static struct dns_name *find(const struct resolver *resolver, const char *text)
{
    list_for_each (link, &resolver->names) {
        struct dns_name *name = CONTAINER_OF(link, struct dns_name, link);

        if (strcasecmp(name->text, text) == 0)
            return name;
    }
    return NULL;
}

static struct dns_name *find_or_add(struct resolver *resolver, const char *text)
{
    struct dns_name *name = find(resolver, text);

    if (name)
        return name;
    name = calloc(1, sizeof(*name));
    if (!name || timer_new(&name->timer, resolver->loop, on_timer, name) < 0) {
        free(name);
        return NULL;
    }
    name->resolver = resolver;
    name->awaited = true;
    text_copy(name->text, sizeof(name->text), text);
    snprintf(name->warning, sizeof(name->warning), "dns/%s", name->text);
    list_append(&resolver->names, &name->link);
    start_lookup(name);
    return name;
}

void resolver_init(struct resolver *resolver, uv_loop_t *loop, task_fn changed, void *context)
{
    *resolver = (struct resolver){loop, changed, context, rng_from_system()};
    list_init(&resolver->names);
}

void resolver_deinit(struct resolver *resolver)
{
    list_for_each (link, &resolver->names)
        name_free(CONTAINER_OF(link, struct dns_name, link));
}

void resolver_peek(const struct resolver *resolver, const struct host_port *host,
                   struct address_list *addresses)
{
    const struct dns_name *name = find(resolver, host->host);
    struct endpoint address = {.port = host->port};

    if (ip_parse(&address.ip, host->host) >= 0)
        address_list_add(addresses, &address, 1);
    for (size_t i = 0; name && i < name->addresses.count; i++) {
        address.ip = name->addresses.items[i].ip;
        address_list_add(addresses, &address, 1);
    }
}

int resolver_add(struct resolver *resolver, const struct host_port *host,
                 struct address_list *addresses)
{
    struct ip literal;

    resolver_peek(resolver, host, addresses);
    if (!*host->host || ip_parse(&literal, host->host) >= 0)
        return 0;
    struct dns_name *name = find_or_add(resolver, host->host);
    if (!name)
        return -ENOMEM;
    name->wanted = true;
    return name->awaited ? -EINPROGRESS : 0;
}

void resolver_sweep(struct resolver *resolver)
{
    list_for_each (link, &resolver->names) {
        struct dns_name *name = CONTAINER_OF(link, struct dns_name, link);

        if (name->wanted)
            name->wanted = false;
        else
            name_free(name);
    }
}

json_t *resolver_save(const struct resolver *resolver)
{
    json_t *saved = json_array();

    list_for_each (link, &resolver->names) {
        const struct dns_name *name = CONTAINER_OF(link, struct dns_name, link);

        json_list_add(&saved, json_pack("{s:s, s:o}", "name", name->text, "addresses",
                                        address_list_to_json(&name->addresses)));
    }
    return saved;
}

int resolver_restore(struct resolver *resolver, const json_t *saved)
{
    const json_t *entry;
    size_t i;

    json_array_foreach (saved, i, entry) {
        const char *text = json_string_value(json_object_get(entry, "name"));
        if (!text)
            continue;
        struct dns_name *name = find_or_add(resolver, text);
        if (!name)
            return -ENOMEM;
        address_list_from_json(&name->addresses, json_object_get(entry, "addresses"));
        name->awaited = false;
    }
    return 0;
}
