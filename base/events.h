/* What `status` shows beside the state itself: recent transitions and standing warnings. Any thread
 * may call these, and none of them allocates but those that return JSON. */
#pragma once

#include "base/clock.h"
#include "base/fault.h"
#include "base/log.h"
#include "base/util.h"

#include <jansson.h>

/* Records and logs "SUBJECT: FROM -> TO: CAUSE". A subject is "vrid 51" or "backend ADDRESS". One
 * that comes of a failure is logged as a warning. */
void transition_record_as(bool failure, const char *subject, const char *from, const char *to,
                          const char *cause, ...) PRINTF_LIKE(5, 6);
#define transition_record(...) transition_record_as(false, __VA_ARGS__)

/* A warning is logged when it appears, not when it repeats. It stands until its key is cleared, or
 * until it has not been raised for `lifetime`. Its text is the cause, and then any fix. */
void warning_raise_as(struct fault fault, const char *key, msec_t lifetime, const char *format, ...)
    PRINTF_LIKE(4, 5);
#define warning_raise_for(...) warning_raise_as((struct fault){FAULT_OTHER}, __VA_ARGS__)
#define warning_raise(key, ...) warning_raise_for(key, NEVER, __VA_ARGS__)
/* A warning that leaves the verdict healthy. */
#define warning_advise(...) warning_raise_as((struct fault){FAULT_ADVICE}, __VA_ARGS__)
void warning_clear(const char *key);
/* For an owner that works its warnings out afresh: those that come straight back are not logged. */
void warning_clear_prefix(const char *prefix);

/* [{"time", "subject", "from", "to", "cause"}], oldest first; `time` is in Unix milliseconds. */
json_t *transitions_describe(void);
/* ["..."] */
json_t *warnings_describe(void);
json_t *warnings_describe_some(const char *key_prefix);
/* [{"kind", "node", "cause", "fix"}], the gravest first. */
json_t *warnings_describe_details(void);
/* The kind with that name; FAULT_OTHER for one of a later release. */
enum fault_kind fault_named(const char *name);
/* Takes back what transitions_describe once gave, as older than all that is here. */
void transitions_restore(const json_t *saved);
/* `recorded` is called after each transition_record, on its thread, and must not wait. */
void transitions_listen(void (*recorded)(void));
