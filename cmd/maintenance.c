/* `cplb maintenance`. With --wait it asks again and again, so no one request takes long. */
#include "base/json.h"
#include "base/text.h"
#include "cmd/client.h"
#include "cmd/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    POLL_INTERVAL = 100,
    /* Without progress. A kubelet's connection, for one, falls quiet within this. */
    PATIENCE = SECONDS(12),
    READY_TIMEOUT = SECONDS(30),
};

static void pause_briefly(void)
{
    struct timespec pause = clock_to_timespec(POLL_INTERVAL);
    nanosleep(&pause, NULL);
}

static int report(const struct arguments *arguments, const json_t *progress)
{
    const char *obstacle = json_text_at(progress, "obstacle");
    const char *outdated = json_text_at(progress, "outdated");
    const char *unheard = json_text_at(progress, "unheard");
    const char *absent = json_text_at(progress, "absent");
    const json_t *left = json_object_get(progress, "left");

    if (!json_flag_at(progress, "maintenance"))
        return command_fail("not safe to reboot: the maintenance was ended meanwhile");
    if (*obstacle)
        return command_fail("not safe to reboot: %s; the maintenance stays on", obstacle);
    if (*outdated && !arguments->force)
        return command_fail("cannot tell whether it is safe to reboot: the release on %s knows no "
                            "maintenance; drain this node's API server there, and give --force",
                            outdated);
    if (*unheard && !arguments->force)
        return command_fail("cannot tell whether it is safe to reboot: %s holds a VIP, but is not "
                            "on the peer channel; open that, or take this node's API server out "
                            "of service there, and give --force",
                            unheard);
    for (size_t i = 0; i < json_array_size(left); i++)
        puts(json_text(json_array_get(left, i)));
    if (*unheard)
        printf("the connections that %s has to this node's API server are not counted or moved, "
               "since it is not on the peer channel\n",
               unheard);
    if (*absent)
        printf("also in maintenance or away: %s; if etcd runs on the controllers, a reboot may "
               "cost it its quorum\n",
               absent);
    bool empty = json_array_size(left) == 0 && !*outdated && !*unheard;
    printf("%s%sit is safe to reboot\n", empty ? "no connection is left; " : "",
           empty && !*absent ? "" : "otherwise ");
    return EXIT_SUCCESS;
}

/* The wait goes on only while the movable connections get fewer than ever, so it ends. */
static int await_reboot(const struct arguments *arguments)
{
    json_int_t fewest = -1;

    for (msec_t deadline = clock_now() + PATIENCE;; pause_briefly()) {
        json_auto_t *progress =
            client_request_or_complain(arguments->run_dir, "maintenance-progress", NULL);
        if (!progress)
            return EXIT_FAILURE;
        json_int_t movable = json_number_at(progress, "movable");
        bool clear = !*json_text_at(progress, "obstacle");
        if (clear && (fewest < 0 || movable < fewest)) {
            fewest = movable;
            deadline = clock_now() + PATIENCE;
        }
        if ((clear && movable == 0) || clock_now() >= deadline ||
            !json_flag_at(progress, "maintenance"))
            return report(arguments, progress);
    }
}

static int await_readiness(const struct arguments *arguments)
{
    for (msec_t deadline = clock_now() + READY_TIMEOUT;; pause_briefly()) {
        json_auto_t *answer = client_request_or_complain(arguments->run_dir, "readiness", NULL);
        if (!answer)
            return EXIT_FAILURE;
        if (json_flag_at(answer, "ready")) {
            puts("ready");
            return EXIT_SUCCESS;
        }
        if (clock_now() >= deadline)
            return command_fail("not ready: %s", json_text_at(answer, "readyCause"));
    }
}

static int run_maintenance(const struct arguments *arguments)
{
    const char *action = arguments->operands[0];
    bool on = strcmp(action, "on") == 0;

    if (!on && strcmp(action, "off") != 0)
        return command_misuse(arguments, "maintenance takes on or off, not \"%s\"", action);
    int result = client_request_and_print(arguments->run_dir, TEXT("maintenance-%s", action),
                                          json_pack("{sb}", "force", arguments->force));
    if (result != EXIT_SUCCESS || !arguments->wait)
        return result;
    fflush(stdout);
    return on ? await_reboot(arguments) : await_readiness(arguments);
}

const struct command maintenance_command = {
    .name = "maintenance",
    .usage = "on | off [--wait] [--force]",
    .summary = "Take this controller out of service, and back",
    .details =
        "`on` hands over the VIP, drains this host's API server on every node, and moves the\n"
        "connections that can be moved. It outlasts a reboot. The last controller that can serve\n"
        "is refused, unless forced. With --wait, `on` returns when it is safe to reboot and says\n"
        "what will break, and `off` returns when this node is ready.",
    .examples = "cplb maintenance on --wait && reboot\n"
                "cplb maintenance off --wait\n",
    .flags = FLAG_RUN_DIR | FLAG_WAIT | FLAG_FORCE,
    .least_operands = 1,
    .most_operands = 1,
    .run = run_maintenance,
};
