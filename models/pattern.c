#include "models/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct model_regex {
  pcre2_code *code;
  pcre2_match_data *match;
};

fp8d_status model_regex_compile(model_regex **regex, fp8d_error *error, const char *format, ...) {
  char *body, *source;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&body, format, arguments);
  va_end(arguments);
  if (length < 0) return fp8_fail_memory(error);
  const int total = asprintf(&source, "(*LIMIT_MATCH=100000)%s", body);
  free(body);
  if (total < 0) return fp8_fail_memory(error);

  int problem;
  PCRE2_SIZE where;
  pcre2_code *code =
      pcre2_compile((PCRE2_SPTR)source, (size_t)total, PCRE2_ANCHORED, &problem, &where, NULL);
  free(source);
  if (!code) {
    PCRE2_UCHAR why[128];
    pcre2_get_error_message(problem, why, sizeof why);
    return fp8_fail(error, FP8D_INVALID, "not a regular expression: %s", (const char *)why);
  }
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
  pcre2_match_data *match = pcre2_match_data_create(2, NULL);
  *regex = match ? malloc(sizeof **regex) : NULL;
  if (!*regex) {
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return fp8_fail_memory(error);
  }
  **regex = (model_regex){code, match};
  return FP8D_OK;
}

bool model_regex_matches(model_regex *regex, const char *name) {
  return pcre2_match(regex->code, (PCRE2_SPTR)name, strlen(name), 0, 0, regex->match, NULL) >= 0;
}

fp8_range model_regex_group(const model_regex *regex, int group) {
  const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(regex->match) + 2 * (size_t)group;
  if (ends[0] == PCRE2_UNSET) return (fp8_range){0};
  return (fp8_range){(int64_t)ends[0], (int64_t)(ends[1] - ends[0])};
}

void model_regex_free(model_regex *regex) {
  if (!regex) return;
  pcre2_match_data_free(regex->match);
  pcre2_code_free(regex->code);
  free(regex);
}

static char *quote(const char *text, bool wildcards) {
  char *quoted = malloc(2 * strlen(text) + 1), *next = quoted;
  if (!quoted) return NULL;
  for (; *text; text++) {
    if (wildcards && *text == '?') {
      *next++ = '.';
      continue;
    }
    if (strchr("\\^$.|?*+()[]{}", *text)) *next++ = wildcards && *text == '*' ? '.' : '\\';
    *next++ = *text;
  }
  *next = '\0';
  return quoted;
}

char *model_regex_quote(const char *text) { return quote(text, false); }

fp8d_status model_pattern_compile(const char *pattern, model_regex **regex, fp8d_error *error) {
  fp8d_status status;
  if (strncmp(pattern, "re:", 3) == 0) {
    status = model_regex_compile(regex, error, "%s", pattern + 3);
  } else {
    char *quoted = quote(pattern + (pattern[0] == '.'), true);
    if (!quoted) return fp8_fail_memory(error);
    status = model_regex_compile(regex, error, "(.*\\.)?%s(\\.|$|(?<=\\.))", quoted);
    free(quoted);
  }
  if (status != FP8D_OK) fp8_error_prefix(error, "%s", pattern);
  return status;
}

char *model_format(fp8_arena *arena, const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0) return NULL;
  char *kept = fp8_arena_copy(arena, text, (size_t)length + 1, 1);
  free(text);
  return kept;
}

bool model_has_word(const char *words, const char *word, size_t length) {
  for (size_t size; *words; words += size + (words[size] == ' ')) {
    size = strcspn(words, " ");
    if (size == length && strncmp(words, word, length) == 0) return true;
  }
  return false;
}

const char *model_name_below(const char *name, const char *parent) {
  const size_t length = strlen(parent);
  if (strncmp(name, parent, length) != 0) return NULL;
  if (length == 0 || name[length] == '\0') return name + length;
  return name[length] == '.' ? name + length + 1 : NULL;
}

static bool is_number(const char *part, size_t length) {
  return length > 0 && strspn(part, "0123456789") == length;
}

void model_generic_name(const char *name, const char *mark, char *out, size_t capacity) {
  *out = '\0';
  for (size_t used = 0, length; *name && used < capacity; name += length + (name[length] == '.')) {
    length = strcspn(name, ".");
    const bool is_marked = is_number(name, length);
    used += (size_t)snprintf(out + used, capacity - used, "%.*s%s",
                             (int)(is_marked ? strlen(mark) : length), is_marked ? mark : name,
                             name[length] ? "." : "");
  }
}

size_t model_layer_length(const char *name) {
  for (const char *part = name; *part;) {
    const size_t length = strcspn(part, ".");
    if (is_number(part, length)) return (size_t)(part - name) + length;
    part += length + (part[length] == '.');
  }
  return 0;
}

bool model_ends_with(const char *text, const char *end) {
  const size_t length = strlen(text), end_length = strlen(end);
  return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

const char *model_last_part(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot ? dot + 1 : name;
}

const char *model_unwrapped(const char *name) {
  while (strncmp(name, "model.", 6) == 0 || strncmp(name, "language_model.", 15) == 0)
    name = strchr(name, '.') + 1;
  return name;
}
