/*
 * Three kinds of setting can wait, each for its own condition:
 *
 *   an instance's link   until the interface and the source address can be used (vip/inspection.h)
 *   the backends         until they would serve no worse than the old (trial.h)
 *   the agreed settings  until every living peer has them (vrrp/agreement.c), or the timeout
 *
 * Invariant: a condition that has held once is not looked at again, so no setting ever goes back.
 */
#include "daemon/candidate.h"

#include "base/json.h"
#include "base/text.h"
#include "daemon/trial.h"
#include "spec/change.h"
#include "vip/inspection.h"

#include <stdlib.h>
#include <string.h>

enum { AGREEMENT_INTERVAL = 100, INSPECTION_INTERVAL = 500, INSPECTION_TIMEOUT = SECONDS(2) };

/* Belongs to the job's thread while that runs, and may outlive the daemon. */
struct inspection_job {
    struct candidate *candidate;
    struct spec *spec;
    int result;
    struct error error;
    struct inspection results[];
};

struct candidate {
    struct candidate_options options;
    struct spec *old, *wanted;
    unsigned progress;

    struct trial *trial;

    enum peers_state { PEERS_BEHIND, PEERS_AWAITED, PEERS_AGREED, PEERS_TIMED_OUT } peers;
    struct error peers_cause;
    bool seeking_peers; /* since it was made */
    msec_t peers_deadline;
    struct timer *peers_timer;

    struct job *job;
    struct timer *links_timer; /* ends the first inspection, and begins each later one */
    int links_result;          /* of the first */
    struct error links_error;
    struct inspection links[]; /* of the wanted instances */
};

static void notify(struct candidate *candidate)
{
    candidate->options.changed(candidate->options.context);
}

/* Links */

static void inspection_job_free(void *context)
{
    struct inspection_job *job = context;

    spec_free(job->spec);
    free(job);
}

static void inspect(void *context)
{
    struct inspection_job *job = context;

    job->result = vip_inspect(job->spec, job->results, &job->error);
}

static void on_inspected(void *context)
{
    struct inspection_job *job = context;
    struct candidate *candidate = job->candidate;
    bool news = candidate->links_result == -EINPROGRESS, waits = false;

    candidate->job = NULL;
    if (news) {
        candidate->links_result = job->result;
        candidate->links_error = job->error;
    }
    for (size_t i = 0; i < candidate->wanted->instance_count; i++) {
        struct inspection *link = &candidate->links[i];

        if (!link->usable && job->result == 0) {
            news |= job->results[i].usable ||
                    strcmp(link->fault.message, job->results[i].fault.message) != 0;
            *link = job->results[i];
            candidate->progress += link->usable;
        }
        waits |= !link->usable;
    }
    inspection_job_free(job);
    timer_after(candidate->links_timer, waits ? INSPECTION_INTERVAL : NEVER);
    if (news)
        notify(candidate);
}

static int start_inspection(struct candidate *candidate)
{
    size_t count = candidate->wanted->instance_count;
    struct inspection_job *job = calloc(1, sizeof(*job) + count * sizeof(*job->results));

    if (!job)
        return -ENOMEM;
    job->candidate = candidate;
    int result = spec_copy(&job->spec, candidate->wanted);
    if (result == 0)
        result = job_start(&candidate->job, candidate->options.loop, inspect, on_inspected,
                           inspection_job_free, job);
    if (result < 0)
        inspection_job_free(job);
    return result;
}

static void on_links_timer(void *context)
{
    struct candidate *candidate = context;

    if (candidate->job) {
        candidate->links_result = error_set(&candidate->links_error, -EBUSY, RTNETLINK_BUSY);
        notify(candidate);
    } else if (start_inspection(candidate) < 0) {
        timer_after(candidate->links_timer, INSPECTION_INTERVAL);
    }
}

/* A link that stays as it is does not wait, whatever its state. A new VIP must not be the host's.
 */
