/*
 * The backends in force are checked once, and the wanted ones round after round, until the best of
 * them does as well. The first are not checked again: an outage of theirs must not let in a wrong
 * list, which would then outlast it.
 */
#include "daemon/trial.h"

#include "backends/kube_client.h"
#include "backends/local_server.h"
#include "backends/prober.h"
#include "base/listening.h"
#include "base/text.h"
#include "spec/change.h"

#include <stdlib.h>
#include <string.h>

/* A little over the default timeout of a check. */
#define PATIENCE 3200
#define ROUND_INTERVAL 500

enum grade { GRADE_NO_ANSWER, GRADE_UNREADY, GRADE_READY };

/* One check of each backend of one spec. */
struct round {
    struct trial *trial;
    struct prober *prober;
    struct address_list backends;
    struct health_settings how;
    struct tunnel tunnel;
    size_t pending;
    enum grade best;
    struct error cause; /* of the best result */
};

struct trial {
    struct balancer *balancer;
    const struct spec *wanted;
    uint16_t api_port; /* the one in force */
    task_fn changed;
    void *context;

    struct resolver resolver;
    struct round before, after;
    struct timer *next_round, *review;
    msec_t patient_until;
    bool must_be_ready;
    bool same; /* both specs check the same backends in the same way */

    int outcome;
    struct error waits_for;
};

static bool is_direct(const struct spec *spec)
{
    return spec->role == SPEC_CONTROLLER && spec->disable_load_balancer;
}

/* The other settings change how soon a result counts, and not the result. */
static bool same_checks(const struct health_settings *a, const struct health_settings *b)
{
    return a->type == b->type && a->timeout == b->timeout && strcmp(a->path, b->path) == 0;
}

static bool needs_trial(const struct spec *a, const struct spec *b)
{
    return a->api_port != b->api_port || !spec_backends_equal(a, b) ||
           a->backends_origin != b->backends_origin ||
           !same_checks(&a->balance.health, &b->balance.health) || is_direct(a) != is_direct(b) ||
           (a->role == SPEC_AGENT && (!host_port_equal(&a->agent.server, &b->agent.server) ||
                                      a->agent.use_proxy != b->agent.use_proxy));
}

static void on_check_ended(void *context, const struct check *check, enum check_result result,
                           const char *cause)
{
    struct round *round = context;
    /* A check that could not be sent must not decide for the new spec. */
    bool assumed = result == CHECK_SKIPPED && round == &round->trial->before;
    enum grade grade = result <= CHECK_ALIVE || assumed ? GRADE_READY
                       : result == CHECK_UNREADY        ? GRADE_UNREADY
                                                        : GRADE_NO_ANSWER;

    /* Among equals the first of the list is named, so that the message stays the same. */
    if (grade > round->best ||
        (grade == GRADE_NO_ANSWER && round->best == grade && check->serial == 0))
        error_set(&round->cause, 0, "%s (%s: %s)",
                  grade == GRADE_UNREADY ? "no backend would be ready" : "no backend would answer",
                  ENDPOINT_TEXT(&check->address), cause);
    round->best = MAX(round->best, grade);
    if (--round->pending == 0 && round == &round->trial->after)
        timer_after(round->trial->next_round, ROUND_INTERVAL);
    timer_after(round->trial->review, 0);
}

static void send_checks(struct round *round)
{
    if (round->how.type == HEALTH_NONE)
        round->how.type = HEALTH_TCP;
    round->pending = round->backends.count;
    prober_sweep(round->prober, clock_now());
    prober_set_access(round->prober, balancer_credentials(round->trial->balancer), &round->tunnel);
    for (size_t i = 0; i < round->backends.count; i++) {
        const struct endpoint *backend = &round->backends.items[i];
        const struct check check = {i, *backend, .address = *backend, .how = round->how};

        prober_send(round->prober, &check, clock_now());
    }
}

/* Clients arrive at an address of the link, or at the VIP itself where the redirect gives way. */
static bool takes_clients(const struct listening *listening, const struct spec *spec)
{
    for (size_t i = 0; i < listening->count && spec_needs_redirect(spec); i++) {
        if (!ip_is_loopback(&listening->sockets[i].address))
            return true;
    }
    for (size_t i = 0; i < spec->instance_count; i++) {
        if (listening_covers(listening, &spec->instances[i].virtual_ips[0].ip))
            return true;
    }
    return false;
}

