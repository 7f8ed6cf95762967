/*
 * Builds the tree from libyaml's events, since its own loader has no bounds.
 *
 * An alias is a second pointer to a finished node, so there are no cycles. Each node carries the
 * size and height that it would have with its aliases written out, and the limits apply to those.
 */
#include "base/yaml/tree.h"

#include "base/text.h"

#include <errno.h>
#include <jansson.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

enum { MAX_TAG_DIRECTIVES = 64, TEXT_BYTES_PER_NODE = 16 };

struct node {
    struct tree_node visible;
    struct node *older;
    size_t capacity;
    unsigned weight, height;
    bool is_merge_key;
    char text[];
};

struct tree {
    struct node *newest; /* every node, for freeing */
    struct node *documents;
    char name[];
};

struct loader {
    struct tree *tree;
    yaml_parser_t parser;
    const char *text;
    size_t size;
    json_t *anchors; /* name to address of node; as in Go, they outlast their document */
    struct tree_usage *usage;
    bool follows_others; /* files before this one have used some of the limits */
    struct error *error;
};

static struct tree_position position_of(const struct loader *loader, yaml_mark_t mark)
{
    return (struct tree_position){loader->tree->name, mark.line + 1, mark.column + 1};
}

static int refuse(const struct loader *loader, struct tree_position at, const char *why)
{
    return error_set(loader->error, -EINVAL, "%s:%u:%u: yaml: %s", at.file, at.line, at.column,
                     why);
}

/* A byte that cannot be decoded is known by its offset alone. */
static yaml_mark_t mark_at(const char *text, size_t offset)
{
    yaml_mark_t mark = {0};
    for (size_t i = 0; i < offset; i++) {
        mark.line += text[i] == '\n';
        mark.column = text[i] == '\n' ? 0 : mark.column + 1;
    }
    return mark;
}

/* Pasted text brings characters that cannot be seen. libyaml may stumble a line after them. */
static const char *likely_fix(const struct loader *loader, size_t faulty_line)
{
    const char *text = loader->text;
    size_t line = 0;
    for (size_t i = 0; i + 1 < loader->size && line <= faulty_line; line += text[i++] == '\n') {
        if (line + 1 < faulty_line)
            continue;
        if (memcmp(text + i, "\xc2\xa0", 2) == 0)
            return "replace the no-break space (U+00A0) on this line or the one above with a space";
        if (text[i] == '\t' && line == faulty_line)
            return "indent with spaces, not tabs";
        if (memcmp(text + i, "``", 2) == 0)
            return "remove the Markdown fence";
    }
    return "check the indentation, brackets and quotes";
}

static int next_event(struct loader *loader, yaml_event_t *event)
{
    yaml_parser_t *parser = &loader->parser;
    if (yaml_parser_parse(parser, event))
        return 0;
    if (parser->error == YAML_MEMORY_ERROR || !parser->problem)
        return -ENOMEM;

    char why[256];
    if (parser->error == YAML_READER_ERROR) {
        snprintf(why, sizeof why, "%s; save the file as UTF-8 text", parser->problem);
        return refuse(loader, position_of(loader, mark_at(loader->text, parser->problem_offset)),
                      why);
    }
    const char *fix = likely_fix(loader, parser->problem_mark.line);
    if (parser->context)
        snprintf(why, sizeof why, "%s, %s from line %zu; %s", parser->problem, parser->context,
                 parser->context_mark.line + 1, fix);
    else
        snprintf(why, sizeof why, "%s; %s", parser->problem, fix);
    return refuse(loader, position_of(loader, parser->problem_mark), why);
}

static struct node *node_new(struct loader *loader, enum tree_kind kind, yaml_mark_t mark,
                             size_t text_size)
{
    struct node *node = calloc(1, sizeof *node + text_size);
    if (!node)
        return NULL;
    node->visible.kind = kind;
    node->visible.position = position_of(loader, mark);
    node->weight = 1;
    node->older = loader->tree->newest;
    loader->tree->newest = node;
    return node;
}

static int grow(const struct tree_node ***array, size_t capacity)
{
    const struct tree_node **grown = reallocarray(*array, capacity, sizeof *grown);
    if (!grown)
        return -ENOMEM;
    *array = grown;
    return 0;
}