static int watch_links(struct candidate *candidate, struct error *error)
{
    bool needed = false;

    for (size_t i = 0; i < candidate->wanted->instance_count; i++) {
        const struct instance_settings *instance = &candidate->wanted->instances[i];
        const struct instance_settings *old = spec_find_instance(candidate->old, instance);

        candidate->links[i].usable = old && spec_links_equal(instance, old);
        error_set(&candidate->links[i].fault, 0, "the interfaces have not been read yet");
        needed |= !candidate->links[i].usable;
        for (size_t j = 0; j < instance->virtual_ip_count; j++)
            needed |= !spec_has_vip(candidate->old, &instance->virtual_ips[j].ip);
    }
    if (!needed)
        return 0;
    candidate->links_result = -EINPROGRESS;
    timer_after(candidate->links_timer, INSPECTION_TIMEOUT);
    int result = start_inspection(candidate);
    return result < 0 ? error_system(error, result, "cannot look at this host's interfaces") : 0;
}

/* Backends and peers */

static void on_trial_changed(void *context)
{
    struct candidate *candidate = context;

    candidate->progress += !candidate_awaits_backends(candidate);
    notify(candidate);
}

/* Returns whether there is news. */
static bool ask_peers(struct candidate *candidate)
{
    struct error cause = {""};
    int result = vip_check_agreement(candidate->options.vip, candidate->wanted, &cause);
    enum peers_state state = result == 0        ? PEERS_AGREED
                             : result == -EBUSY ? PEERS_BEHIND
                                                : PEERS_AWAITED;

    if (result < 0 && clock_now() >= candidate->peers_deadline) {
        state = PEERS_TIMED_OUT;
        error_wrap(&cause, 0, "given up after %s, until the next reload",
                   DURATION_TEXT(candidate->options.agreement_timeout));
    } else if (result < 0) {
        timer_after(candidate->peers_timer, AGREEMENT_INTERVAL);
    }
    bool news = strcmp(cause.message, candidate->peers_cause.message) != 0;
    candidate->seeking_peers &= result == -EINPROGRESS && state == PEERS_AWAITED;
    candidate->progress += state != candidate->peers;
    candidate->peers = state;
    candidate->peers_cause = cause;
    return news;
}

static void on_peers_timer(void *context)
{
    if (ask_peers(context))
        notify(context);
}

/* The interface */

static int start(struct candidate *candidate, const struct spec *in_force, struct error *error)
{
    const struct candidate_options *options = &candidate->options;

    if (spec_copy(&candidate->old, in_force) < 0 ||
        timer_new(&candidate->links_timer, options->loop, on_links_timer, candidate) < 0 ||
        timer_new(&candidate->peers_timer, options->loop, on_peers_timer, candidate) < 0)
        return error_no_memory(error);
    spec_match_instances(candidate->wanted, in_force);
    for (size_t i = 0; i < candidate->wanted->instance_count; i++)
        candidate->links[i].usable = true;
    if (options->force)
        return 0;

    int result = options->vip ? watch_links(candidate, error) : 0;
    if (result == 0)
        result = trial_start(&candidate->trial, options->loop, options->balancer, in_force,
                             candidate->wanted, options->backends_waited, on_trial_changed,
                             candidate, error);
    if (result < 0)
        return result;
    if (!spec_agreed_equal(candidate->wanted, in_force)) {
        candidate->peers = PEERS_AWAITED;
        candidate->seeking_peers = true;
        candidate->peers_deadline = clock_now() + options->agreement_timeout;
        ask_peers(candidate);
    }
    return 0;
}

int candidate_new(struct candidate **made, const struct candidate_options *options,
                  const struct spec *in_force, struct spec *wanted, struct error *error)
{
    struct candidate *candidate =
        calloc(1, sizeof(*candidate) + wanted->instance_count * sizeof(*candidate->links));

    if (!candidate) {
        spec_free(wanted);
        return error_no_memory(error);
    }
    candidate->options = *options;
    candidate->wanted = wanted;
    candidate->peers = PEERS_AGREED;

    int result = start(candidate, in_force, error);
    if (result < 0)
        candidate_free(candidate);
    else
        *made = candidate;
    return result;
}

void candidate_free(struct candidate *candidate)
{
    if (!candidate)
        return;
    job_abandon(candidate->job);
    trial_free(candidate->trial);
    timer_free(candidate->links_timer);
    timer_free(candidate->peers_timer);
    spec_free(candidate->old);
    spec_free(candidate->wanted);
    free(candidate);
}

const struct spec *candidate_wanted(const struct candidate *candidate)
{
    return candidate->wanted;
}

