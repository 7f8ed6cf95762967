/* `cplb reload`: asks the daemon, and prints what changed and what waits. */
#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"
#include "cmd/client.h"
#include "cmd/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct long_text format_value(const json_t *value)
{
    if (json_is_string(value) || json_is_null(value))
        return text_format("%s", json_is_null(value) ? "unset" : json_string_value(value));
    AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
    return text_format("%s", text ? text : "?");
}

static void print_setting(const char *verb, const json_t *item)
{
    const char *vip = json_text_at(item, "vip");
    printf("%s: %s%s%s", verb, json_text_at(item, "setting"), vip[0] ? " of " : "", vip);
}

static void print_changes(const json_t *result, bool applied)
{
    const json_t *item;
    size_t index;
    json_array_foreach (json_object_get(result, "applied"), index, item) {
        const json_t *from = json_object_get(item, "from"), *to = json_object_get(item, "to");
        print_setting(applied ? "changed" : "would change", item);
        /* A secret has neither. */
        if (!json_is_null(from) || !json_is_null(to))
            printf(": %s -> %s", format_value(from).text, format_value(to).text);
        putchar('\n');
    }
    json_array_foreach (json_object_get(result, "waiting"), index, item) {
        print_setting(applied ? "waits" : "would wait", item);
        printf(": %s\n", json_text_at(item, "cause"));
    }
}

static void print_text(const json_t *result)
{
    const char *message = json_text_at(result, "message");
    const json_t *item;
    size_t index;
    json_array_foreach (json_object_get(result, "warnings"), index, item)
        fprintf(stderr, "warning: %s\n", json_text(item));
    if (message[0])
        puts(message);
    print_changes(result, message[0]);
    if (json_is_false(json_object_get(result, "changed")) && !json_object_get(result, "error"))
        puts(message[0] ? "nothing changed" : "nothing would change");
}

static int run_reload(const struct arguments *arguments)
{
    if (arguments->strict && arguments->force)
        return command_misuse(arguments, "--strict and --force exclude each other");
    /* An earlier daemon would ignore the parameters, but it refuses a command that is new to it. */
    bool checked = arguments->dry_run || arguments->strict || arguments->json;
    json_t *parameters = json_pack("{sb sb sb}", "dryRun", arguments->dry_run, "strict",
                                   arguments->strict, "force", arguments->force);
    if (!parameters)
        return command_fail("out of memory");

    json_auto_t *answer = NULL;
    struct error error;
    int code = client_request(&answer, arguments->run_dir, checked ? "checked-reload" : "reload",
                              parameters, &error);
    json_auto_t *result =
        code == 0
            ? json_incref(answer)
            : json_pack("{sb s[] s[] s[] so}", "changed", false, "applied", "waiting", "warnings",
                        "error", answer ? json_incref(answer) : text_to_json(error.message));
    if (!result)
        return command_fail("out of memory");

    if (!arguments->json)
        print_text(result);
    else if (command_print_json(json_incref(result)) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    const char *failure = json_text_at(result, "error");
    return failure[0] ? command_fail("%s", failure) : EXIT_SUCCESS;
}

const struct command reload_command = {
    .name = "reload",
    .usage = "[--dry-run] [--strict | --force] [--json]",
    .summary = "Reread the spec and apply it in place",
    .details =
        "Connections, the election and the VIP stay. A wrong spec is reported, and the old one\n"
        "stays in force. A setting that cannot work yet, or that the peers do not have yet,\n"
        "waits and follows by itself. --strict changes nothing and fails if one would wait for\n"
        "a reason on this node; --force applies all at once.",
    .examples = "cplb check -c /etc/cplb/cplb.yaml && cplb reload --dry-run\n"
                "cplb reload --strict && cplb wait\n",
    .flags = FLAG_RUN_DIR | FLAG_DRY_RUN | FLAG_STRICT | FLAG_FORCE | FLAG_JSON,
    .run = run_reload,
};
