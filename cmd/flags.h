/* The flags of all subcommands, each defined once. */
#pragma once

#include "cmd/command.h"

enum { MAX_OPERANDS = 256 };

bool flags_ask_for_help(char **words);
/* Fills in `arguments`, whose command and room for operands are set. Returns an exit code. */
int flags_parse(struct arguments *arguments, char **words);
void flags_print(const struct command *command);
