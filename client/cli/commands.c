/* The list of commands, and the options that they share. */
#include <assert.h>
#include <string.h>

#include "client/cli/frame.h"

enum { MAX_COMMANDS = 64 };
static const cli_command *commands[MAX_COMMANDS + 1];

static const struct {
  unsigned group; /* 0: every command */
  cli_option option;
} shared_options[] = {
    {CLI_READS_FP8,
     {"input-format", CLI_CHOICE, cli_choices.formats,
      "The FP8 format of a .npy that holds plain bytes"}},
    {CLI_READS_FP8,
     {"input-scaling", CLI_CHOICE, cli_choices.scalings,
      "The scaling of FP8 input (default: as recorded, else the one that fits the scales' shape)"}},
    {CLI_JSON, {"json", CLI_SWITCH, NULL, "Print the result as one line of JSON"}},
    {CLI_PROGRESS, {"quiet", CLI_SWITCH, NULL, "Show no progress bar and no closing report"}},
    {CLI_CLIENT,
     {"server", CLI_TEXT, "ADDRESS",
      "embedded, local, unix:PATH or HOST:PORT (default: FP8D_SERVER, else embedded)"}},
    {CLI_CLIENT, {"device", CLI_TEXT, "DEVICE", "Embedded: auto, cpu or cuda:N (default: auto)"}},
    {CLI_CLIENT, {"threads", CLI_INTEGER, "N", "Embedded: CPU threads (default: all)"}},
    {CLI_CLIENT,
     {"timeout", CLI_NUMBER, "SECONDS", "Give up if connecting or one request takes longer"}},
    {CLI_CLIENT, {"tls-ca", CLI_PATH, "FILE", "gRPC: use TLS, and trust these PEM roots"}},
    {CLI_CLIENT, {"tls-cert", CLI_PATH, "FILE", "gRPC: the client's PEM certificate"}},
    {CLI_CLIENT, {"tls-key", CLI_PATH, "FILE", "gRPC: the key of that certificate"}},
    {CLI_CLIENT, {"token-file", CLI_PATH, "FILE", "gRPC: send its first line as a bearer token"}},
    {0, {"help", CLI_SWITCH, NULL, "Show how to use the command"}},
};

static bool comes_before(const cli_command *a, const cli_command *b) {
  return a->section != b->section ? a->section < b->section : strcmp(a->name, b->name) < 0;
}

void cli_register(const cli_command *command) {
  size_t at = 0;
  while (commands[at]) at++;
  assert(at < MAX_COMMANDS);
  for (; at > 0 && comes_before(command, commands[at - 1]); at--) commands[at] = commands[at - 1];
  commands[at] = command;
}

const cli_command *const *cli_commands(void) { return commands; }

int cli_group_length(const cli_command *command) { return (int)strcspn(command->name, " "); }

const char *cli_subcommand(const cli_command *command) {
  const char *space = strchr(command->name, ' ');
  return space ? space + 1 : NULL;
}

bool cli_in_group(const cli_command *command, const char *group) {
  const size_t length = (size_t)cli_group_length(command);
  return strlen(group) == length && memcmp(command->name, group, length) == 0;
}

void cli_options_of(const cli_command *command, const cli_option *options[CLI_MAX_OPTIONS]) {
  enum { SHARED = sizeof shared_options / sizeof *shared_options };
  size_t count = 0;
  for (const cli_option *own = command->options; own && own->name; own++) {
    assert(count + SHARED + 1 < CLI_MAX_OPTIONS);
    options[count++] = own;
  }
  for (size_t i = 0; i < SHARED; i++)
    if (!shared_options[i].group || (shared_options[i].group & command->shared))
      options[count++] = &shared_options[i].option;
  options[count] = NULL;
}
