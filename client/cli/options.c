/* Parsing a command's words, and reading its options afterwards. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/frame.h"

static bool is_choice(const char *choices, const char *value) {
  for (size_t length;; choices += length + 1) {
    length = strcspn(choices, "|");
    if (strlen(value) == length && memcmp(choices, value, length) == 0) return true;
    if (!choices[length]) return false;
  }
}

/* What the value should have been, or NULL if it is fine. */
static const char *fault_of(const cli_option *option, const char *value) {
  char *end;
  errno = 0;
  switch (option->kind) {
  case CLI_CHOICE: return is_choice(option->value, value) ? NULL : option->value;
  case CLI_PATH: return *value ? NULL : "a path";
  case CLI_NUMBER:
    return isfinite(strtod(value, &end)) && *value && !*end ? NULL : "a finite number";
  case CLI_INTEGER:
  case CLI_SIGNED: {
    const bool negative = strtoll(value, &end, 10) < 0;
    if (errno || !*value || *end) return "a whole number";
    return negative && option->kind == CLI_INTEGER ? "a number that is not negative" : NULL;
  }
  default: return NULL;
  }
}

static const cli_option *find_option(const cli_command *command, const char *word) {
  const cli_option *options[CLI_MAX_OPTIONS];
  cli_options_of(command, options);
  if (strcmp(word, "-h") == 0) word = "--help";
  if (word[1] != '-') return NULL;
  const size_t length = strcspn(word + 2, "=");
  for (const cli_option **option = options; *option; option++)
    if (strlen((*option)->name) == length && memcmp((*option)->name, word + 2, length) == 0)
      return *option;
  return NULL;
}

/* Takes the option at words[*at], and moves `*at` to its last word. */
static fp8d_status take_option(cli *c, int count, char **words, int *at) {
  const cli_option *option = find_option(c->command, words[*at]);
  if (!option) return cli_usage(c, "unknown option '%s'", words[*at]);
  const char *equals = strchr(words[*at], '=');
  const char *value = equals ? equals + 1 : "";
  if (option->kind == CLI_SWITCH) {
    if (equals) return cli_usage(c, "--%s takes no value", option->name);
  } else if (!equals) {
    if (++*at == count) return cli_usage(c, "--%s needs a value: %s", option->name, option->value);
    value = words[*at];
  }
  const char *wanted = fault_of(option, value);
  if (wanted) return cli_usage(c, "--%s takes %s, not '%s'", option->name, wanted, value);
  c->given[c->given_count++] = (struct cli_given){option, value};
  return FP8D_OK;
}

static fp8d_status check_argument_count(cli *c) {
  const char *word = c->command->arguments ? c->command->arguments : "";
  const bool repeats = strstr(word, "...");
  size_t most = 0;
  for (; *word; most++) {
    const int length = (int)strcspn(word, " ");
    if (*word != '[' && most >= c->argument_count)
      return cli_usage(c, "%.*s is missing", (int)strcspn(word, " ."), word);
    word += length + (word[length] == ' ');
  }
  if (repeats || c->argument_count <= most) return FP8D_OK;
  return cli_usage(c, "unexpected argument '%s'", c->arguments[most]);
}

static bool is_option(const char *word) {
  return word[0] == '-' && word[1] && !strchr("0123456789.", word[1]);
}

fp8d_status cli_parse(cli *c, int count, char **words) {
  c->arguments = fp8_arena_alloc(&c->arena, (size_t)count + 1, sizeof *c->arguments);
  c->given = fp8_arena_alloc(&c->arena, (size_t)count, sizeof *c->given);
  if (!c->arguments || !c->given) return fp8_fail_memory(&c->error);
  bool options_ended = false;
  for (int at = 0; at < count; at++) {
    if (options_ended || !is_option(words[at]))
      c->arguments[c->argument_count++] = words[at];
    else if (strcmp(words[at], "--") == 0)
      options_ended = true;
    else
      FP8_TRY(take_option(c, count, words, &at));
  }
  c->arguments[c->argument_count] = NULL;
  c->json = cli_has(c, "json");
  return cli_has(c, "help") ? FP8D_OK : check_argument_count(c);
}

const char *cli_each(const cli *c, const char *option, size_t index) {
  for (size_t i = 0; i < c->given_count; i++)
    if (strcmp(c->given[i].option->name, option) == 0 && index-- == 0) return c->given[i].value;
  return NULL;
}

const char *cli_text(const cli *c, const char *option, const char *fallback) {
  for (size_t i = c->given_count; i-- > 0;)
    if (strcmp(c->given[i].option->name, option) == 0) return c->given[i].value;
  return fallback;
}

bool cli_has(const cli *c, const char *option) { return cli_text(c, option, NULL); }

int64_t cli_integer(const cli *c, const char *option, int64_t fallback) {
  const char *text = cli_text(c, option, NULL);
  return text ? strtoll(text, NULL, 10) : fallback;
}

double cli_number(const cli *c, const char *option, double fallback) {
  const char *text = cli_text(c, option, NULL);
  return text ? strtod(text, NULL) : fallback;
}

fp8d_dtype cli_dtype(const cli *c, const char *option, fp8d_dtype fallback) {
  const char *text = cli_text(c, option, NULL);
  return text ? fp8d_dtype_from_name(text) : fallback;
}
