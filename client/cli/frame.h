/* What the parts of the frame share; commands need only cli.h. */
#pragma once

#include "client/cli/cli.h"

enum { CLI_MAX_OPTIONS = 64 };

/* Fills in cli_choices, which must precede any use of an option. */
void cli_list_choices(void);

/* All commands by section, then by name, with NULL after them. */
const cli_command *const *cli_commands(void);

/* The length of the first word of a command's name, and its second word or NULL. */
int cli_group_length(const cli_command *command);
const char *cli_subcommand(const cli_command *command);
bool cli_in_group(const cli_command *command, const char *group);

/* Lists the command's own options, then the shared ones that it takes, then NULL. */
void cli_options_of(const cli_command *command, const cli_option *options[CLI_MAX_OPTIONS]);

/* Fills in the arguments and options of c->command from the words after its name. */
fp8d_status cli_parse(cli *c, int count, char **words);

/* Checks the values of CLI_CLIENT, and reads the token. */
fp8d_status cli_check_client_options(cli *c);

/* Lists all commands, or with `group` those whose name starts with that word. */
void cli_print_overview(const char *group);
void cli_print_help(const cli_command *command);
