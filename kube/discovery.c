/*
 * Discovery searches for a server that answers, and then follows it.
 *
 *   waiting    there are no credentials yet
 *   searching  it asks the known servers for the list, and the first good answer wins
 *   watching   it follows the winner by a watch, which it renews from the last version
 *   polling    it lists every POLL_INTERVAL, since these credentials may not watch
 *   failing    a whole search has failed; it searches on, and warns after WARN_AFTER
 *
 * Whatever goes wrong with the followed server leads back to searching. So does a list that is
 * empty, every POLL_INTERVAL, since the servers may turn up in a resource that is not watched.
 *
 * The timer `step` sends the next request. A search asks one more server each time that one fails
 * or takes STAGGER, so dead servers cost half a second each, not a timeout. The pause before a
 * search grows from FIRST_PAUSE to LONGEST_PAUSE, until some server has been followed for a while.
 * The timer `check` looks at the followed server's health every CHECK_INTERVAL.
 *
 * There are queries in `asking` or one in `followed`, never both. A search skips a server until its
 * Retry-After is over. An empty list is never reported. Lists are consistent reads: a server that
 * is cut off from etcd fails rather than answer from its cache.
 */
#include "kube/discovery.h"
#include "base/events.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "kube/query.h"

#include <errno.h>
#include <stdlib.h>

#define WARNING "discovery"
#define STAGGER 500
#define FIRST_PAUSE 200
#define LONGEST_PAUSE SECONDS(10)
#define LONGEST_RETRY_AFTER MINUTES(2)
#define POLL_INTERVAL SECONDS(10)
/* After this long it looks whether a watch has been allowed since. */
#define POLL_PERIOD MINUTES(2)
#define CHECK_INTERVAL SECONDS(2)
/* A watch that ends sooner than this has not shown that it works. */
#define PROVEN_AFTER SECONDS(2)
#define WARN_AFTER SECONDS(5)
#define WARN_OF_EMPTY_AFTER SECONDS(30)

enum state { WAITING, SEARCHING, WATCHING, POLLING, FAILING };

static const char *const state_names[] = {"waiting", "searching", "watching", "polling", "failing"};

struct discovery {
    struct discovery_options options;
    struct rng rng;
    enum state state;
    struct error cause;
    msec_t failing_since;
    msec_t empty_since; /* NEVER unless the latest list is empty */
    unsigned failures;

    struct timer *step; /* the next thing to send */
    struct timer *check;
    struct list asking;     /* the queries of a search */
    struct query *followed; /* NULL during a search, and the pause before it */
    msec_t followed_since;
    bool followed_was_healthy, pausing;

    struct address_list servers;
    size_t asked_count;
    struct error failure; /* the most telling one of this search */
    bool failure_is_answer;

    /* The servers that sent Retry-After. */
    struct retry_after {
        struct endpoint server;
        msec_t until;
    } retry_after[MAX_BACKENDS];
};

static void forget_empty_list(struct discovery *discovery)
{
    discovery->empty_since = NEVER;
    warning_clear(WARNING "/empty");
}

static void enter(struct discovery *discovery, enum state state, const char *cause)
{
    if (state != discovery->state)
        transition_record_as(state == FAILING, "discovery", state_names[discovery->state],
                             state_names[state], "%s", cause);
    if (state == FAILING && discovery->state != FAILING) {
        discovery->failing_since = clock_now();
        forget_empty_list(discovery);
    }
    discovery->state = state;
    error_set(&discovery->cause, 0, "%s", cause);
    if (state != FAILING)
        warning_clear(WARNING);
    else if (clock_now() - discovery->failing_since >= WARN_AFTER)
        warning_raise_as((struct fault){FAULT_DISCOVERY}, WARNING, NEVER,
                         "discovery fails, so the last routes stay: %s", cause);
}

static void drop_queries(struct discovery *discovery)
{
    list_for_each (link, &discovery->asking)
        query_free(CONTAINER_OF(link, struct query, link));
    query_free(discovery->followed);
    discovery->followed = NULL;
    timer_at(discovery->check, NEVER);
}

static void search_after(struct discovery *discovery, msec_t pause)
{
    drop_queries(discovery);
    discovery->pausing = true;
    timer_after(discovery->step, pause);
}

static msec_t next_pause(struct discovery *discovery)
{
    return rng_backoff(&discovery->rng, discovery->failures++, FIRST_PAUSE, LONGEST_PAUSE);
}

/* A controller knows its own server both by loopback and by the node's address. */
static bool is_same_server(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port &&
           (ip_equal(&a->ip, &b->ip) || (ip_is_local(&a->ip) && ip_is_local(&b->ip)));
}

