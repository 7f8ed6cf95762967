/* `cplb wait` asks again and again, since the daemon may not be there yet, or be replaced. */
#include "base/json.h"
#include "base/text.h"
#include "cmd/client.h"
#include "cmd/command.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    POLL_INTERVAL = 50,
    LEAST_PATIENCE = SECONDS(1),
    UPGRADE_TIME =
        SECONDS(2), /* a daemon that cannot tell does not say if it is upgrading either */
};

#define DEFAULT_TIMEOUT "30s"
#define LONGEST_TIMEOUT MINUTES(24 * 60)

/* Refusals have no code, so the released daemon's is known by its words. */
static int explain_failure(int code, struct error *cause)
{
    if (code == -EREMOTE && strstr(cause->message, "does not know that request"))
        return error_set(cause, -ENOTSUP,
                         "cannot tell whether this node is ready: the running daemon is of a "
                         "release that does not say; `cplb upgrade` replaces it");
    if (code == -EACCES || (code == -EREMOTE && strstr(cause->message, "permission denied")))
        return -EACCES;
    return -EAGAIN;
}

/* -EAGAIN while it is not ready, -ENOTSUP if the daemon cannot tell, or -EACCES. */
static int ask(const struct arguments *arguments, msec_t patience, struct error *cause)
{
    json_auto_t *answer = NULL;
    int code =
        client_request_within(&answer, arguments->run_dir, "readiness", NULL, patience, cause);
    if (code < 0)
        return explain_failure(code, cause);
    if (!json_flag_at(answer, "ready"))
        return error_set(cause, -EAGAIN, "%s", json_text_at(answer, "readyCause"));

    const json_t *for_peers = json_object_get(answer, "waitingForPeers");
    if (arguments->peers && json_array_size(for_peers) > 0)
        return error_set(cause, -EAGAIN, "%s", json_text(json_array_get(for_peers, 0)));
    puts("ready");
    for (size_t i = 0; i < json_array_size(for_peers); i++)
        puts(json_text(json_array_get(for_peers, i)));
    return 0;
}

static int run_wait(const struct arguments *arguments)
{
    const char *text = arguments->timeout ? arguments->timeout : DEFAULT_TIMEOUT;
    double timeout;
    if (!duration_parse(&timeout, text) || timeout > (double)LONGEST_TIMEOUT)
        return command_misuse(
            arguments, "--timeout takes a duration of up to a day, such as 30s or 2m, not \"%s\"",
            text);

    msec_t began = clock_now(), deadline = began + (msec_t)timeout;
    for (;;) {
        struct error cause;
        int result = ask(arguments, MAX(deadline - clock_now(), LEAST_PATIENCE), &cause);
        if (result == 0)
            return EXIT_SUCCESS;

        msec_t end = result == -ENOTSUP ? MIN(deadline, began + UPGRADE_TIME) : deadline;
        msec_t left = end - clock_now();
        if (left <= 0 || result == -EACCES)
            return command_fail("%s%s", result == -EAGAIN ? "not ready: " : "", cause.message);
        struct timespec pause = clock_to_timespec(MIN(left, POLL_INTERVAL));
        nanosleep(&pause, NULL);
    }
}

const struct command wait_command = {
    .name = "wait",
    .usage = "[--timeout DURATION] [--peers]",
    .summary = "Wait until this node is ready",
    .details =
        "It is ready once it has its spec in force, can serve, and could take over at full\n"
        "speed. The daemon need not be running yet. If time runs out, the exit code is 1 and\n"
        "the cause is printed. Settings that wait for the other nodes count only with --peers.",
    .examples = "cplb reload --strict && cplb wait\n"
                "cplb wait --timeout 0\n"
                "cplb wait --peers --timeout 2m\n",
    .flags = FLAG_RUN_DIR | FLAG_TIMEOUT | FLAG_PEERS,
    .run = run_wait,
};
