/* A stream of bytes in which any loss, repeat or reordering shows. `at` is an offset into it. */
#pragma once

#include <stddef.h>

void put_pattern(int fd, size_t at, size_t size);
void expect_pattern(int fd, size_t at, size_t size);
/* Sends until every buffer on the way is full, and returns how much that took. */
size_t fill_with_pattern(int fd, size_t at);
/*
 * Fills and empties the way until a filling leaves bytes in one more of the proxy's pipes, and
 * returns the size of that one. The sizes of those before are added to `passed`, if it is given.
 */
size_t fill_a_pipe(int sender, int receiver, size_t at, size_t *passed);
