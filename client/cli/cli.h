/* The frame of the `fp8` program. A command is a table in a file of this folder, from which its
 * parsing, help, manual and completion all follow:
 *
 *   CLI_COMMAND(tensor_free, .name = "tensor free", .arguments = "NAME...", .section = CLI_STATE,
 *               .summary = "Free resident tensors", .shared = CLI_CLIENT | CLI_JSON, .run = run,
 *               .options = CLI_OPTIONS({"force", CLI_SWITCH, NULL, "Ignore unknown names"}),
 *               .examples = CLI_EXAMPLES({"fp8 tensor free w", "Free the tensor w"}));
 */
#pragma once

#include <jansson.h>

#include "core/arena.h"
#include "core/error.h"

/* A value is checked against its kind before the command runs. */
typedef enum cli_kind {
  CLI_SWITCH,
  CLI_TEXT,
  CLI_PATH,
  CLI_CHOICE,  /* `value` lists them: "row|block" */
  CLI_INTEGER, /* not negative */
  CLI_SIGNED,
  CLI_NUMBER /* finite */
} cli_kind;

typedef struct cli_option {
  const char *name; /* without the dashes */
  cli_kind kind;
  const char *value; /* "FILE", for the help */
  const char *help;  /* with the default, if there is one */
} cli_option;

typedef struct cli_example {
  const char *command, *meaning;
} cli_example;

#define CLI_OPTIONS(...) ((const cli_option[]){__VA_ARGS__, {NULL}})
#define CLI_EXAMPLES(...) ((const cli_example[]){__VA_ARGS__, {NULL}})

/* Values of CLI_CHOICE that follow from core's tables, such as "f32|f16|bf16". */
typedef struct cli_choice_lists {
  char formats[128], all_formats[128]; /* FP8, and with e2m1 */
  char floats[128], dtypes[256], scalings[128];
} cli_choice_lists;
extern cli_choice_lists cli_choices;

/* Options that commands share. */
enum {
  CLI_JSON = 1,      /* --json */
  CLI_CLIENT = 2,    /* --server, --device, --threads, --timeout and those of TLS */
  CLI_PROGRESS = 4,  /* --quiet, which hides the progress bar and the closing report */
  CLI_READS_FP8 = 8, /* --input-format and --input-scaling */
};

/* Where the help lists a command. */
typedef enum cli_section { CLI_FILES, CLI_MODELS, CLI_STATE, CLI_SERVICE, CLI_SHELL } cli_section;

typedef struct cli cli;

typedef struct cli_command {
  const char *name;      /* one word, or two: "tensor list" */
  const char *arguments; /* "IN OUT", "[NAME]" or "NAME..."; it also sets how many are taken */
  cli_section section;
  const char *summary;     /* one line without a full stop */
  const char *description; /* paragraphs, parted by '\n'; may be NULL */
  const cli_option *options;
  unsigned shared;
  const cli_example *examples;
  /* A failure prints c->error, unless its message is empty, and exits with 1. */
  fp8d_status (*run)(cli *c);
} cli_command;

void cli_register(const cli_command *command);

#define CLI_COMMAND(id, ...)                                                                       \
  static const cli_command id##_command;                                                           \
  __attribute__((constructor)) static void register_##id(void) { cli_register(&id##_command); }    \
  static const cli_command id##_command = {__VA_ARGS__}

struct cli {
  const cli_command *command;
  const char **arguments;
  size_t argument_count;
  bool json;
  fp8d_error error;
  fp8d_client *client; /* after cli_connect; closed when the command ends */
  fp8_arena arena;     /* freed when the command ends */

  /* The rest is private to the frame. */
  struct cli_given {
    const cli_option *option;
    const char *value;
  } * given;
  size_t given_count;
  bool wrong_usage;
};

/* Fails the command with exit status 2. */
#define cli_usage(c, ...)                                                                          \
  ((c)->wrong_usage = true, fp8_fail(&(c)->error, FP8D_INVALID, __VA_ARGS__))

/* ---- Options: the last one given counts, else the fallback ----------------------------------- */

bool cli_has(const cli *c, const char *option);
const char *cli_text(const cli *c, const char *option, const char *fallback);
int64_t cli_integer(const cli *c, const char *option, int64_t fallback);
double cli_number(const cli *c, const char *option, double fallback);
fp8d_dtype cli_dtype(const cli *c, const char *option, fp8d_dtype fallback);
/* Of an option that may be repeated: its value number `index`, or NULL past the last. */
const char *cli_each(const cli *c, const char *option, size_t index);

/* ---- The client ------------------------------------------------------------------------------ */

/* --server, else FP8D_SERVER, else "embedded". */
const char *cli_address(const cli *c);
/* What the shared options say, for commands that open more clients. */
fp8d_connect_options cli_connect_options(const cli *c);
int64_t cli_timeout_ms(const cli *c);

/* Sets c->client, unless it is set. */
fp8d_status cli_connect(cli *c);
/* The same for commands that leave state behind: it refuses "embedded". */
fp8d_status cli_connect_daemon(cli *c);

/* Connects and runs a batch within --timeout. `report`, if not NULL, takes the batch's report. */
fp8d_status cli_run(cli *c, const fp8d_op *ops, size_t count, json_t **report);
