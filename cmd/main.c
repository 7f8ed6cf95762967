/* From a command line to a subcommand with its flags parsed, or to its help. */
#include "base/cleanup.h"
#include "base/text.h"
#include "cmd/command.h"
#include "cmd/service.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_RUN_DIR "/run/cplb"
#define DEFAULT_STATE_DIR "/var/lib/cplb"

/* What getopt returns for an operand, and for the first of our long options. */
enum { OPTION_OPERAND = 1, OPTION_FIRST = 256 };

#define FIELD(name) offsetof(struct arguments, name)

/* The flags of all subcommands, each defined once. */
static const struct flag_definition {
    enum flag flag;
    const char *name, *value, *help;
    size_t field; /* where its one value goes, if it has one */
} definitions[] = {
    {FLAG_CONFIG, "config", "FILE", "a spec; repeat it, and later files win"},
    {FLAG_VIP, "vip", "CIDR", "a virtual IP with its subnet's prefix length; repeat it"},
    {FLAG_FOR, "for", "NAME", "k0s, kubeadm, k3s or rke2 (default: what is installed)",
     FIELD(distribution)},
    {FLAG_FORCE, "force", NULL, "go ahead where the command would refuse"},
    {FLAG_EVERY_NODE, "cluster", NULL, "on every controller, also one that returns later"},
    {FLAG_WAIT, "wait", NULL, "until it is safe to reboot; after off, until it is ready"},
    {FLAG_TO, "to", "ADDR", "the peer that is to take over (default: the next in line)", FIELD(to)},
    {FLAG_LISTEN, "listen", "[ADDR]:PORT", "where to accept connections", FIELD(listen)},
    {FLAG_BACKEND, "backend", "HOST:PORT", "a server to balance over; repeat it"},
    {FLAG_WORKERS, "workers", "N", "proxy threads (default: by cores, at most 4)", FIELD(workers)},
    {FLAG_HEALTH, "health", "TYPE", "https (default), http, tcp or none", FIELD(health)},
    {FLAG_HTTP, "http", "ADDR", "serve the metrics, probes, status and page there", FIELD(http)},
    {FLAG_JSON, "json", NULL, "print JSON"},
    {FLAG_DRY_RUN, "dry-run", NULL, "only say what would change"},
    {FLAG_STRICT, "strict", NULL, "fail where the command would only warn"},
    {FLAG_WATCH, "watch", NULL, "keep it up to date until interrupted"},
    {FLAG_TIMEOUT, "timeout", "DURATION", "how long to wait (default 30s; 0 asks once)",
     FIELD(timeout)},
    {FLAG_PEERS, "peers", NULL, "wait also for the settings that wait for other nodes"},
    {FLAG_RUN_DIR, "run-dir", "DIR", "control socket and lock (default " DEFAULT_RUN_DIR ")",
     FIELD(run_dir)},
    {FLAG_STATE_DIR, "state-dir", "DIR", "what outlasts a restart (default " DEFAULT_STATE_DIR ")",
     FIELD(state_dir)},
    {FLAG_LOG_LEVEL, "log-level", "LEVEL", "error, warning, info (default) or debug",
     FIELD(log_level)},
    {FLAG_LOG_FORMAT, "log-format", "FORMAT", "text (default) or json", FIELD(log_format)},
};

static bool asks_for_help(char **words)
{
    for (; *words && strcmp(*words, "--") != 0; words++)
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)
            return true;
    return false;
}

/* Looked for ahead of the other flags, whose errors it applies to. */
static bool asks_for_json_log(char **words)
{
    const char *format = NULL;
    for (; *words && strcmp(*words, "--") != 0; words++) {
        if (strcmp(*words, "--log-format") == 0)
            format = words[1];
        else if (strstr(*words, "--log-format=") == *words)
            format = strchr(*words, '=') + 1;
    }
    return format && strcmp(format, "json") == 0;
}

static void print_flags(const struct command *command)
{
    for (size_t i = 0; i < ARRAY_SIZE(definitions); i++) {
        const struct flag_definition *flag = &definitions[i];
        if (!(command->flags & flag->flag))
            continue;
        char form[48];
        snprintf(form, sizeof(form), "%s --%s %s", flag->flag == FLAG_CONFIG ? "-c," : "   ",
                 flag->name, flag->value ? flag->value : "");
        printf("  %-25s %s\n", form, flag->help);
    }
    printf("  %-25s %s\n", "-h, --help", "print this");
}

static bool append(const char **list, size_t *count, size_t limit, const char *value)
{
    if (*count == limit)
        return false;
    list[(*count)++] = value;
    return true;
}

