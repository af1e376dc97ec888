/* Shell completion, from the tables of commands. */
#include <stdio.h>
#include <string.h>

#include "client/cli/frame.h"

typedef const cli_command *const *command_iterator;

static bool opens_group(command_iterator command) {
  const int length = cli_group_length(*command);
  return command == cli_commands() || cli_group_length(command[-1]) != length ||
         strncmp(command[-1]->name, (*command)->name, (size_t)length) != 0;
}

static void print_choices(const char *choices) {
  for (; *choices; choices++) putchar(*choices == '|' ? ' ' : *choices);
}

/* For the inside of single quotes, with a backslash before each of `special`. */
static void print_quoted(const char *text, const char *special) {
  for (; *text; text++) {
    if (strchr(special, *text)) putchar('\\');
    if (*text == '\'')
      fputs("'\\''", stdout);
    else
      putchar(*text);
  }
}

static void print_group_summary(const cli_command *command, const char *special) {
  if (cli_subcommand(command))
    printf("The %.*s commands", cli_group_length(command), command->name);
  else
    print_quoted(command->summary, special);
}

static void print_bash_command(const cli_command *command) {
  const cli_option *options[CLI_MAX_OPTIONS];
  cli_options_of(command, options);
  printf("  '%s '*)\n    case $previous in\n", command->name);
  for (const cli_option **option = options; *option; option++) {
    if ((*option)->kind == CLI_SWITCH) continue;
    printf("    --%s) ", (*option)->name);
    if ((*option)->kind == CLI_CHOICE) {
      printf("words='");
      print_choices((*option)->value);
      puts("' ;;");
    } else {
      puts((*option)->kind == CLI_PATH ? "return ;;" : "compopt +o default 2>/dev/null ;;");
    }
  }
  printf("    *) [[ $current == -* ]] && words='");
  for (const cli_option **option = options; *option; option++) printf("--%s ", (*option)->name);
  puts("' ;;\n    esac ;;");
}

static void print_bash(void) {
  puts("_fp8() {\n"
       "  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words=''\n"
       "  [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
       "  [[ $current == = ]] && current=''\n"
       "  case \"${COMP_WORDS[*]:1:COMP_CWORD-1} \" in");
  printf("  ' ' | 'help ') words='--help --version");
  for (command_iterator command = cli_commands(); *command; command++)
    if (opens_group(command)) printf(" %.*s", cli_group_length(*command), (*command)->name);
  puts("' ;;");
  for (command_iterator command = cli_commands(); *command; command++) {
    if (!cli_subcommand(*command)) continue;
    if (opens_group(command))
      printf("  '%.*s ') words='", cli_group_length(*command), (*command)->name);
    printf("%s%s", cli_subcommand(*command),
           !command[1] || opens_group(command + 1) ? "' ;;\n" : " ");
  }
  for (command_iterator command = cli_commands(); *command; command++) print_bash_command(*command);
  puts("  esac\n"
       "  [[ -z $words ]] || mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
       "}\n"
       "complete -o default -F _fp8 fp8");
}

static void print_zsh_command(const cli_command *command) {
  const cli_option *options[CLI_MAX_OPTIONS];
  cli_options_of(command, options);
  const int used = cli_subcommand(command) ? 2 : 1;
  printf("  ('%s '*)\n    shift %d words; (( CURRENT -= %d ))\n    _arguments -S", command->name,
         used, used);
  for (const cli_option **option = options; *option; option++) {
    const cli_kind kind = (*option)->kind;
    printf(" \\\n      '*--%s%s[", (*option)->name, kind == CLI_SWITCH ? "" : "=");
    print_quoted((*option)->help, "[]:\\");
    printf("]%s", kind == CLI_SWITCH ? "" : ":value:");
    if (kind == CLI_PATH) printf("_files");
    if (kind == CLI_CHOICE) {
      putchar('(');
      print_choices((*option)->value);
      putchar(')');
    }
    putchar('\'');
  }
  printf("%s ;;\n", command->arguments ? " \\\n      '*:file:_files'" : "");
}

static void print_zsh(void) {
  puts("#compdef fp8\n_fp8() {\n  local -a commands\n  case \"${words[2,CURRENT-1]} \" in\n"
       "  (' ')\n    commands=(");
  for (command_iterator command = cli_commands(); *command; command++) {
    if (!opens_group(command)) continue;
    printf("      '%.*s:", cli_group_length(*command), (*command)->name);
    print_group_summary(*command, "\\");
    puts("'");
  }
  static const char end_of_list[] = "    )\n    _describe command commands ;;";
  puts(end_of_list);
  for (command_iterator command = cli_commands(); *command; command++) {
    if (!cli_subcommand(*command)) continue;
    if (opens_group(command))
      printf("  ('%.*s ')\n    commands=(\n", cli_group_length(*command), (*command)->name);
    printf("      '%s:", cli_subcommand(*command));
    print_quoted((*command)->summary, "\\");
    puts("'");
    if (!command[1] || opens_group(command + 1)) puts(end_of_list);
  }
  for (command_iterator command = cli_commands(); *command; command++) print_zsh_command(*command);
  puts("  esac\n}\nif [[ $funcstack[1] == _fp8 ]]; then _fp8 \"$@\"; else compdef _fp8 fp8; fi");
}

static void print_fish_options(const cli_command *command) {
  const cli_option *options[CLI_MAX_OPTIONS];
  cli_options_of(command, options);
  for (const cli_option **option = options; *option; option++) {
    const cli_kind kind = (*option)->kind;
    printf("complete -c fp8 -n '__fp8_after \"%s *\"' -l %s", command->name, (*option)->name);
    if (kind != CLI_SWITCH) printf(kind == CLI_PATH ? " -r" : " -x");
    if (kind == CLI_CHOICE) {
      printf(" -a '");
      print_choices((*option)->value);
      putchar('\'');
    }
    printf(" -d '");
    print_quoted((*option)->help, "\\");
    puts("'");
  }
}

static void print_fish(void) {
  puts("function __fp8_after\n"
       "    set -l words (commandline -opc)\n"
       "    string match -q -- $argv[1] \"$words[2..-1] \"\n"
       "end");
  for (command_iterator command = cli_commands(); *command; command++) {
    const int length = cli_group_length(*command);
    if (opens_group(command)) {
      printf("complete -c fp8 -f -n '__fp8_after \" \"' -a %.*s -d '", length, (*command)->name);
      print_group_summary(*command, "\\");
      puts("'");
    }
    if (cli_subcommand(*command)) {
      printf("complete -c fp8 -f -n '__fp8_after \"%.*s \"' -a %s -d '", length, (*command)->name,
             cli_subcommand(*command));
      print_quoted((*command)->summary, "\\");
      puts("'");
    }
    print_fish_options(*command);
  }
}

static fp8d_status run(cli *c) {
  const char *shell = c->arguments[0];
  if (strcmp(shell, "bash") == 0)
    print_bash();
  else if (strcmp(shell, "zsh") == 0)
    print_zsh();
  else if (strcmp(shell, "fish") == 0)
    print_fish();
  else
    return cli_usage(c, "SHELL is bash, zsh or fish, not '%s'", shell);
  return FP8D_OK;
}

CLI_COMMAND(completion, .name = "completion", .arguments = "SHELL", .section = CLI_SHELL,
            .run = run, .summary = "Print the completion script for bash, zsh or fish",
            .examples = CLI_EXAMPLES({"source <(fp8 completion bash)",
                                      "Complete commands and options in this shell"}));
