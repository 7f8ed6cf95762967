/* The table of subcommands, and the way from a command line to one of them. */
#include "cmd/commands.h"
#include "base/text.h"
#include "cmd/flags.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const commands[] = {
    &init_command,   &check_command,   &run_command,         &agent_command,
    &proxy_command,  &status_command,  &connections_command, &doctor_command,
    &routes_command, &drain_command,   &undrain_command,     &handover_command,
    &reload_command, &upgrade_command, &render_command,      &cleanup_command,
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
        printf("\n%s%s", command->details, strchr(command->details, '\0')[-1] == '\n' ? "" : "\n");
    fputs("\nFlags:\n", stdout);
    flags_print(command);
    fputs("\nExamples:\n", stdout);
    for (const char *line = command->examples; line && *line;) {
        line += strspn(line, " ");
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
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
    if (wants_help || flags_ask_for_help(argv + 2)) {
        print_help(command);
        return EXIT_SUCCESS;
    }

    char *operands[MAX_OPERANDS];
    struct arguments arguments = {.command = command, .argv = argv, .operands = operands};
    int code = flags_parse(&arguments, argv + 2);
    return code == EXIT_SUCCESS ? command->run(&arguments) : code;
}

/* Were one of these closed, a socket would get its number, and the log with it. */
static void open_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return;
}

int commands_run(int argc, char **argv)
{
    open_standard_descriptors();
    /* An abandoned job may still be inside OpenSSL when the process exits. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    int code = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && code == EXIT_SUCCESS)
        return command_fail("cannot write the output: %s", strerror(errno));
    return code;
}