/* False if the flag was repeated more often than there is room for. */
static bool store(struct arguments *arguments, const struct flag_definition *flag,
                  const char *value)
{
    if (flag->flag == FLAG_CONFIG)
        return append(arguments->configs, &arguments->config_count, MAX_CONFIGS, value);
    if (flag->flag == FLAG_BACKEND)
        return append(arguments->backends, &arguments->backend_count, MAX_BACKENDS, value);
    if (flag->flag == FLAG_VIP)
        return append(arguments->vips, &arguments->vip_count, ARRAY_SIZE(arguments->vips), value);
    if (flag->field)
        memcpy((char *)arguments + flag->field, &value, sizeof(value));
    arguments->json |= flag->flag == FLAG_JSON;
    arguments->watch |= flag->flag == FLAG_WATCH;
    arguments->strict |= flag->flag == FLAG_STRICT;
    arguments->dry_run |= flag->flag == FLAG_DRY_RUN;
    arguments->peers |= flag->flag == FLAG_PEERS;
    arguments->wait |= flag->flag == FLAG_WAIT;
    arguments->cluster |= flag->flag == FLAG_EVERY_NODE;
    arguments->force |= flag->flag == FLAG_FORCE;
    return true;
}

static int refuse_unknown(const struct arguments *arguments, const char *word)
{
    const char *names[ARRAY_SIZE(definitions)];
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_SIZE(definitions); i++)
        if (arguments->command->flags & definitions[i].flag)
            names[count++] = definitions[i].name;

    char name[64];
    text_copy(name, MIN(sizeof(name), strcspn(word, "=") + 1), word);
    const char *nearest = text_nearest(name + strspn(name, "-"), names, count);
    if (nearest)
        return command_misuse(arguments, "unknown flag %s; did you mean --%s?", word, nearest);
    return command_misuse(arguments, "unknown flag %s", word);
}

/* `--backend A B` lists two backends, as the usage line promises. */
static int add_operand(struct arguments *arguments, char *word, enum flag last)
{
    if (last == FLAG_BACKEND) {
        if (!append(arguments->backends, &arguments->backend_count, MAX_BACKENDS, word))
            return command_misuse(arguments, "there can be at most %d backends", MAX_BACKENDS);
    } else if (arguments->operand_count < arguments->command->most_operands) {
        arguments->operands[arguments->operand_count++] = word;
    } else {
        return command_misuse(arguments, "one argument too many: \"%s\"", word);
    }
    return EXIT_SUCCESS;
}

/* It is no error, since a service's flags may override those of its unit. */
static void warn_of_repeat(const struct arguments *arguments, const struct flag_definition *flag,
                           const char *value)
{
    const char *before;
    memcpy((void *)&before, (const char *)arguments + flag->field, sizeof(before));
    if (strcmp(before, value) != 0)
        command_warn("--%s takes one value, so %s replaces %s", flag->name, value, before);
}

static int add_flag(struct arguments *arguments, const struct flag_definition *flag,
                    const char *value, bool repeated)
{
    if (flag->value && (!value || !value[0]))
        return command_misuse(arguments, "--%s needs a value: %s", flag->name, flag->value);
    if (repeated && flag->field && value)
        warn_of_repeat(arguments, flag, value);
    if (!store(arguments, flag, value))
        return command_misuse(arguments, "--%s is given too many times", flag->name);
    return EXIT_SUCCESS;
}

static int check_complete(const struct arguments *arguments, unsigned given)
{
    const struct command *command = arguments->command;
    for (size_t i = 0; i < ARRAY_SIZE(definitions); i++)
        if (command->required & ~given & definitions[i].flag)
            return command_misuse(arguments, "%s needs --%s %s", command->name, definitions[i].name,
                                  definitions[i].value);
    if (arguments->operand_count < command->least_operands)
        return command_misuse(arguments, "%s needs an argument", command->name);
    return EXIT_SUCCESS;
}

static void list_options(const struct command *command, struct option *options)
{
    for (size_t i = 0; i < ARRAY_SIZE(definitions); i++)
        if (command->flags & definitions[i].flag)
            *options++ = (struct option){
                .name = definitions[i].name,
                .has_arg = definitions[i].value ? required_argument : no_argument,
                .val = OPTION_FIRST + (int)i,
            };
}

/* Returns an exit code. getopt skips the first word of `argv`, which here is the subcommand. */
static int parse_flags(struct arguments *arguments, int argc, char **argv)
{
    struct option options[ARRAY_SIZE(definitions) + 1] = {0};
    list_options(arguments->command, options);
    const char *brief = arguments->command->flags & FLAG_CONFIG ? "-:c:" : "-:";
    arguments->run_dir = DEFAULT_RUN_DIR;
    arguments->state_dir = DEFAULT_STATE_DIR;

    unsigned given = 0;
    enum flag last = 0;
    int code = EXIT_SUCCESS;
    optind = 0;
    while (code == EXIT_SUCCESS) {
        const char *word = argv[MAX(optind, 1)];
        int option = getopt_long(argc, argv, brief, options, NULL);
        if (option == -1)
            break;
        if (option == '?')
            return refuse_unknown(arguments, word);
        if (option == OPTION_OPERAND) {
            code = add_operand(arguments, optarg, last);
            continue;
        }
        int which = option == ':' ? optopt : option;
        const struct flag_definition *flag = &definitions[which == 'c' ? 0 : which - OPTION_FIRST];
        code = add_flag(arguments, flag, option == ':' ? NULL : optarg, given & flag->flag);
        last = flag->flag;
        given |= last;
    }
    while (code == EXIT_SUCCESS && optind < argc)
        code = add_operand(arguments, argv[optind++], 0);
    return code == EXIT_SUCCESS ? check_complete(arguments, given) : code;
}