/* With disableLoadBalancer, clients get this host's API server or nothing. */
static int list_local_server(struct round *round, const struct spec *spec)
{
    struct listening listening;

    round->how.type = HEALTH_TCP;
    round->backends.count = 0;
    listening_find(&listening, spec->api_port);
    if (!takes_clients(&listening, spec))
        return error_set(&round->cause, -ENOENT,
                         "no API server on this node listens for the VIP's clients on port %u",
                         spec->api_port);
    /* One that is bound to the VIP alone cannot be dialled from a backup. */
    if (local_server_find(&round->backends.items[0], spec))
        round->backends.count = 1;
    else
        round->best = GRADE_READY;
    return 0;
}

/* What the cluster published keeps its port, but the VIP's would follow a wrong spec.api.port. */
static void move_to_port(struct address_list *backends, uint16_t from, uint16_t to)
{
    const struct address_list published = *backends;

    backends->count = 0;
    for (size_t i = 0; i < published.count; i++) {
        struct endpoint backend = published.items[i];

        backend.port = backend.port == from ? to : backend.port;
        address_list_add(backends, &backend, 1);
    }
}

static int list_wanted(struct trial *trial, struct round *round)
{
    const struct spec *spec = trial->wanted;
    struct state_record preview;

    int result = balancer_preview(trial->balancer, spec, &trial->resolver, &preview);
    if (result == -ENOMEM)
        return error_no_memory(&round->cause);
    int tunnel = kube_client_preview_tunnel(&round->tunnel, spec, &trial->resolver, &round->cause);
    if (result < 0 || tunnel < 0)
        return tunnel < 0 ? tunnel : result;

    round->backends = preview.backends;
    if (preview.source == SOURCE_DISCOVERY || preview.source == SOURCE_STORED)
        move_to_port(&round->backends, trial->api_port, spec->api_port);
    if (round->backends.count == 0)
        return error_set(&round->cause, -ENOENT, "%s does not resolve to a usable address",
                         preview.source == SOURCE_SPEC ? spec->backends[0].host
                                                       : spec->agent.server.host);
    return 0;
}

static void begin_round(void *context)
{
    struct trial *trial = context;
    struct round *before = &trial->before, *after = &trial->after;

    if (after->pending > 0 || trial->outcome == 0)
        return;
    after->how = trial->wanted->balance.health;
    after->best = GRADE_NO_ANSWER;
    int result = is_direct(trial->wanted) ? list_local_server(after, trial->wanted)
                                          : list_wanted(trial, after);
    timer_after(trial->review, 0);
    if (result < 0) {
        timer_after(trial->next_round, ROUND_INTERVAL);
        return;
    }
    send_checks(after);
    trial->same = address_list_same(&before->backends, &after->backends) &&
                  same_checks(&before->how, &after->how) &&
                  before->tunnel.type == after->tunnel.type;
}

static int judge(const struct trial *trial, struct error *waits_for)
{
    const struct round *before = &trial->before, *after = &trial->after;
    enum grade needed = trial->must_be_ready || before->pending > 0 ? GRADE_READY : before->best;

    if (trial->same || after->best >= needed)
        return 0;
    if (trial->outcome != -EINPROGRESS && after->pending > 0)
        return trial_outcome(trial, waits_for);

    bool settled = (before->pending == 0 || before->best == GRADE_READY) && after->pending == 0 &&
                   *after->cause.message;
    if (!settled && clock_now() < trial->patient_until)
        return -EINPROGRESS;
    return error_set(waits_for, -EHOSTUNREACH, "%s",
                     *after->cause.message ? after->cause.message : "no backend has answered yet");
}

static void review(void *context)
{
    struct trial *trial = context;
    struct error waits_for = {""};

    if (trial->outcome == 0)
        return;
    int outcome = judge(trial, &waits_for);
    if (outcome == -EINPROGRESS)
        timer_at(trial->review, trial->patient_until);
    if (outcome == trial->outcome && strcmp(waits_for.message, trial->waits_for.message) == 0)
        return;
    trial->outcome = outcome;
    trial->waits_for = waits_for;
    trial->changed(trial->context);
}