static bool must_wait(const struct discovery *discovery, const struct endpoint *server)
{
    for (size_t i = 0; i < ARRAY_SIZE(discovery->retry_after); i++) {
        if (discovery->retry_after[i].until > clock_now() &&
            is_same_server(&discovery->retry_after[i].server, server))
            return true;
    }
    return false;
}

static void honour_retry_after(struct discovery *discovery, const struct query *query)
{
    struct retry_after *oldest = discovery->retry_after;

    if (!query->retry_after)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(discovery->retry_after); i++) {
        if (discovery->retry_after[i].until < oldest->until)
            oldest = &discovery->retry_after[i];
    }
    *oldest = (struct retry_after){query->server,
                                   clock_now() + MIN(query->retry_after, LONGEST_RETRY_AFTER)};
}

static void report_servers(struct query *query)
{
    struct discovery *discovery = query->context;
    const struct server_list *list = &query->list;

    if (list->excess)
        warning_raise(WARNING "/excess",
                      "the cluster lists more than %d API servers; the rest are not used",
                      MAX_BACKENDS);
    else
        warning_clear(WARNING "/excess");
    if (list->servers.count > 0) {
        forget_empty_list(discovery);
        discovery->options.found(discovery->options.context, &list->servers);
    } else if (discovery->empty_since == NEVER) {
        log_debug("%s lists no API server; the last routes stay", ENDPOINT_TEXT(&query->server));
        discovery->empty_since = clock_now();
    }
}

static void check_empty_list(struct discovery *discovery)
{
    msec_t now = clock_now();

    if (now - discovery->empty_since >= WARN_OF_EMPTY_AFTER)
        warning_raise(
            WARNING "/empty",
            "the cluster lists no API server, so discovery finds none and the last routes stay; %s",
            query_advice(discovery->followed).text);
    if (now - discovery->followed_since >= POLL_INTERVAL)
        search_after(discovery, 0);
}

static void stop_following(struct discovery *discovery, const char *why)
{
    enter(discovery, SEARCHING, TEXT("%s: %s", ENDPOINT_TEXT(&discovery->followed->server), why));
    search_after(discovery, next_pause(discovery));
}

static void on_followed_ended(struct query *query, int result)
{
    struct discovery *discovery = query->context;
    bool proven = clock_now() - query->started_at >= PROVEN_AFTER;

    honour_retry_after(discovery, query);
    if (proven && query->watching)
        discovery->failures = 0;
    if (result < 0 && query->watching && query->status == 403) {
        enter(discovery, POLLING, query->error.message);
        timer_after(discovery->step, POLL_INTERVAL);
    } else if (result < 0 || (query->watching && !*query->list.version)) {
        stop_following(discovery, result < 0 ? query->error.message : "its events have no version");
    } else if (query->watching) {
        timer_after(discovery->step, proven ? 0 : next_pause(discovery));
    } else {
        discovery->failures = 0;
        report_servers(query);
        if (clock_now() - discovery->followed_since < POLL_PERIOD)
            timer_after(discovery->step, POLL_INTERVAL);
        else
            search_after(discovery, POLL_INTERVAL);
    }
}

static void follow(struct discovery *discovery)
{
    struct query *query = discovery->followed;
    msec_t length = discovery->options.watch_length;
    int result = discovery->state == POLLING
                     ? query_list(query)
                     : query_watch(query, length + rng_below(&discovery->rng, length / 2 + 1));

    if (result < 0)
        stop_following(discovery, query->error.message);
}

/* Only a change for the worse counts, or with every server in trouble it would hop for ever. */
static void check_followed(void *context)
{
    struct discovery *discovery = context;
    const struct discovery_options *options = &discovery->options;
    bool healthy = !options->is_failing(options->context, &discovery->followed->server);

    timer_after(discovery->check, CHECK_INTERVAL);
    if (discovery->followed_was_healthy && !healthy)
        stop_following(discovery, "it fails its health checks");
    else if (discovery->empty_since != NEVER)
        check_empty_list(discovery);
    discovery->followed_was_healthy = healthy;
}