/* Runs a command that was given no -c on the files that this host's service reads. */
static int run_on_service(const struct arguments *arguments)
{
    struct service service;
    struct error error;
    int result = service_find(&service, &error);
    if (result == -ENOENT)
        return command_misuse(arguments, "%s needs --config FILE, since %s",
                              arguments->command->name, error.message);
    if (result < 0)
        return command_fail("%s", error.message);
    struct arguments daemon = {.command = service.command, .argv = service.argv};
    if (parse_flags(&daemon, service.argc, service.argv) != EXIT_SUCCESS)
        return command_fail("so %s.service cannot start; mend /etc/default/%s", service.name,
                            service.name);

    /* A service's relative paths start at the root, but the caller's do not. */
    AUTO_FREE char *run_dir = realpath(arguments->run_dir, NULL);
    if (chdir("/") < 0)
        return command_fail("cannot change to /: %s", strerror(errno));
    struct arguments merged = *arguments;
    if (strcmp(arguments->run_dir, DEFAULT_RUN_DIR) == 0)
        merged.run_dir = daemon.run_dir;
    else if (run_dir)
        merged.run_dir = run_dir;
    memcpy(merged.configs, daemon.configs, sizeof daemon.configs);
    merged.config_count = daemon.config_count;
    merged.service = service.name;
    merged.role = service.role;
    return merged.command->run(&merged);
}

static const struct command *const commands[] = {
    &init_command,    &import_command,  &check_command,       &run_command,         &agent_command,
    &proxy_command,   &status_command,  &connections_command, &doctor_command,      &routes_command,
    &drain_command,   &undrain_command, &handover_command,    &maintenance_command, &reload_command,
    &upgrade_command, &wait_command,    &render_command,      &cleanup_command,
};

static void print_overview(FILE *out)
{
    fputs("cplb gives a Kubernetes cluster one address that always reaches a working API server.\n"
          "\nUsage: cplb COMMAND [FLAGS]\n\nCommands:\n",
          out);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(out, "  %-12s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExamples:\n"
          "  cplb init --vip 192.0.2.100/24 > cplb.yaml\n"
          "  cplb run -c cplb.yaml\n"
          "  cplb status\n"
          "\n`cplb COMMAND --help` explains one command, and `cplb --version` names the release.\n",
          out);
}

static void print_help(const struct command *command)
{
    printf("Usage: cplb %s %s\n\n%s\n", command->name, command->usage ? command->usage : "",
           command->summary);
    if (command->details)
        printf("\n%s\n", command->details);
    fputs("\nFlags:\n", stdout);
    print_flags(command);
    fputs("\nExamples:\n", stdout);
    for (const char *line = command->examples, *end; line && (end = strchr(line, '\n'));
         line = end + 1)
        printf("  %.*s\n", (int)(end - line), line);
}

static const struct command *find_command(const char *name)
{
    const char *names[ARRAY_SIZE(commands)];
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
        names[i] = commands[i]->name;
    }

    const char *nearest = text_nearest(name, names, ARRAY_SIZE(names));
    if (name[0] == '-')
        command_fail("flags follow the command: cplb COMMAND %s", name);
    else if (nearest)
        command_fail("unknown command \"%s\"; did you mean \"%s\"?", name, nearest);
    else
        command_fail("unknown command \"%s\"; `cplb --help` lists them", name);
    return NULL;
}

static bool is_any_of(const char *word, const char *bare, const char *brief, const char *full)
{
    return strcmp(word, bare) == 0 || strcmp(word, brief) == 0 || strcmp(word, full) == 0;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (is_any_of(argv[1], "version", "-V", "--version")) {
        puts("cplb " CPLB_VERSION);
        return EXIT_SUCCESS;
    }
    bool wants_help = is_any_of(argv[1], "help", "-h", "--help");
    if (wants_help && argc == 2) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }

    const struct command *command = find_command(argv[wants_help ? 2 : 1]);
    if (!command)
        return EXIT_USAGE;
    if (wants_help || asks_for_help(argv + 2)) {
        print_help(command);
        return EXIT_SUCCESS;
    }

    if (command->flags & FLAG_LOG_FORMAT && asks_for_json_log(argv + 2))
        log_set_format(LOG_FORMAT_JSON);
    struct arguments arguments = {.command = command, .argv = argv};
    int code = parse_flags(&arguments, argc - 1, argv + 1);
    if (code != EXIT_SUCCESS)
        return code;
    bool lacks_files =
        command->flags & FLAG_CONFIG && arguments.config_count == 0 && !command->ignores_service;
    return lacks_files ? run_on_service(&arguments) : command->run(&arguments);
}

/* Were one of these closed, a socket would get its number, and the log with it. */
static void open_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return;
}

int main(int argc, char **argv)
{
    open_standard_descriptors();
    /* An abandoned job may still be inside OpenSSL when the process exits. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    int code = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && code == EXIT_SUCCESS)
        return command_fail("cannot write the output: %s", strerror(errno));
    return code;
}
