#include "cmd/status/table.h"

#include "base/text.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 2048, GAP = 2 };

struct cell {
    char *text;
    enum tone tone;
};

struct screen screen_for(FILE *file)
{
    const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");
    bool unwanted = (no_colour && *no_colour) || (terminal && strcmp(terminal, "dumb") == 0);
    return (struct screen){.file = file, .colour = !unwanted && isatty(fileno(file))};
}

static void format_escaped(char escaped[MAX_TEXT], const char *format, va_list arguments)
{
    char raw[MAX_TEXT];
    vsnprintf(raw, sizeof(raw), format, arguments);
    text_escape(escaped, MAX_TEXT, raw);
}

static void paint(const struct screen *screen, enum tone tone, const char *text)
{
    static const int codes[] = {
        [TONE_HEADING] = 1, [TONE_GOOD] = 32, [TONE_DOUBTFUL] = 33, [TONE_BAD] = 31};

    if (screen->colour && tone != TONE_PLAIN)
        fprintf(screen->file, "\033[%dm%s\033[0m", codes[tone], text);
    else
        fputs(text, screen->file);
}

void screen_line(const struct screen *screen, enum tone tone, const char *format, ...)
{
    char text[MAX_TEXT];
    va_list arguments;
    va_start(arguments, format);
    format_escaped(text, format, arguments);
    va_end(arguments);
    paint(screen, tone, text);
    fputc('\n', screen->file);
}

/* In characters: the bytes that continue one in UTF-8 take no room. */
static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

struct table table_with_headings(const char *headings)
{
    struct table table = {.columns = 1};
    for (const char *c = headings; *c; c++)
        table.columns += *c == ',';
    assert(table.columns <= TABLE_MAX_COLUMNS);

    for (size_t i = 0; i < table.columns; i++) {
        size_t length = strcspn(headings, ",");
        table_add(&table, TONE_HEADING, "%.*s", (int)length, headings);
        headings += length + 1;
    }
    return table;
}

static bool make_room(struct table *table)
{
    if (table->count < table->capacity)
        return true;
    size_t capacity = MAX(64, 2 * table->capacity);
    struct cell *cells = reallocarray(table->cells, capacity, sizeof(*cells));
    if (!cells)
        return false;
    table->cells = cells;
    table->capacity = capacity;
    return true;
}

void table_add(struct table *table, enum tone tone, const char *format, ...)
{
    char text[MAX_TEXT];
    va_list arguments;
    va_start(arguments, format);
    format_escaped(text, format, arguments);
    va_end(arguments);

    char *copy = make_room(table) ? strdup(*text ? text : "-") : NULL;
    if (!copy) {
        table->out_of_memory = true;
        return;
    }
    size_t *width = &table->widths[table->count % table->columns];
    *width = MAX(*width, width_of(copy));
    table->cells[table->count++] = (struct cell){.text = copy, .tone = tone};
}

static void print_cell(const struct table *table, size_t index, const struct screen *screen,
                       const char *indent)
{
    const struct cell *cell = &table->cells[index];
    size_t column = index % table->columns;

    if (column == 0)
        fputs(indent, screen->file);
    paint(screen, cell->tone, cell->text);
    if (column + 1 == table->columns)
        fputc('\n', screen->file);
    else
        fprintf(screen->file, "%*s", (int)(table->widths[column] - width_of(cell->text) + GAP), "");
}

int table_finish(struct table *table, const struct screen *screen, const char *indent)
{
    for (size_t i = 0; i < table->count; i++) {
        if (!table->out_of_memory)
            print_cell(table, i, screen, indent);
        free(table->cells[i].text);
    }
    free(table->cells);
    return table->out_of_memory ? -ENOMEM : 0;
}
