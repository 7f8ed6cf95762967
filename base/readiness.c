#include "base/readiness.h"

#include <stdarg.h>
#include <stdio.h>

void readiness_pend(struct readiness *readiness, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (readiness_is_ready(readiness))
        vsnprintf(readiness->cause.message, sizeof readiness->cause.message, format, arguments);
    va_end(arguments);
    readiness->pending = true;
}

void readiness_fail(struct readiness *readiness, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!readiness->failed)
        vsnprintf(readiness->cause.message, sizeof readiness->cause.message, format, arguments);
    va_end(arguments);
    readiness->failed = true;
}
