/* The commands' side of the control socket. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <jansson.h>

/*
 * Asks the daemon of `run_dir` and waits for its answer. Takes over `parameters`, an object or
 * NULL. -ENOENT means that no daemon runs there; -EREMOTE that it refused, and `error` says why.
 * After a refusal `*result` is set too, to the whole reason.
 */
int client_request(json_t **result, const char *run_dir, const char *command, json_t *parameters,
                   struct error *error);
/* The same, with the caller's own bound on the wait for the answer. */
int client_request_within(json_t **result, const char *run_dir, const char *command,
                          json_t *parameters, msec_t patience, struct error *error);
/* As client_request, but prints why it failed, however long a spec's errors run, and returns NULL.
 */
json_t *client_request_or_complain(const char *run_dir, const char *command, json_t *parameters);
/* The same, and prints the daemon's message and warnings. Returns the exit code. */
int client_request_and_print(const char *run_dir, const char *command, json_t *parameters);
