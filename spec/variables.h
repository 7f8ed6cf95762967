/* Environment variables in k0sctl files, which k0sctl replaces in the text before it parses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Replaces $NAME, ${NAME}, ${NAME:-default}, ${NAME-default} and $$. An unset variable leaves a
 * mark, since it matters only if its field is read. -EFBIG if the text grows past `limit`.
 */
int variables_expand(char **expanded, size_t *expanded_size, const char *text, size_t size,
                     size_t limit);
/* Finds such a mark in a value. */
bool variables_find_unset(char *name, size_t size, const char *value);