/* `key` is NULL for a sequence. */
static int node_append(struct node *node, const struct tree_node *key, const struct tree_node *item)
{
    struct tree_node *visible = &node->visible;
    if (visible->count == node->capacity) {
        size_t capacity = MAX(2, 2 * node->capacity);
        if (grow(&visible->items, capacity) < 0 || (key && grow(&visible->keys, capacity) < 0))
            return -ENOMEM;
        node->capacity = capacity;
    }
    if (key)
        visible->keys[visible->count] = key;
    visible->items[visible->count++] = item;
    return 0;
}

static bool spells_null(const char *text)
{
    return !*text || strcmp(text, "~") == 0 || strcmp(text, "null") == 0 ||
           strcmp(text, "Null") == 0 || strcmp(text, "NULL") == 0;
}

static int load_scalar(struct loader *loader, const yaml_event_t *event, struct node **loaded)
{
    const char *text = (const char *)event->data.scalar.value;
    size_t length = event->data.scalar.length;
    if (memchr(text, 0, length))
        return refuse(loader, position_of(loader, event->start_mark),
                      "this text holds a NUL character; remove it");

    bool plain = event->data.scalar.plain_implicit;
    struct node *node = node_new(loader, plain && spells_null(text) ? TREE_NULL : TREE_SCALAR,
                                 event->start_mark, length + 1);
    if (!node)
        return -ENOMEM;
    node->visible.text = memcpy(node->text, text, length);
    node->weight += length / TEXT_BYTES_PER_NODE;
    node->is_merge_key = plain && strcmp(text, "<<") == 0;
    *loaded = node;
    return 0;
}

static int load_alias(struct loader *loader, const yaml_event_t *event, struct node **loaded)
{
    json_t *address = json_object_get(loader->anchors, (const char *)event->data.alias.anchor);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): jansson is the hash table at hand */
    *loaded = (struct node *)(uintptr_t)json_integer_value(address);
    if (!*loaded)
        return refuse(loader, position_of(loader, event->start_mark),
                      "this alias has no finished anchor before it; quote text that starts with *");
    return 0;
}

static int merge(struct loader *loader, struct node *mapping, const struct tree_node *value)
{
    bool is_list = value->kind == TREE_SEQUENCE;
    for (size_t i = 0; i < (is_list ? value->count : 1); i++) {
        const struct tree_node *source = is_list ? value->items[i] : value;
        if (source->kind != TREE_MAPPING)
            return refuse(loader, source->position, "<< takes a mapping, or a list of mappings");
        for (size_t j = 0; j < source->count; j++)
            if (node_append(mapping, source->keys[j], source->items[j]) < 0)
                return -ENOMEM;
    }
    return 0;
}

static int load_node(struct loader *loader, unsigned depth, struct node **loaded);

static int load_child(struct loader *loader, struct node *parent, unsigned depth,
                      struct node **child)
{
    int result = load_node(loader, depth + 1, child);
    if (result == 0 && *child) {
        parent->weight += (*child)->weight;
        parent->height = MAX(parent->height, (*child)->height + 1);
    }
    return result;
}

static int load_items(struct loader *loader, struct node *sequence, unsigned depth)
{
    for (;;) {
        struct node *item;
        int result = load_child(loader, sequence, depth, &item);
        if (result < 0 || !item)
            return result;
        if (node_append(sequence, NULL, &item->visible) < 0)
            return -ENOMEM;
    }
}

static int load_pairs(struct loader *loader, struct node *mapping, unsigned depth)
{
    struct node *merges = NULL;
    for (;;) {
        struct node *key, *value;
        int result = load_child(loader, mapping, depth, &key);
        if (result < 0)
            return result;
        if (!key)
            break;
        if (!key->visible.text)
            return refuse(loader, key->visible.position,
                          "a key must be text; fill in any {{template}}, or quote it");
        result = load_child(loader, mapping, depth, &value);
        if (result < 0 || !value)
            return result;
        if (key->is_merge_key && !merges &&
            !(merges = node_new(loader, TREE_SEQUENCE, (yaml_mark_t){0}, 0)))
            return -ENOMEM;
        result = key->is_merge_key ? node_append(merges, NULL, &value->visible)
                                   : node_append(mapping, &key->visible, &value->visible);
        if (result < 0)
            return result;
    }

    mapping->visible.own_count = mapping->visible.count;
    int result = 0;
    for (size_t i = 0; merges && i < merges->visible.count && result == 0; i++)
        result = merge(loader, mapping, merges->visible.items[i]);
    return result;
}

