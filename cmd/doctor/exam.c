#include "cmd/doctor/exam.h"

#include "base/json.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

struct phrase phrase_format(const char *format, ...)
{
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

void exam_find(struct exam *exam, enum severity severity, const char *check, const char *cause,
               const char *fix)
{
    static const char *const names[] = {"problem", "warning", "skipped"};
    json_t *finding = json_pack("{ss ss so so}", "severity", names[severity], "check", check,
                                "cause", text_to_json(cause), "fix", text_to_json(fix));
    /* Instances on one interface share most of their troubles. */
    for (size_t i = 0; i < json_array_size(exam->findings); i++) {
        if (json_equal(json_array_get(exam->findings, i), finding)) {
            json_decref(finding);
            return;
        }
    }
    json_list_add(&exam->findings, finding);
    exam->counts[severity]++;
}

bool exam_has_no_daemon(const struct exam *exam)
{
    return !exam->status && !exam->daemon_unknown;
}

bool exam_is_own_address(const struct exam *exam, const struct ip *ip)
{
    for_each_address (address, exam->network)
        if (ip_equal(&address->prefix.ip, ip))
            return true;
    return false;
}

const char *status_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
