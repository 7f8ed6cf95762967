#pragma once

#include <jansson.h>

struct json_field {
    const char *name;
    json_t *value;
};

/* Takes over the values. NULL if one of them is, or without memory. */
static inline json_t *json_from_fields(const struct json_field *fields, size_t count)
{
    json_t *object = json_object();
    int failures = 0;

    for (size_t i = 0; i < count; i++)
        failures += json_object_set_new(object, fields[i].name, fields[i].value) < 0;
    if (failures == 0)
        return object;
    json_decref(object);
    return NULL;
}
