/* Columns of text, as wide as their content. Cells are escaped, so they may hold anything. */
#pragma once

#include "base/util.h"

#include <stdbool.h>
#include <stdio.h>

enum tone { TONE_PLAIN, TONE_HEADING, TONE_GOOD, TONE_DOUBTFUL, TONE_BAD };

struct screen {
    FILE *file;
    bool colour;
};

/* With colour only on a terminal that is not dumb, and never under NO_COLOR. */
struct screen screen_for(FILE *file);
/* One escaped line. */
void screen_line(const struct screen *screen, enum tone tone, const char *format, ...)
    PRINTF_LIKE(3, 4);

enum { TABLE_MAX_COLUMNS = 8 };

struct table {
    size_t columns;
    size_t widths[TABLE_MAX_COLUMNS];
    struct cell *cells;
    size_t count, capacity;
    bool out_of_memory;
};

/* Starts with a row of headings, given as one string with a comma between them. */
struct table table_with_headings(const char *headings);
/* Cells fill the rows from left to right. An empty one shows as "-". */
void table_add(struct table *table, enum tone tone, const char *format, ...) PRINTF_LIKE(3, 4);
/* Prints the table and releases it. */
int table_finish(struct table *table, const struct screen *screen, const char *indent);
