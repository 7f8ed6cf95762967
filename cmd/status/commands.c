/* `cplb status` and `cplb connections`. */
#include "base/clock.h"
#include "cmd/client.h"
#include "cmd/command.h"
#include "cmd/status/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef int (*report_fn)(const struct terminal *terminal, const json_t *answer);

static int show_once(const struct arguments *arguments, const char *request, report_fn report)
{
    json_t *answer = client_request_or_complain(arguments->run_dir, request, NULL);
    if (!answer)
        return EXIT_FAILURE;
    if (arguments->json)
        return command_print_json(answer);

    struct terminal terminal = terminal_for(stdout);
    int result = report(&terminal, answer);
    json_decref(answer);
    if (result == 0 && (fflush(stdout) != 0 || ferror(stdout)))
        result = -errno;
    return result < 0 ? command_fail("cannot print the answer: %s", strerror(-result))
                      : EXIT_SUCCESS;
}

/* The daemon may be away for a while, which is just when somebody is watching. */
static void show_frame(const struct arguments *arguments, const struct terminal *terminal)
{
    struct error error;
    json_auto_t *status = NULL;
    int result = client_request(&status, arguments->run_dir, "status", NULL, &error);

    if (arguments->json && result < 0) {
        command_fail("%s", error.message);
        return;
    }
    if (!arguments->json && isatty(STDOUT_FILENO))
        fputs("\033[H\033[J", stdout);
    if (result < 0)
        terminal_line(terminal, RED, "%s: %s", TIMESTAMP_TEXT(clock_wall()), error.message);
    else if (arguments->json)
        json_dumpf(status, stdout, JSON_COMPACT);
    else
        report_status(terminal, status);
    fputc('\n', stdout);
}

static int run_status(const struct arguments *arguments)
{
    if (!arguments->watch)
        return show_once(arguments, "status", report_status);

    /* A whole frame goes out in one write, so that the terminal does not flicker. */
    static char frame[1 << 16];
    setvbuf(stdout, frame, _IOFBF, sizeof(frame));

    struct terminal terminal = terminal_for(stdout);
    for (;;) {
        show_frame(arguments, &terminal);
        if (fflush(stdout) != 0)
            return errno == EPIPE ? EXIT_SUCCESS
                                  : command_fail("cannot print the status: %s", strerror(errno));
        sleep(1);
    }
}

static int run_connections(const struct arguments *arguments)
{
    return show_once(arguments, "connections", report_connections);
}

const struct command status_command = {
    .name = "status",
    .usage = "[--json] [--watch]",
    .summary = "Show a verdict, the holder, peers, backends, transitions and warnings",
    .details =
        "--watch redraws every second and outlasts a restart of the daemon; with --json it\n"
        "prints one object a line. Colour is used only on a terminal, and not under NO_COLOR.",
    .examples = "cplb status\n"
                "cplb status --watch\n"
                "cplb status --json | jq -r '.instances[0].holder'\n",
    .flags = FLAG_RUN_DIR | FLAG_JSON | FLAG_WATCH,
    .run = run_status,
};

const struct command connections_command = {
    .name = "connections",
    .usage = "[--json]",
    .summary = "List this node's clients with their backend, age and bytes",
    .examples = "cplb connections\n"
                "cplb connections --json | jq 'group_by(.backend) | map(length)'\n",
    .flags = FLAG_RUN_DIR | FLAG_JSON,
    .run = run_connections,
};
