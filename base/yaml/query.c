#include "base/yaml/tree.h"

#include <errno.h>
#include <string.h>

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