static void start_following(struct discovery *discovery, struct query *query)
{
    const struct discovery_options *options = &discovery->options;
    bool watchable = query->resource != RESOURCE_ONE_ENDPOINTS && *query->list.version;

    list_remove(&query->link);
    drop_queries(discovery);
    discovery->followed = query;
    discovery->followed_since = clock_now();
    discovery->followed_was_healthy = !options->is_failing(options->context, &query->server);
    query->ended = on_followed_ended;
    enter(discovery, watchable ? WATCHING : POLLING,
          TEXT("%s answers with %s%s", ENDPOINT_TEXT(&query->server),
               query->resource < RESOURCE_ENDPOINTS ? "EndpointSlices" : "Endpoints",
               watchable ? "" : ", but these credentials cannot watch them"));
    timer_after(discovery->step, watchable ? 0 : POLL_INTERVAL);
    timer_after(discovery->check, CHECK_INTERVAL);
    report_servers(query);
}

/* A server's own refusal says more than another's absence. */
static void note_failure(struct discovery *discovery, const struct query *query)
{
    if (*discovery->failure.message && (discovery->failure_is_answer || !query->status))
        return;
    discovery->failure_is_answer = query->status;
    error_set(&discovery->failure, 0, "%s: %s", ENDPOINT_TEXT(&query->server),
              query->error.message);
}

static void on_asked(struct query *query, int result)
{
    struct discovery *discovery = query->context;

    if (result >= 0) {
        start_following(discovery, query);
        return;
    }
    honour_retry_after(discovery, query);
    note_failure(discovery, query);
    query_free(query);
    timer_after(discovery->step, 0);
}

static bool ask(struct discovery *discovery, const struct endpoint *server)
{
    struct query *query = calloc(1, sizeof(*query));

    if (!query) {
        error_no_memory(&discovery->failure);
        return false;
    }
    query->access = discovery->options.access;
    query->server = *server;
    query->context = discovery;
    query->changed = report_servers;
    query->ended = on_asked;
    list_append(&discovery->asking, &query->link);
    if (query_list(query) >= 0)
        return true;
    note_failure(discovery, query);
    query_free(query);
    return false;
}

static void begin_search(struct discovery *discovery)
{
    discovery->pausing = false;
    discovery->servers.count = discovery->asked_count = 0;
    discovery->options.list_servers(discovery->options.context, &discovery->servers);
    discovery->failure = (struct error){""};
    discovery->failure_is_answer = false;
}

static void search(struct discovery *discovery)
{
    while (discovery->asked_count < discovery->servers.count) {
        const struct endpoint *server = &discovery->servers.items[discovery->asked_count++];

        if (!must_wait(discovery, server) && ask(discovery, server)) {
            timer_after(discovery->step, STAGGER);
            return;
        }
    }
    if (!list_is_empty(&discovery->asking))
        return;
    if (*discovery->failure.message)
        enter(discovery, FAILING, discovery->failure.message);
    else if (discovery->servers.count == 0)
        enter(discovery, FAILING, "no API server is known yet");
    search_after(discovery, next_pause(discovery));
}

static void step(void *context)
{
    struct discovery *discovery = context;

    if (discovery->followed) {
        follow(discovery);
        return;
    }
    if (discovery->pausing)
        begin_search(discovery);
    search(discovery);
}

int discovery_new(struct discovery **made, const struct discovery_options *options)
{
    struct discovery *discovery = calloc(1, sizeof(*discovery));

    if (!discovery)
        return -ENOMEM;
    discovery->options = *options;
    discovery->empty_since = NEVER;
    discovery->rng = rng_from_system();
    list_init(&discovery->asking);
    if (timer_new(&discovery->step, options->access->loop, step, discovery) < 0 ||
        timer_new(&discovery->check, options->access->loop, check_followed, discovery) < 0) {
        discovery_free(discovery);
        return -ENOMEM;
    }
    *made = discovery;
    return 0;
}

void discovery_free(struct discovery *discovery)
{
    if (!discovery)
        return;
    if (discovery->check)
        drop_queries(discovery);
    timer_free(discovery->step);
    timer_free(discovery->check);
    warning_clear_prefix(WARNING);
    free(discovery);
}

void discovery_restart(struct discovery *discovery)
{
    enter(discovery, SEARCHING,
          discovery->state == WAITING ? "there are credentials" : "the settings have changed");
    discovery->failures = 0;
    search_after(discovery, 0);
}

void discovery_retry_now(struct discovery *discovery)
{
    if (discovery->state == WAITING || discovery->followed)
        return;
    discovery->failures = 0;
    search_after(discovery, 0);
}

json_t *discovery_describe(const struct discovery *discovery)
{
    return json_pack("{s:s, s:o, s:s?}", "state", state_names[discovery->state], "cause",
                     text_to_json(discovery->cause.message), "server",
                     discovery->followed ? ENDPOINT_TEXT(&discovery->followed->server) : NULL);
}
