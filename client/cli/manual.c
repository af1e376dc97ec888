/* The manual page fp8(1), from the tables of commands. */
#include <stdio.h>

#include "client/cli/frame.h"

/* Within a line of roff. */
static void print_text(const char *text) {
  fputs("\\&", stdout);
  for (; *text; text++) {
    switch (*text) {
    case '\n': fputs("\n.PP\n\\&", stdout); break;
    case '\\': fputs("\\e", stdout); break;
    case '-': fputs("\\-", stdout); break;
    case '\'': fputs("\\(aq", stdout); break;
    default: putchar(*text);
    }
  }
}

static void print_line(const char *before, const char *text, const char *after) {
  fputs(before, stdout);
  print_text(text);
  fputs(after, stdout);
}

static void print_option(const cli_option *option) {
  print_line(".TP\n\\fB\\-\\-", option->name, "\\fR");
  if (option->value) print_line(" \\fI", option->value, "\\fR");
  print_line("\n", option->help, ".\n");
}

static void print_command(const cli_command *command) {
  print_line(".SS \"fp8 ", command->name, "");
  if (command->arguments) print_line(" ", command->arguments, "");
  print_line("\"\n", command->summary, ".\n");
  if (command->description) print_line("", command->description, "\n");
  const cli_option *options[CLI_MAX_OPTIONS];
  cli_options_of(command, options);
  const cli_option **option = options;
  for (const cli_option *own = command->options; own && own->name; own++) print_option(*option++);
  puts(".PP\nShared options:");
  for (; *option; option++)
    print_line("\\fB\\-\\-", (*option)->name, option[1] ? "\\fR,\n" : "\\fR.\n");
  for (const cli_example *example = command->examples; example && example->command; example++) {
    print_line(".TP\n$ \\fB", example->command, "\\fR\n");
    print_line("", example->meaning, ".\n");
  }
}

static fp8d_status run(cli *c) {
  (void)c;
  puts(".TH FP8 1 \"\" \"fp8d " FP8D_VERSION "\" \"User Commands\"\n.nh\n.ad l\n"
       ".SH NAME\nfp8 \\- quantize tensors and models to FP8\n"
       ".SH SYNOPSIS\n.B fp8\n.I COMMAND\n.RI [ ARGUMENTS ]\n.RI [ OPTIONS ]\n"
       ".SH DESCRIPTION\n"
       "fp8 works on safetensors and .npy files, model directories and the state of a daemon.\n"
       "It computes in its own process or through\n.BR fp8d (1),\nwith the same results.\n"
       ".SH COMMANDS");
  for (const cli_command *const *command = cli_commands(); *command; command++)
    print_command(*command);
  puts(".SH SHARED OPTIONS");
  const cli_option *options[CLI_MAX_OPTIONS];
  cli_options_of(&(cli_command){.shared = ~0U}, options);
  for (const cli_option **option = options; *option; option++) print_option(*option);
  puts(".SH ENVIRONMENT\n"
       ".TP\n.B FP8D_SERVER\nThe default of \\-\\-server.\n"
       ".TP\n.BR FP8D_DEFAULT_FORMAT \", \" FP8D_DEFAULT_DTYPE\n"
       "The FP8 format and the float dtype where none is given or recorded.\n"
       ".TP\n.BR FP8D_TLS_CA \", \" FP8D_TLS_CERT \", \" FP8D_TLS_KEY \", \" FP8D_TOKEN\n"
       "The defaults of the TLS options, and a bearer token.\n"
       ".TP\n.B FP8D_ISA\nCaps the embedded CPU tier at scalar, neon, avx2 or avx512.\n"
       ".TP\n.B TMPDIR\nWhere a large column\\-major .npy is reordered (default: /var/tmp).\n"
       ".SH EXIT STATUS\n0 if the command was done, 1 if it failed, 2 for wrong usage.\n"
       ".SH SEE ALSO\n.BR fp8d (1)");
  return FP8D_OK;
}

CLI_COMMAND(manual, .name = "manual", .section = CLI_SHELL, .run = run,
            .summary = "Print the manual page as roff",
            .examples = CLI_EXAMPLES({"fp8 manual | man -l -", "Read it without installing it"}));
