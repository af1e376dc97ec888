/* Finds the command, runs it, and turns its result into a message and an exit status. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/frame.h"
#include "client/cli/print.h"
#include "client/cli/signals.h"
#include "files/output.h"

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

static void end_by_signal(int number) {
  cli_progress_end();
  file_output_abandon_all();
  raise(number);
}

static bool asks_for_help(const char *word) {
  return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/* `words` ends with NULL. Sets `*is_group` if the first one starts any command's name. */
static const cli_command *find_command(char **words, bool *is_group) {
  for (const cli_command *const *command = cli_commands(); *command; command++) {
    if (!cli_in_group(*command, words[0])) continue;
    *is_group = true;
    const char *second = cli_subcommand(*command);
    if (!second || (words[1] && strcmp(second, words[1]) == 0)) return *command;
  }
  return NULL;
}

static fp8d_status dispatch(cli *c, int count, char **words) {
  const bool help = count > 0 && asks_for_help(words[0]);
  words += help;
  count -= help;
  if (count == 0) {
    cli_print_overview(NULL);
    return help ? FP8D_OK : cli_usage(c, "a command is missing");
  }
  if (strcmp(words[0], "--version") == 0) {
    printf("fp8 %s\n", fp8d_version());
    return FP8D_OK;
  }
  bool is_group = false;
  c->command = find_command(words, &is_group);
  if (!is_group && words[0][0] == '-') return cli_usage(c, "'%s' must follow a command", words[0]);
  if (!is_group) return cli_usage(c, "unknown command '%s'", words[0]);
  if (!c->command) {
    if (words[1] && !asks_for_help(words[1]))
      return cli_usage(c, "unknown command '%s %s'", words[0], words[1]);
    cli_print_overview(words[0]);
    return help || words[1] ? FP8D_OK : cli_usage(c, "'%s' needs a second word", words[0]);
  }
  const int used = cli_subcommand(c->command) ? 2 : 1;
  if (!help) FP8_TRY(cli_parse(c, count - used, words + used));
  if (help || cli_has(c, "help")) {
    cli_print_help(c->command);
    return FP8D_OK;
  }
  if (c->command->shared & CLI_CLIENT) FP8_TRY(cli_check_client_options(c));
  return c->command->run(c);
}

static int report_failure(const cli *c) {
  if (c->wrong_usage) {
    fprintf(stderr, "fp8: %s (see 'fp8 %s%s--help')\n", c->error.message,
            c->command ? c->command->name : "", c->command ? " " : "");
    return EXIT_USAGE;
  }
  if (*c->error.message) fprintf(stderr, "fp8: %s\n", c->error.message);
  return EXIT_FAILED;
}

int main(int argc, char **argv) {
  cli_catch_ending_signals(end_by_signal);
  signal(SIGXFSZ, SIG_IGN); /* the write then fails, with a message */
  cli_list_choices();
  cli c = {0};
  fp8d_status status = dispatch(&c, argc - 1, argv + 1);
  cli_progress_end();
  if ((fflush(stdout) != 0 || ferror(stdout)) && status == FP8D_OK)
    status = fp8_fail(&c.error, FP8D_IO, "standard output: %s", strerror(errno));
  const int exit_status = status == FP8D_OK ? EXIT_DONE : report_failure(&c);
  fp8d_close(c.client);
  fp8_arena_free(&c.arena);
  return exit_status;
}
