/* Carries finished lines to standard error without ever making their author wait for the reader. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

int log_queue_start(void);
/* False if the line did not fit. Before the start and after the stop it is written at once. */
bool log_queue_push(const char *line, size_t length);
/* These give up after a moment if the reader is stuck. */
void log_queue_flush(void);
void log_queue_stop(void);
