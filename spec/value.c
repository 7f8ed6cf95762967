/* The typed values of fields. */
#include "spec/field.h"

#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *field_copy(const struct field *field)
{
    const char *text = field_text(field);
    return text ? report_allocation(field->report, strdup(text)) : NULL;
}

bool field_is_off(const struct field *field)
{
    bool value;
    return tree_to_bool(&value, field->node) == 0 && !value;
}

bool field_bool(const struct field *field, bool *value)
{
    if (!field_text(field))
        return false;
    if (tree_to_bool(value, field->node) == 0)
        return true;
    field_reject(field, "true or false");
    return false;
}

bool field_number(const struct field *field, long *value, long least, long most)
{
    const char *text = field_text(field);
    if (!text || (field->k0s && strcmp(text, "0") == 0))
        return false;
    if (text[0] == '0' && isdigit((unsigned char)text[1])) {
        field_reject(field, "clear, since k0s reads it as octal; drop the leading zero");
        return false;
    }
    long number;
    if (text_to_number(&number, text, least, most) < 0) {
        field_reject(field, "a whole number from %ld to %ld", least, most);
        return false;
    }
    *value = number;
    return true;
}

long field_number_or(const struct field *field, long fallback, long least, long most)
{
    field_number(field, &fallback, least, most);
    return fallback;
}

uint16_t field_port_or(const struct field *field, uint16_t fallback)
{
    return field_number_or(field, fallback, 1, UINT16_MAX);
}

/* Digits with at most one point; none of strtod's signs, exponents or infinities. */
static bool take_decimal(const char **text, double *value)
{
    size_t length = strspn(*text, "0123456789.");
    char *end;
    *value = strtod(*text, &end);
    *text += length;
    return length > 0 && end == *text;
}

bool field_fraction(const struct field *field, double *value, double least, double most)
{
    const char *text = field_text(field);
    if (!text)
        return false;
    double number;
    if (!take_decimal(&text, &number) || *text || number < least || number > most) {
        field_reject(field, "a number from %g to %g", least, most);
        return false;
    }
    *value = number;
    return true;
}

static bool parse_duration(double *total, const char *text)
{
    static const struct {
        const char *name;
        msec_t length;
    } units[] = {{"ms", 1},
                 {"s", SECONDS(1)},
                 {"m", MINUTES(1)},
                 {"h", MINUTES(60)},
                 {"d", MINUTES(24 * 60)}};

    *total = 0;
    if (strcmp(text, "0") == 0)
        return true;
    while (*text) {
        double number;
        if (!take_decimal(&text, &number))
            return false;
        size_t unit = 0;
        while (strncmp(text, units[unit].name, strlen(units[unit].name)) != 0)
            if (++unit == ARRAY_SIZE(units))
                return false;
        text += strlen(units[unit].name);
        *total += number * (double)units[unit].length;
    }
    return true;
}

bool field_duration(const struct field *field, msec_t *value, msec_t least, msec_t most)
{
    const char *text = field_text(field);
    if (!text)
        return false;
    double total;
    if (!parse_duration(&total, text)) {
        field_reject(field, "a duration; write a number and its unit, such as 300ms, 2s or 10m");
        return false;
    }
    if (total < (double)least || total > (double)most) {
        field_reject(field, "between %s and %s", DURATION_TEXT(least), DURATION_TEXT(most));
        return false;
    }
    *value = llround(total);
    return true;
}

int field_choice(const struct field *field, const char *const *names, int fallback)
{
    const char *text = field_text(field);
    if (!text)
        return fallback;

    char list[256];
    size_t used = 0;
    for (int i = 0; names[i]; i++) {
        if (strcasecmp(text, names[i]) == 0)
            return i;
        const char *separator = names[i + 1] ? ", " : " or ";
        used += snprintf(list + used, sizeof list - used, "%s%s", i ? separator : "", names[i]);
    }
    field_reject(field, "known; use %s", list);
    return fallback;
}

bool field_ip(const struct field *field, struct ip *ip)
{
    const char *text = field_text(field);
    if (!text)
        return false;
    struct ip parsed;
    if (ip_parse(&parsed, text) < 0) {
        field_reject(field, "an IP address; write one such as 192.0.2.11, with no prefix or port");
        return false;
    }
    *ip = parsed;
    return true;
}

bool field_endpoint(const struct field *field, struct endpoint *endpoint, uint16_t default_port)
{
    const char *text = field_text(field);
    if (!text)
        return false;
    struct endpoint parsed;
    if (endpoint_parse(&parsed, text, default_port, NULL) < 0) {
        field_reject(field,
                     "an address to listen on; write \"127.0.0.1:%u\", \"[::1]:%u\" or \":%u\"",
                     default_port, default_port, default_port);
        return false;
    }
    *endpoint = parsed;
    return true;
}
