#include "backends/state_file.h"
#include "base/json_file.h"

#include <stdlib.h>

struct state_file {
    struct json_file *file;
    struct state_record record;
};

static int parse(void *context, const char *text, size_t size, struct error *error)
{
    return state_record_parse(context, text, size, error);
}

int state_file_open(struct state_file **made, uv_loop_t *loop, const char *directory,
                    const char *name, struct state_record *last, struct error *error)
{
    struct state_file *file = calloc(1, sizeof(*file));

    if (!file)
        return error_no_memory(error);
    const struct json_file_options options = {directory, name, "the routes", parse, &file->record};
    int result = json_file_open(&file->file, loop, &options, error);
    if (result < 0) {
        free(file);
        return result;
    }
    *last = file->record;
    *made = file;
    return 0;
}

void state_file_put(struct state_file *file, const struct state_record *record)
{
    if (!file || state_record_same(&file->record, record))
        return;
    json_auto_t *document = state_record_to_json(record);
    if (document)
        file->record = *record;
    json_file_put(file->file, document);
}

void state_file_flush(struct state_file *file)
{
    json_file_flush(file ? file->file : NULL);
}

void state_file_free(struct state_file *file)
{
    if (file)
        json_file_free(file->file);
    free(file);
}