static int check_bounds(struct loader *loader, yaml_mark_t mark, size_t weight, unsigned depth)
{
    loader->usage->nodes += weight;
    if (depth > TREE_MAX_DEPTH)
        return refuse(loader, position_of(loader, mark),
                      "nested deeper than the limit of 64 levels");
    if (loader->usage->nodes > TREE_MAX_NODES)
        return refuse(loader, position_of(loader, mark),
                      TEXT("past the limit of a million values, with each alias expanded%s",
                           loader->follows_others ? TREE_WITH_OTHERS : ""));
    return 0;
}

static int load_collection(struct loader *loader, enum tree_kind kind, yaml_mark_t mark,
                           unsigned depth, struct node **loaded)
{
    int result = check_bounds(loader, mark, 1, depth + 1);
    if (result < 0)
        return result;
    *loaded = node_new(loader, kind, mark, 0);
    if (!*loaded)
        return -ENOMEM;
    (*loaded)->height = 1;
    return kind == TREE_MAPPING ? load_pairs(loader, *loaded, depth)
                                : load_items(loader, *loaded, depth);
}

/* `depth` counts the collections around the node. Gives NULL at the end of the innermost. */
static int load_node(struct loader *loader, unsigned depth, struct node **loaded)
{
    *loaded = NULL;
    yaml_event_t event;
    int result = next_event(loader, &event);
    if (result < 0)
        return result;

    const yaml_char_t *anchor = NULL;
    if (event.type == YAML_SEQUENCE_START_EVENT) {
        anchor = event.data.sequence_start.anchor;
        result = load_collection(loader, TREE_SEQUENCE, event.start_mark, depth, loaded);
    } else if (event.type == YAML_MAPPING_START_EVENT) {
        anchor = event.data.mapping_start.anchor;
        result = load_collection(loader, TREE_MAPPING, event.start_mark, depth, loaded);
    } else if (event.type == YAML_SCALAR_EVENT || event.type == YAML_ALIAS_EVENT) {
        bool scalar = event.type == YAML_SCALAR_EVENT;
        anchor = scalar ? event.data.scalar.anchor : NULL;
        result = scalar ? load_scalar(loader, &event, loaded) : load_alias(loader, &event, loaded);
        if (result == 0 && *loaded)
            result = check_bounds(loader, event.start_mark, (*loaded)->weight,
                                  depth + (*loaded)->height);
    }
    if (result == 0 && anchor &&
        json_object_set_new_nocheck(loader->anchors, (const char *)anchor,
                                    json_integer((json_int_t)(uintptr_t)*loaded)) < 0)
        result = -ENOMEM;
    yaml_event_delete(&event);
    return result;
}

static int load_stream(struct loader *loader)
{
    struct node *documents = node_new(loader, TREE_SEQUENCE, (yaml_mark_t){0}, 0);
    if (!documents)
        return -ENOMEM;
    loader->tree->documents = documents;

    for (;;) {
        yaml_event_t event;
        int result = next_event(loader, &event);
        if (result < 0)
            return result;
        yaml_event_type_t type = event.type;
        yaml_event_delete(&event);
        if (type == YAML_STREAM_END_EVENT)
            return 0;
        /* libyaml reports some failed allocations as a success without an event. */
        if (type == YAML_NO_EVENT)
            return -ENOMEM;
        if (type != YAML_DOCUMENT_START_EVENT)
            continue;

        struct node *root;
        result = load_node(loader, 0, &root);
        if (result == 0 && root)
            result = node_append(documents, NULL, &root->visible);
        if (result < 0)
            return result;
    }
}

/* libyaml takes quadratic time over these, before it gives any event. */
static bool has_too_many_directives(const char *text, size_t size)
{
    const char *end = text + size;
    for (unsigned count = 0; count <= MAX_TAG_DIRECTIVES; count++, text++) {
        text = memmem(text, end - text, "\n%TAG", 5);
        if (!text)
            return false;
    }
    return true;
}

