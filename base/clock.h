#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* A duration or an instant, in milliseconds. */
typedef int64_t msec_t;

#define SECONDS(n) ((msec_t)(n)*1000)
#define MINUTES(n) ((msec_t)(n)*60000)
#define NEVER INT64_MAX

/* Monotonic, and the same in every process of a host. All decisions use it. */
msec_t clock_now(void);
/* Since the Unix epoch. It can step, so it is for display and signatures alone. */
msec_t clock_wall(void);
/* The wall time of a monotonic instant. */
msec_t clock_to_wall(msec_t instant);
struct timespec clock_to_timespec(msec_t instant);

struct time_text {
    char text[32];
};

/* "300ms", "1.5s", "4m10s", "3h5m", "2d4h" */
struct time_text duration_format(msec_t duration);
/* The reverse, in milliseconds; "0" needs no unit. The caller bounds it. */
bool duration_parse(double *total, const char *text);
/* RFC 3339 in UTC, with milliseconds. */
struct time_text timestamp_format(msec_t wall);

/* These strings live until the end of the expression that holds them. */
#define DURATION_TEXT(duration) (duration_format(duration).text)
#define TIMESTAMP_TEXT(wall) (timestamp_format(wall).text)
