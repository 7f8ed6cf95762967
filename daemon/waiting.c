#include "daemon/waiting.h"

#include "base/events.h"
#include "base/json.h"
#include "base/text.h"
#include "spec/kept.h"

#include <string.h>

#define WARNING_PREFIX "waiting/"

struct resumption {
    const struct spec *wanted;
    struct spec **kept;
};

static int resume(const struct resumption *resumption, const json_t *saved, struct error *error)
{
    struct spec *old;

    int result = spec_load_kept(&old, resumption->wanted, saved, error);
    if (result < 0)
        return result;
    result = candidate_resume(resumption->kept, resumption->wanted, old);
    spec_free(old);
    return result < 0 ? error_no_memory(error) : 0;
}

/* The parser's message could quote a key. */
static int parse(void *context, const char *text, size_t size, struct error *error)
{
    json_auto_t *saved = json_loadb(text, size, 0, NULL);

    return saved ? resume(context, saved, error) : error_set(error, -EINVAL, "it is not JSON");
}

int waiting_open(struct waiting *waiting, struct spec **kept, const struct spec *wanted,
                 uv_loop_t *loop, const char *state_dir, bool upgraded, const json_t *saved,
                 struct error *error)
{
    struct resumption resumption = {wanted, kept};
    const struct json_file_options options = {state_dir, "kept-settings.json",
                                              "the settings that are kept in force",
                                              upgraded ? NULL : parse, &resumption};

    *kept = NULL;
    if (wanted->source_count == 0)
        return 0;
    int result = json_file_open(&waiting->file, loop, &options, error);
    if (result == 0 && json_is_object(saved) && (result = resume(&resumption, saved, error)) < 0)
        error_wrap(error, result, "cannot take over %s", options.content);
    waiting->stored = *kept;
    return result;
}

void waiting_close(struct waiting *waiting)
{
    warning_clear_prefix(WARNING_PREFIX);
    json_file_free(waiting->file);
    candidate_free(waiting->candidate);
    json_decref(waiting->list);
    *waiting = (struct waiting){0};
}

struct long_text waiting_explain(const json_t *item)
{
    const char *vip = json_text_at(item, "vip");

    return text_format("the new %s%s%s is not in force yet: %s", json_text_at(item, "setting"),
                       vip[0] ? " of " : "", vip, json_text_at(item, "cause"));
}

/* One warning stands for each setting, however many instances have it. */
static void set_list(struct waiting *waiting, json_t *list)
{
    json_auto_t *named = json_object();
    json_t *item;
    size_t index;

    json_decref(waiting->list);
    waiting->list = list;
    warning_clear_prefix(WARNING_PREFIX);
    json_array_foreach (list, index, item) {
        const char *setting = json_text_at(item, "setting");

        if (json_object_get(named, setting))
            continue;
        json_object_set_new(named, setting, json_true());
        warning_raise_as((struct fault){FAULT_WAITING}, TEXT(WARNING_PREFIX "%s", setting), NEVER,
                         "%s", waiting_explain(item).text);
    }
}

void waiting_adopt(struct waiting *waiting, struct candidate *candidate)
{
    waiting->candidate = candidate;
    waiting->progress = candidate_progress(candidate) - 1;
}

void waiting_set(struct waiting *waiting, struct candidate *candidate, unsigned progress,
                 json_t *list, const struct spec *in_force)
{
    if (candidate != waiting->candidate)
        candidate_free(waiting->candidate);
    waiting->candidate = json_array_size(list) > 0 ? candidate : NULL;
    if (!waiting->candidate)
        candidate_free(candidate);
    waiting->progress = progress;
    set_list(waiting, list);

    if (waiting->candidate || waiting->stored) {
        json_auto_t *record = waiting_save(waiting, in_force);

        json_file_put(waiting->file, record);
    }
    waiting->stored = waiting->candidate;
}

bool waiting_review(struct waiting *waiting)
{
    struct spec *same;
    json_t *list;

    if (!waiting->candidate)
        return false;
    if (candidate_progress(waiting->candidate) != waiting->progress)
        return true;
    if (candidate_plan(waiting->candidate, &same, &list) == 0) {
        spec_free(same);
        set_list(waiting, list);
    }
    return false;
}

const struct spec *waiting_wanted(const struct waiting *waiting, const struct spec *in_force)
{
    return waiting->candidate ? candidate_wanted(waiting->candidate) : in_force;
}

json_t *waiting_describe(const struct waiting *waiting)
{
    return waiting->list ? json_incref(waiting->list) : json_array();
}

json_t *waiting_save(const struct waiting *waiting, const struct spec *in_force)
{
    return waiting->candidate ? spec_save_kept(in_force) : json_null();
}
