/*
 * YAML, and so JSON, as a read-only tree in which every node knows where it was written.
 *
 * Aliases and merge keys are resolved. Size, depth and what aliases expand to are bounded, so a
 * recursive walk of any tree is safe. Scalars stay text: `00123456` is never a number here.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>

enum {
    TREE_MAX_BYTES = 4 << 20,
    TREE_MAX_DEPTH = 64,
    TREE_MAX_NODES = 1 << 20, /* an alias counts as what it stands for, long text as several */
};

#define TREE_TOO_LARGE "larger than the limit of 4 MiB"
#define TREE_WITH_OTHERS ", together with the files before it"

/* TREE_NULL is an unquoted `~`, `null` or nothing at all. */
enum tree_kind { TREE_NULL, TREE_SCALAR, TREE_SEQUENCE, TREE_MAPPING };

struct tree_position {
    const char *file;
    unsigned line, column; /* from 1 */
};

struct tree_node {
    enum tree_kind kind;
    struct tree_position position;
    const char *text;               /* of a scalar or null, without inner NULs; else NULL */
    size_t count;                   /* of a sequence's or mapping's items; else 0 */
    const struct tree_node **items; /* a mapping's values, too */
    const struct tree_node **keys;  /* of a mapping: never collections; merged ones come last */
    size_t own_count;               /* of the keys that no merge key brought */
};

struct tree;

/* What counts against TREE_MAX_BYTES and TREE_MAX_NODES. */
struct tree_usage {
    size_t bytes, nodes;
};

/*
 * -EINVAL or -EFBIG with "NAME:LINE:COLUMN: what is wrong", which never quotes a value, or
 * -ENOMEM. Neither `name` nor `text` need outlive the call.
 */
int tree_parse(struct tree **tree, const char *name, const char *text, size_t size,
               struct error *error);
/* The same for one of several files that share the limits. It adds to `usage`, even if it fails. */
int tree_parse_part(struct tree **tree, struct tree_usage *usage, const char *name,
                    const char *text, size_t size, struct error *error);
bool tree_usage_is_over(const struct tree_usage *usage);
/* Wipes the text, which may hold secrets. */
void tree_free(struct tree *tree);

/* The documents, as a sequence. It is empty for an empty file. */
const struct tree_node *tree_documents(const struct tree *tree);

/*
 * These accept NULL and a node of any kind, and give NULL or 0 where there is nothing, so that
 * they chain. A null value counts as absent. Where a key is repeated, the first one counts.
 */
const struct tree_node *tree_get(const struct tree_node *mapping, const char *key);
const struct tree_node *tree_find(const struct tree_node *mapping, const char *dotted_path);
const struct tree_node *tree_item(const struct tree_node *sequence, size_t index);
size_t tree_length(const struct tree_node *sequence);
const char *tree_text(const struct tree_node *scalar);
/* true, yes, on and their opposites in any letter case; -EINVAL for anything else. */
int tree_to_bool(bool *value, const struct tree_node *scalar);
