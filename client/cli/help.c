/* --help, from the tables of commands. */
#include <stdio.h>
#include <string.h>

#include "client/cli/frame.h"

enum { WIDTH = 80, HELP_COLUMN = 24 };

/* Prints from column `column` on, and starts further lines at `indent`. */
static void print_wrapped(const char *text, int column, int indent) {
  for (bool line_start = true; *text;) {
    const int length = (int)strcspn(text, " \n");
    if (!line_start && column + 1 + length > WIDTH) {
      column = printf("\n%*s", indent, "") - 1;
      line_start = true;
    }
    column += printf("%s%.*s", line_start ? "" : " ", length, text);
    text += length;
    line_start = *text == '\n';
    if (line_start) column = printf("\n\n%*s", indent, "") - 2;
    if (*text) text++;
  }
  putchar('\n');
}

/* Finishes a line of which `column` characters are printed. */
static void print_beside(int column, const char *text) {
  if (column + 2 > HELP_COLUMN) {
    putchar('\n');
    column = 0;
  }
  printf("%*s", HELP_COLUMN - column, "");
  print_wrapped(text, HELP_COLUMN, HELP_COLUMN);
}

void cli_print_overview(const char *group) {
  static const char *const headings[] = {[CLI_FILES] = "Tensor files (safetensors and .npy)",
                                         [CLI_MODELS] = "Model directories",
                                         [CLI_STATE] = "State held by a daemon",
                                         [CLI_SERVICE] = "Engines and daemons",
                                         [CLI_SHELL] = "The shell"};
  printf("Usage: fp8 %s%sCOMMAND [ARGUMENTS] [OPTIONS]\n", group ? group : "", group ? " " : "");
  if (!group) puts("\nFP8 quantization on the CPU or a GPU, in this process or through fp8d.");
  const cli_command *previous = NULL;
  for (const cli_command *const *command = cli_commands(); *command; command++) {
    if (group && !cli_in_group(*command, group)) continue;
    if (!previous || previous->section != (*command)->section)
      printf("\n%s:\n", headings[(*command)->section]);
    print_beside(printf("  %s", (*command)->name), (*command)->summary);
    previous = *command;
  }
  if (!group)
    puts("\nTry it:\n  fp8 sample model.safetensors\n"
         "  fp8 quantize model.safetensors fp8.safetensors --scaling block");
  puts("\n'fp8 COMMAND --help' shows a command's options and examples.");
}

void cli_print_help(const cli_command *command) {
  printf("Usage: fp8 %s%s%s [OPTIONS]\n\n%s.\n", command->name, command->arguments ? " " : "",
         command->arguments ? command->arguments : "", command->summary);
  if (command->description) {
    putchar('\n');
    print_wrapped(command->description, 0, 0);
  }
  puts("\nOptions:");
  const cli_option *options[CLI_MAX_OPTIONS];
  cli_options_of(command, options);
  for (const cli_option **option = options; *option; option++) {
    int column = printf("  --%s", (*option)->name);
    if ((*option)->value) column += printf(" %s", (*option)->value);
    print_beside(column, (*option)->help);
  }
  if (command->examples) puts("\nExamples:");
  for (const cli_example *example = command->examples; example && example->command; example++) {
    printf("  %s\n      ", example->command);
    print_wrapped(example->meaning, 6, 6);
  }
}
