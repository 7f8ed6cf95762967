/* Whether the service is healthy, degraded or down as this node sees it, and why. It is pure. */
#pragma once

#include <jansson.h>

/* Adds "verdict" and "verdictCause" to a status that is otherwise complete. */
int verdict_add(json_t *status);
