#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static msec_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return SECONDS(now.tv_sec) + now.tv_nsec / 1000000;
}

msec_t clock_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

msec_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

msec_t clock_to_wall(msec_t instant)
{
    return clock_wall() - (clock_now() - instant);
}

struct timespec clock_to_timespec(msec_t instant)
{
    return (struct timespec){instant / 1000, instant % 1000 * 1000000};
}

static struct time_text two_units(int64_t count, int per_large, char large, char small)
{
    struct time_text out;
    if (count % per_large == 0)
        snprintf(out.text, sizeof(out.text), "%" PRId64 "%c", count / per_large, large);
    else
        snprintf(out.text, sizeof(out.text), "%" PRId64 "%c%d%c", count / per_large, large,
                 (int)(count % per_large), small);
    return out;
}

struct time_text duration_format(msec_t duration)
{
    if (duration >= MINUTES(24 * 60))
        return two_units(duration / MINUTES(60), 24, 'd', 'h');
    if (duration >= MINUTES(60))
        return two_units(duration / MINUTES(1), 60, 'h', 'm');
    if (duration >= MINUTES(1))
        return two_units(duration / SECONDS(1), 60, 'm', 's');

    struct time_text out;
    if (duration >= SECONDS(1))
        snprintf(out.text, sizeof(out.text), "%.3gs", (double)duration / 1000);
    else
        snprintf(out.text, sizeof(out.text), "%" PRId64 "ms", duration);
    return out;
}

struct time_text timestamp_format(msec_t wall)
{
    struct time_text out = {"invalid"};
    time_t seconds = wall / 1000;
    struct tm utc;
    if (wall >= 0 && gmtime_r(&seconds, &utc)) {
        size_t used = strftime(out.text, sizeof(out.text), "%Y-%m-%dT%H:%M:%S", &utc);
        snprintf(out.text + used, sizeof(out.text) - used, ".%03dZ", (int)(wall % 1000));
    }
    return out;
}

bool duration_parse(double *total, const char *text)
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
        if (!text_take_decimal(&text, &number))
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