int candidate_outcome(const struct candidate *candidate, struct error *error)
{
    if (candidate->links_result < 0)
        return error_set(error, candidate->links_result, "%s", candidate->links_error.message);
    if (candidate->seeking_peers || trial_outcome(candidate->trial, NULL) == -EINPROGRESS)
        return -EINPROGRESS;
    return 0;
}

bool candidate_awaits_backends(const struct candidate *candidate)
{
    return trial_outcome(candidate->trial, NULL) < 0;
}

unsigned candidate_progress(const struct candidate *candidate)
{
    return candidate->progress;
}

/* Planning */

static void add_waiting(json_t **waiting, const char *setting, const char *vip, const char *cause,
                        bool for_peers)
{
    json_list_add(waiting, json_pack("{ss ss? so ss}", "setting", setting, "vip", vip, "cause",
                                     text_to_json(cause), "for", for_peers ? "peers" : "node"));
}

/* Lists what one step of the plan has taken back. `before` is then as `next`. */
static void add_differences(json_t **waiting, const struct spec *next, struct spec **before,
                            const char *cause, bool for_peers)
{
    json_auto_t *differences = *before ? spec_differences(next, *before) : NULL;
    json_t *item;
    size_t index;

    if (!differences)
        json_list_add(waiting, NULL);
    json_array_foreach (differences, index, item)
        add_waiting(waiting, json_text_at(item, "setting"),
                    json_string_value(json_object_get(item, "vip")), cause, for_peers);
    spec_free(*before);
    *before = NULL;
}

static const char *link_setting(const struct instance_settings *instance,
                                const struct instance_settings *old)
{
    if (!old || !spec_interfaces_equal(instance, old))
        return "interface";
    return ip_equal(&instance->unicast_source, &old->unicast_source) ? "unicastPeers"
                                                                     : "unicastSourceIP";
}

/* A new instance has nothing to keep, and waits in `fault`. */
static void plan_links(const struct candidate *candidate, struct spec *next, json_t **waiting)
{
    for (size_t i = 0; i < next->instance_count; i++) {
        struct instance_settings *instance = &next->instances[i];
        const struct instance_settings *old = spec_find_instance(candidate->old, instance);

        if (candidate->links[i].usable)
            continue;
        add_waiting(waiting, link_setting(instance, old), IP_TEXT(&instance->virtual_ips[0].ip),
                    candidate->links[i].fault.message, false);
        if (old)
            spec_keep_link(instance, old);
    }
}

static int plan(const struct candidate *candidate, struct spec *next, json_t **waiting)
{
    struct spec *before = NULL;
    struct error cause;

    plan_links(candidate, next, waiting);
    if (trial_outcome(candidate->trial, &cause) < 0) {
        if (spec_copy(&before, next) < 0 || trial_hold_back(next, candidate->old) < 0)
            json_list_add(waiting, NULL);
        add_differences(waiting, next, &before, cause.message, false);
    }
    if (candidate->peers != PEERS_AGREED) {
        bool awaited = candidate->peers == PEERS_AWAITED;

        spec_copy(&before, next);
        spec_keep_agreed(next, candidate->old, awaited);
        add_differences(waiting, next, &before, candidate->peers_cause.message, awaited);
    }
    return *waiting ? spec_compute_digest(next) : -ENOMEM;
}

int candidate_plan(const struct candidate *candidate, struct spec **next, json_t **waiting)
{
    if (spec_copy(next, candidate->wanted) < 0)
        return -ENOMEM;
    *waiting = json_array();
    if (plan(candidate, *next, waiting) == 0)
        return 0;
    json_decref(*waiting);
    spec_free(*next);
    return -ENOMEM;
}

int candidate_resume(struct spec **made, const struct spec *wanted, const struct spec *old)
{
    struct spec *spec;

    if (spec_copy(&spec, wanted) < 0)
        return -ENOMEM;
    spec_match_instances(spec, old);
    for (size_t i = 0; i < spec->instance_count; i++) {
        const struct instance_settings *earlier = spec_find_instance(old, &spec->instances[i]);

        if (earlier)
            spec_keep_link(&spec->instances[i], earlier);
    }
    if (!spec_agreed_equal(spec, old))
        spec_keep_agreed(spec, old, true);
    if (trial_hold_back(spec, old) < 0 || spec_compute_digest(spec) < 0) {
        spec_free(spec);
        return -ENOMEM;
    }
    *made = spec;
    return 0;
}
