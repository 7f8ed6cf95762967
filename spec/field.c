/* The structure of fields: layers, keys, lists, and how their faults are worded. */
#include "spec/field.h"

#include "base/text.h"
#include "spec/variables.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_QUOTE = 80, MESSAGE_SIZE = 768 };

void field_add_layer(struct field *field, const struct tree_node *node)
{
    if (!node || node->kind == TREE_NULL)
        return;
    field->node = node;
    field->position = node->position;
    if (node->kind != TREE_MAPPING)
        field->layer_count = 0;
    else if (field->layer_count < MAX_LAYERS)
        field->layers[field->layer_count++] = node;
    else
        field_error(field, "given more than %d times; join the documents", MAX_LAYERS);
}

static struct field child_of(const struct field *parent, const char *format, ...) PRINTF_LIKE(2, 3);
static struct field child_of(const struct field *parent, const char *format, ...)
{
    struct field child = {
        .report = parent->report,
        .k0s = parent->k0s,
        .position = parent->position,
    };
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(child.path, sizeof child.path, format, arguments);
    va_end(arguments);
    return child;
}

static bool key_matches(const struct field *mapping, const char *written, const char *key)
{
    return (mapping->k0s ? strcasecmp(written, key) : strcmp(written, key)) == 0;
}

struct field field_get(const struct field *mapping, const char *key)
{
    struct field child = child_of(mapping, "%s.%s", mapping->path, key);
    for (size_t i = 0; i < mapping->layer_count; i++) {
        const struct tree_node *layer = mapping->layers[i];
        size_t at = 0;
        while (at < layer->count && !key_matches(mapping, layer->keys[at]->text, key))
            at++;
        if (at < layer->count)
            field_add_layer(&child, layer->items[at]);
    }
    return child;
}

struct field field_item(const struct field *list, size_t index)
{
    struct field item = child_of(list, "%s[%zu]", list->path, index);
    item.position = list->node->items[index]->position;
    field_add_layer(&item, list->node->items[index]);
    return item;
}

static void say(const struct field *field, bool is_error, const char *message)
{
    (is_error ? report_error : report_warning)(field->report, "%s:%u:%u: %s: %s",
                                               field->position.file, field->position.line,
                                               field->position.column, field->path, message);
}

void field_error(const struct field *field, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    say(field, true, message);
}

void field_warn(const struct field *field, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    say(field, false, message);
}

/* How much of a text to quote. A slip can glue a password to it, and a URL can hold one. */
static int quotable_length(const char *text)
{
    size_t length = strnlen(text, MAX_QUOTE);
    const char *secret = strcasestr(text, "authPass");
    if (secret)
        length = MIN(length, secret - text + strlen("authPass"));
    if (strchr(text, '@'))
        length = MIN(length, strcspn(text, ":@"));
    return (int)length;
}

void field_reject(const struct field *field, const char *expected, ...)
{
    char wanted[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, expected);
    vsnprintf(wanted, sizeof wanted, expected, arguments);
    va_end(arguments);

    const char *text = field->node->text;
    int length = quotable_length(text);
    field_error(field, "\"%.*s%s\" is not %s", length, text, text[length] ? "..." : "", wanted);
}

bool field_require(const struct field *field, const char *fix)
{
    const char *text = tree_text(field->node);
    if (field->node && (!text || *text))
        return true;
    field_error(field, "missing; %s", fix);
    return false;
}

static bool has_kind(const struct field *field, enum tree_kind kind)
{
    static const char *const found[] = {"empty", "a single value", "a list", "a mapping"};
    static const char *const wanted[] = {
        [TREE_SCALAR] = "a single value; quote it if the brackets are part of it",
        [TREE_SEQUENCE] = "a list; put it in [brackets], or start each item with \"- \"",
        [TREE_MAPPING] = "a mapping of \"key: value\" lines; check the indentation",
    };
    if (!field->node)
        return false;

    char name[128];
    if (field->node->text && variables_find_unset(name, sizeof name, field->node->text))
        field_error(field, "the variable %s is not set; export it, or write the value here", name);
    else if (field->node->kind != kind)
        field_error(field, "this is %s but must be %s", found[field->node->kind], wanted[kind]);
    else
        return true;
    return false;
}

static size_t count_names(const char *const *names)
{
    size_t count = 0;
    while (names[count])
        count++;
    return count;
}

static struct field key_field(const struct field *mapping, const struct tree_node *layer,
                              size_t index)
{
    const char *key = layer->keys[index]->text;
    /* In {authPass: ab,cd} the password's second half reads as a key. */
    bool hidden = index > 0 && layer->items[index]->kind == TREE_NULL &&
                  strcasecmp(layer->keys[index - 1]->text, "authPass") == 0;
    int length = hidden ? 0 : MIN(quotable_length(key), (int)strcspn(key, ":="));
    struct field field =
        child_of(mapping, "%s.%.*s%s", mapping->path, length, key, key[length] ? "..." : "");
    field.position = layer->keys[index]->position;
    return field;
}

static void report_unknown(const struct field *key, const char *written, const char *const *known)
{
    char message[MESSAGE_SIZE], start[MAX_QUOTE];
    text_copy(start, sizeof start, written);
    const char *nearest = text_nearest(start, known, count_names(known));
    size_t used = snprintf(message, sizeof message, "unknown key%s; ", key->k0s ? ", ignored" : "");
    if (nearest)
        snprintf(message + used, sizeof message - used, "did you mean %s?", nearest);
    for (size_t i = 0; !nearest && known[i] && used < sizeof message; i++)
        used += snprintf(message + used, sizeof message - used, "%s%s",
                         i ? ", " : "the keys at this level are ", known[i]);
    say(key, !key->k0s, message);
}

static void check_keys(const struct field *mapping, const struct tree_node *layer,
                       const char *const *known)
{
    uint64_t seen = 0;
    for (size_t i = 0; i < layer->count && i < 2 * MAX_REPORT_LINES; i++) {
        const char *written = layer->keys[i]->text;
        struct field key = key_field(mapping, layer, i);
        size_t which = 0;
        while (known[which] && !key_matches(mapping, written, known[which]))
            which++;
        if (!known[which]) {
            report_unknown(&key, written, known);
            continue;
        }
        if (strcmp(written, known[which]) != 0)
            field_warn(&key, "read as %s, which is how it is spelt", known[which]);
        if (i < layer->own_count && seen >> which & 1)
            field_error(&key, "given twice in one mapping; keep one");
        seen |= UINT64_C(1) << which;
    }
}

bool field_mapping(const struct field *field, const char *const *known)
{
    if (!has_kind(field, TREE_MAPPING))
        return false;
    for (size_t i = 0; i < field->layer_count; i++)
        check_keys(field, field->layers[i], known);
    return true;
}

size_t field_list(const struct field *field, size_t most)
{
    if (!has_kind(field, TREE_SEQUENCE))
        return 0;
    if (field->node->count <= most)
        return field->node->count;
    field_error(field, "has %zu items, and the limit is %zu", field->node->count, most);
    return 0;
}

const char *field_text(const struct field *field)
{
    return has_kind(field, TREE_SCALAR) && *field->node->text ? field->node->text : NULL;
}
