/*
 * The settings of the files that are not in force: as a list for the status, as warnings, and as
 * the record in the state directory that lets a restart go on waiting.
 */
#pragma once

#include "base/json_file.h"
#include "base/text.h"
#include "daemon/candidate.h"

/* All zeros is a valid one, in which nothing waits. Only waiting.c writes to it. */
struct waiting {
    struct candidate *candidate; /* NULL unless something waits */
    unsigned progress;           /* the candidate's, as of the spec in force */
    json_t *list;
    struct json_file *file;
    bool stored;
};

/*
 * `*kept` is the spec to start on if settings of `wanted` were waiting, and else NULL. In an
 * upgrade that is known from `saved`, which is from waiting_save, and the disk is not read.
 */
int waiting_open(struct waiting *waiting, struct spec **kept, const struct spec *wanted,
                 uv_loop_t *loop, const char *state_dir, bool upgraded, const json_t *saved,
                 struct error *error);
void waiting_close(struct waiting *waiting);

/* After a start on kept settings. It takes over `candidate`, whose first plan is yet to come. */
void waiting_adopt(struct waiting *waiting, struct candidate *candidate);
/* A plan of `candidate`, which may be the present one, is in force. It takes over that and `list`.
 */
void waiting_set(struct waiting *waiting, struct candidate *candidate, unsigned progress,
                 json_t *list, const struct spec *in_force);
/* Whether more can be put in force by now. If not, it brings the causes up to date. */
bool waiting_review(struct waiting *waiting);

/* The spec as its files have it. */
const struct spec *waiting_wanted(const struct waiting *waiting, const struct spec *in_force);
/* As the list of candidate_plan. */
json_t *waiting_describe(const struct waiting *waiting);
/* One of its items as a sentence. */
struct long_text waiting_explain(const json_t *item);
/* JSON's null if nothing waits. */
json_t *waiting_save(const struct waiting *waiting, const struct spec *in_force);