int tree_parse_part(struct tree **tree, struct tree_usage *usage, const char *name,
                    const char *text, size_t size, struct error *error)
{
    *tree = NULL;
    bool follows_others = usage->bytes > 0;
    usage->bytes += size;
    if (usage->bytes > TREE_MAX_BYTES)
        return error_set(error, -EFBIG, "%s:1:1: yaml: " TREE_TOO_LARGE "%s", name,
                         follows_others ? TREE_WITH_OTHERS : "");
    if (has_too_many_directives(text, size))
        return error_set(error, -EINVAL, "%s:1:1: yaml: past the limit of %d %%TAG directives",
                         name, MAX_TAG_DIRECTIVES);

    size_t name_size = strlen(name) + 1;
    struct loader loader = {
        .tree = calloc(1, sizeof(struct tree) + name_size),
        .text = text,
        .size = size,
        .anchors = json_object(),
        .usage = usage,
        .follows_others = follows_others,
        .error = error,
    };
    int result = -ENOMEM;
    if (loader.tree && loader.anchors && yaml_parser_initialize(&loader.parser)) {
        memcpy(loader.tree->name, name, name_size);
        yaml_parser_set_input_string(&loader.parser, (const unsigned char *)text, size);
        result = load_stream(&loader);
        yaml_parser_delete(&loader.parser);
    }
    json_decref(loader.anchors);
    if (result < 0) {
        tree_free(loader.tree);
        return result == -ENOMEM ? error_no_memory(error) : result;
    }
    *tree = loader.tree;
    return 0;
}

int tree_parse(struct tree **tree, const char *name, const char *text, size_t size,
               struct error *error)
{
    return tree_parse_part(tree, &(struct tree_usage){0}, name, text, size, error);
}

bool tree_usage_is_over(const struct tree_usage *usage)
{
    return usage->bytes > TREE_MAX_BYTES || usage->nodes > TREE_MAX_NODES;
}

void tree_free(struct tree *tree)
{
    if (!tree)
        return;
    for (struct node *node = tree->newest, *older; node; node = older) {
        older = node->older;
        if (node->visible.text)
            explicit_bzero(node->text, strlen(node->text));
        free(node->visible.items);
        free(node->visible.keys);
        free(node);
    }
    free(tree);
}

const struct tree_node *tree_documents(const struct tree *tree)
{
    return &tree->documents->visible;
}

static const struct tree_node *get(const struct tree_node *mapping, const char *key, size_t length)
{
    for (size_t i = 0; mapping && mapping->kind == TREE_MAPPING && i < mapping->count; i++) {
        const char *name = mapping->keys[i]->text;
        if (strncmp(name, key, length) == 0 && !name[length])
            return mapping->items[i]->kind == TREE_NULL ? NULL : mapping->items[i];
    }
    return NULL;
}

const struct tree_node *tree_get(const struct tree_node *mapping, const char *key)
{
    return get(mapping, key, strlen(key));
}

const struct tree_node *tree_find(const struct tree_node *mapping, const char *dotted_path)
{
    for (const char *dot; (dot = strchr(dotted_path, '.')); dotted_path = dot + 1)
        mapping = get(mapping, dotted_path, dot - dotted_path);
    return tree_get(mapping, dotted_path);
}

size_t tree_length(const struct tree_node *sequence)
{
    return sequence && sequence->kind == TREE_SEQUENCE ? sequence->count : 0;
}

const struct tree_node *tree_item(const struct tree_node *sequence, size_t index)
{
    if (index >= tree_length(sequence) || sequence->items[index]->kind == TREE_NULL)
        return NULL;
    return sequence->items[index];
}

const char *tree_text(const struct tree_node *scalar)
{
    return scalar && scalar->kind == TREE_SCALAR ? scalar->text : NULL;
}

int tree_to_bool(bool *value, const struct tree_node *scalar)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    const char *text = tree_text(scalar);
    for (size_t i = 0; text && i < ARRAY_SIZE(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2;
            return 0;
        }
    }
    return -EINVAL;
}
