#include "kube/readyz.h"

#include <stdio.h>
#include <string.h>

#define FAILED_MARK "[-]"

static void end_line(struct readyz_reader *reader)
{
    reader->line[reader->length] = '\0';
    reader->length = 0;
    if (strncmp(reader->line, FAILED_MARK, strlen(FAILED_MARK)) != 0)
        return;

    const char *name = reader->line + strlen(FAILED_MARK);
    size_t length = strcspn(name, " \r"), used = strlen(reader->names);
    reader->count += length > 0;
    if (length > 0 && used + strlen(", ") + length < sizeof(reader->names))
        snprintf(reader->names + used, sizeof(reader->names) - used, "%s%.*s",
                 reader->named++ ? ", " : "", (int)length, name);
}

void readyz_read(struct readyz_reader *reader, const char *data, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (data[i] == '\n')
            end_line(reader);
        else if (reader->length + 1 < sizeof(reader->line))
            reader->line[reader->length++] = data[i];
    }
}

struct long_text readyz_describe(const struct readyz_reader *reader)
{
    struct readyz_reader whole = *reader;
    end_line(&whole);
    if (whole.count == 0)
        return (struct long_text){""};
    return text_format(", failing %s%s", whole.names,
                       whole.count > whole.named ? TEXT(" and %zu more", whole.count - whole.named)
                                                 : "");
}