static int init_round(struct round *round, struct trial *trial, uv_loop_t *loop,
                      struct error *error)
{
    const struct prober_options options = {loop, on_check_ended, round, .quiet = true};

    round->trial = trial;
    return prober_new(&round->prober, &options, error);
}

static int begin(struct trial *trial, uv_loop_t *loop, const struct spec *in_force,
                 struct error *error)
{
    const struct sources *sources = balancer_sources(trial->balancer);
    struct round *before = &trial->before;
    /* A name keeps its last addresses through an outage of DNS, as it does for the balancer. */
    json_auto_t *names = resolver_save(&sources->resolver);

    if (!names || resolver_restore(&trial->resolver, names) < 0 ||
        timer_new(&trial->next_round, loop, begin_round, trial) < 0 ||
        timer_new(&trial->review, loop, review, trial) < 0)
        return error_no_memory(error);
    int result = init_round(before, trial, loop, error);
    if (result >= 0)
        result = init_round(&trial->after, trial, loop, error);
    if (result >= 0)
        result = kube_client_preview_tunnel(&before->tunnel, in_force, &trial->resolver, error);
    if (result < 0)
        return result;

    before->how = in_force->balance.health;
    before->backends = sources->current.backends;
    if (is_direct(in_force))
        list_local_server(before, in_force);
    send_checks(before);
    begin_round(trial);
    return 0;
}

int trial_start(struct trial **made, uv_loop_t *loop, struct balancer *balancer,
                const struct spec *in_force, const struct spec *wanted, bool has_waited,
                task_fn changed, void *context, struct error *error)
{
    *made = NULL;
    if (!needs_trial(wanted, in_force))
        return 0;
    struct trial *trial = malloc(sizeof(*trial));
    if (!trial)
        return error_no_memory(error);
    *trial = (struct trial){.balancer = balancer,
                            .wanted = wanted,
                            .api_port = in_force->api_port,
                            .changed = changed,
                            .context = context,
                            .must_be_ready = has_waited,
                            .patient_until = clock_now() + PATIENCE,
                            .outcome = -EINPROGRESS};
    resolver_init(&trial->resolver, loop, begin_round, trial);
    trial->resolver.quiet = true;

    int result = begin(trial, loop, in_force, error);
    if (result < 0) {
        trial_free(trial);
        return result;
    }
    *made = trial;
    return 0;
}

void trial_free(struct trial *trial)
{
    if (!trial)
        return;
    prober_free(trial->before.prober);
    prober_free(trial->after.prober);
    resolver_deinit(&trial->resolver);
    timer_free(trial->next_round);
    timer_free(trial->review);
    explicit_bzero(trial, sizeof(*trial));
    free(trial);
}

int trial_outcome(const struct trial *trial, struct error *error)
{
    if (!trial || trial->outcome == 0)
        return 0;
    return error_set(error, trial->outcome, "%s",
                     trial->outcome == -EINPROGRESS ? "the backends are being checked"
                                                    : trial->waits_for.message);
}

/* They go back together, since only that combination is known to work. */
int trial_hold_back(struct spec *spec, const struct spec *in_force)
{
    /* A spec with disableLoadBalancer has no external balancer. */
    if (is_direct(spec) != is_direct(in_force) &&
        spec_copy_external(&spec->external, &in_force->external) < 0)
        return -ENOMEM;
    spec->disable_load_balancer = in_force->disable_load_balancer;
    if (spec->api_port != in_force->api_port && spec->vip_port == spec->api_port)
        spec->vip_port = in_force->vip_port;
    spec->api_port = in_force->api_port;
    memcpy(spec->backends, in_force->backends, sizeof(spec->backends));
    spec->backend_count = in_force->backend_count;
    spec->backends_origin = in_force->backends_origin;
    if (!same_checks(&spec->balance.health, &in_force->balance.health))
        spec->balance.health = in_force->balance.health;
    spec->agent.server = in_force->agent.server;
    spec->agent.use_proxy = in_force->agent.use_proxy;
    return 0;
}
