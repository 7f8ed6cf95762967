#pragma once

#include "cmd/command.h"

extern const struct command run_command, agent_command, proxy_command;
extern const struct command init_command, check_command, render_command, doctor_command;
extern const struct command status_command, connections_command;
extern const struct command routes_command, drain_command, undrain_command, handover_command;
extern const struct command reload_command, upgrade_command, cleanup_command;

/* Runs the subcommand that the command line names, and returns the exit code. */
int commands_run(int argc, char **argv);
