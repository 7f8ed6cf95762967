#include "cmd/client.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "cmd/command.h"
#include "daemon/message.h"
#include "daemon/run_dir.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum { READ_TIMEOUT = SECONDS(5), CHANGE_TIMEOUT = SECONDS(30), MAINTENANCE_TIMEOUT = SECONDS(45) };

static int send_and_receive(int fd, const char *request, msec_t patience, char **answer,
                            size_t *size)
{
    struct timeval timeout = {.tv_sec = patience / 1000, .tv_usec = patience % 1000 * 1000};
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0)
        return -errno;
    /* A daemon that refuses us may close first; its answer can still be read. */
    if (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 && errno != EPIPE)
        return -errno;

    int result = file_read_all(fd, SSIZE_MAX, answer, size);
    if (*size > 0 && (*answer)[*size - 1] == '\n')
        return 0;
    return result < 0 ? result : -ECONNRESET;
}

static int ask(json_t **result, const char *run_dir, const char *request, msec_t patience,
               struct error *error)
{
    AUTO_CLOSE int fd = run_dir_connect(run_dir, error);
    if (fd < 0)
        return fd;
    AUTO_FREE char *answer = NULL;
    size_t size = 0;
    int code = send_and_receive(fd, request, patience, &answer, &size);
    if (code == -EAGAIN)
        return error_set(error, -ETIMEDOUT, "the daemon in %s gave no answer in %s; is it stopped?",
                         run_dir, DURATION_TEXT(patience));
    if (code == -ECONNRESET)
        return error_set(error, code, "the daemon in %s went away before it answered; see its log",
                         run_dir);
    if (code < 0)
        return error_system(error, code, "cannot talk to the daemon in %s", run_dir);
    return message_parse_answer(result, answer, size, error);
}

static bool only_reads(const char *command)
{
    return strcmp(command, "status") == 0 || strcmp(command, "connections") == 0 ||
           strcmp(command, "maintenance-progress") == 0;
}

int client_request_within(json_t **result, const char *run_dir, const char *command,
                          json_t *parameters, msec_t patience, struct error *error)
{
    AUTO_FREE char *request = message_request(command, parameters);
    if (!request)
        return error_no_memory(error);
    int code = ask(result, run_dir, request, patience, error);
    /* An upgrade drops the requests that it finds half done. */
    if (code == -ECONNRESET && only_reads(command))
        return ask(result, run_dir, request, patience, error);
    return code;
}

int client_request(json_t **result, const char *run_dir, const char *command, json_t *parameters,
                   struct error *error)
{
    msec_t patience = only_reads(command) ? READ_TIMEOUT : CHANGE_TIMEOUT;
    /* It waits for the peers before and after a whole handover. */
    if (strcmp(command, "maintenance-on") == 0)
        patience = MAINTENANCE_TIMEOUT;
    return client_request_within(result, run_dir, command, parameters, patience, error);
}

json_t *client_request_or_complain(const char *run_dir, const char *command, json_t *parameters)
{
    json_auto_t *answer = NULL;
    struct error error;
    if (client_request(&answer, run_dir, command, parameters, &error) == 0)
        return json_incref(answer);
    command_fail("%s", answer ? json_string_value(answer) : error.message);
    return NULL;
}

int client_request_and_print(const char *run_dir, const char *command, json_t *parameters)
{
    json_auto_t *result = client_request_or_complain(run_dir, command, parameters);
    if (!result)
        return EXIT_FAILURE;

    size_t index;
    json_t *warning;
    json_array_foreach (json_object_get(result, "warnings"), index, warning)
        if (json_is_string(warning))
            fprintf(stderr, "warning: %s\n", json_string_value(warning));
    const char *message = json_string_value(json_object_get(result, "message"));
    if (message)
        puts(message);
    return EXIT_SUCCESS;
}
