/* Finds the blocks that cplb reads among a file's documents, by shape: `kind` is often missing. */
#include "spec/reader.h"

#include "base/text.h"
#include "spec/variables.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BALANCING_KEY "controlPlaneLoadBalancing"

static bool is_k0sctl(const struct tree_node *document)
{
    const char *kind = tree_text(tree_get(document, "kind"));
    return tree_find(document, "spec.hosts") || tree_find(document, "spec.k0s") ||
           (kind && strcasecmp(kind, "Cluster") == 0);
}

static bool is_mke(const struct tree_node *document)
{
    const char *kind = tree_text(tree_get(document, "kind"));
    return (kind && strcasecmp(kind, "MkeConfig") == 0) || tree_find(document, "spec.network.cplb");
}

/* `{a: ${B}}` is no YAML until it is expanded, so a file that does not parse is searched. */
static bool has_variables(const struct spec_source *source, const struct tree *tree)
{
    if (!memchr(source->text, '$', source->size))
        return false;
    if (!tree)
        return memmem(source->text, source->size, "k0sctl", 6) ||
               memmem(source->text, source->size, "k0s:", 4);
    const struct tree_node *documents = tree_documents(tree);
    for (size_t i = 0; i < documents->count; i++)
        if (is_k0sctl(documents->items[i]))
            return true;
    return false;
}

static int parse(struct tree **tree, struct tree_usage *usage, const struct spec_source *source,
                 struct error *error)
{
    const struct tree_usage before = *usage;
    int result = tree_parse_part(tree, usage, source->name, source->text, source->size, error);
    if (result == -ENOMEM || tree_usage_is_over(usage) || !has_variables(source, *tree))
        return result;
    tree_free(*tree);
    *tree = NULL;

    char *text;
    size_t size;
    result = variables_expand(&text, &size, source->text, source->size, TREE_MAX_BYTES);
    if (result < 0)
        return error_set(error, result, "%s:1:1: yaml: past the limit of 4 MiB with its variables",
                         source->name);
    *usage = before;
    result = tree_parse_part(tree, usage, source->name, text, size, error);
    usage->bytes = MAX(usage->bytes, before.bytes + source->size);
    explicit_bzero(text, size);
    free(text);
    return result;
}

/* k0s's files belong to k0s, but two of these in one mapping would hide settings from cplb. */
static const struct tree_node *get_once(struct spec_reader *reader, const struct tree_node *mapping,
                                        const char *key)
{
    bool seen = false;
    for (size_t i = 0; mapping && i < mapping->own_count; i++) {
        if (strcmp(mapping->keys[i]->text, key) != 0)
            continue;
        if (seen)
            report_at(&reader->report, REPORT_ERROR, mapping->keys[i]->position, key,
                      "given twice in one mapping; join them, or put --- between two documents");
        seen = true;
    }
    return tree_get(mapping, key);
}

static void add_config(struct spec_reader *reader, const struct tree_node *config, bool for_k0sctl)
{
    const struct tree_node *spec = get_once(reader, config, "spec");
    get_once(reader, get_once(reader, spec, "network"), BALANCING_KEY);
    if (tree_get(spec, "api") || tree_get(spec, "network") || tree_get(spec, "storage"))
        field_add_layer(&reader->cluster, spec);
    const struct tree_node *cplb = get_once(reader, config, "cplb");
    field_add_layer(&reader->cplb, cplb);
    if (cplb && for_k0sctl)
        field_warn(&reader->cplb, "k0sctl refuses a file that has this block, in any document; "
                                  "put it in a file of its own, and give cplb both with -c");
}

struct tree *read_source(struct spec_reader *reader, const struct spec_source *source)
{
    struct tree *tree;
    struct error error;
    int result = parse(&tree, &reader->usage, source, &error);
    if (result < 0) {
        reader->report.out_of_memory |= result == -ENOMEM;
        report_file(&reader->report, source->name, error.message);
        return NULL;
    }

    const struct tree_node *documents = tree_documents(tree);
    bool for_k0sctl = false;
    for (size_t i = 0; i < documents->count; i++)
        for_k0sctl |= is_k0sctl(documents->items[i]) && !is_mke(documents->items[i]);
    reader->has_k0sctl_file |= for_k0sctl;

    for (size_t i = 0; i < documents->count; i++) {
        const struct tree_node *document = documents->items[i];
        if (document->kind == TREE_SCALAR || document->kind == TREE_SEQUENCE)
            report_at(
                &reader->report, REPORT_ERROR, document->position, "yaml",
                "this document is no mapping; a spec starts with a key such as spec: or cplb:");
        add_config(reader, tree_find(document, "spec.k0s.config"), for_k0sctl);
        add_config(reader, document, for_k0sctl);
        field_add_layer(&reader->hosts, tree_find(document, "spec.hosts"));
    }
    return tree;
}

struct block_search {
    struct spec_reader *reader;
    char path[256];
};

static bool is_layer(const struct field *field, const struct tree_node *node)
{
    for (size_t i = 0; i < field->layer_count; i++)
        if (field->layers[i] == node)
            return true;
    return false;
}

/* A misplaced block is an error unless a proper one is there too; it may then be a template. */
static void report_misplaced(struct block_search *search, const struct tree_node *key,
                             const struct field *proper, const char *place)
{
    report_at(&search->reader->report, proper->node ? REPORT_WARNING : REPORT_ERROR, key->position,
              search->path, TEXT("this block is not read here; it belongs %s", place));
}

/* Returns whether there is nothing more to find below this key. */
static bool check_block(struct block_search *search, const struct tree_node *key,
                        const struct tree_node *value, unsigned depth)
{
    struct spec_reader *reader = search->reader;
    if (is_layer(&reader->cplb, value) || is_layer(&reader->balancing, value))
        return true;
    if (value->kind != TREE_MAPPING)
        return false;
    if (is_layer(&reader->mke, value) &&
        (tree_get(value, "disabled") || tree_get(value, BALANCING_KEY)))
        return false;

    bool near_cplb =
        depth == 0 && strlen(key->text) < 8 && text_nearest(key->text, NAMES("cplb"), 1);
    if (strcasecmp(key->text, BALANCING_KEY) == 0 || tree_get(value, "vrrpInstances") ||
        tree_find(value, "keepalived.vrrpInstances"))
        report_misplaced(search, key, &reader->balancing,
                         "at spec.network." BALANCING_KEY
                         ", or in a k0sctl file under spec.k0s.config "
                         "at that path");
    else if ((strcmp(key->text, "cplb") == 0 || near_cplb) && !tree_get(value, BALANCING_KEY))
        report_misplaced(search, key, &reader->cplb, "at the top level, spelt cplb");
    else
        return false;
    return true;
}

static void visit(struct block_search *search, const struct tree_node *node, size_t used,
                  unsigned depth)
{
    for (size_t i = 0; i < node->count; i++) {
        const struct tree_node *item = node->items[i];
        if (item->count == 0)
            continue;
        char *end = search->path + used;
        size_t room = sizeof search->path - used;
        if (node->keys)
            snprintf(end, room, "%s%.64s", used ? "." : "", node->keys[i]->text);
        else
            snprintf(end, room, "[%zu]", i);
        if (!node->keys || !check_block(search, node->keys[i], item, depth))
            visit(search, item, strlen(search->path), depth + 1);
    }
}

void report_misplaced_blocks(struct spec_reader *reader, const struct tree *tree)
{
    struct block_search search = {.reader = reader};
    const struct tree_node *documents = tree_documents(tree);
    for (size_t i = 0; i < documents->count; i++)
        visit(&search, documents->items[i], 0, 0);
}
