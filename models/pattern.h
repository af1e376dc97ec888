/* Names and patterns of modules, as users, skip lists and this folder's tables spell them. */
#pragma once

#include "core/arena.h"
#include "core/error.h"
#include "core/tensor.h"

/* A Python-style regular expression, matched from the start of a name as by re.match. */
typedef struct model_regex model_regex;

__attribute__((format(printf, 3, 4))) fp8d_status
model_regex_compile(model_regex **regex, fp8d_error *error, const char *format, ...);
/* An expression that backtracks without end counts as no match. */
bool model_regex_matches(model_regex *regex, const char *name);
/* The bytes of the name that the latest match covered, as group 0, or that its group 1 did. */
fp8_range model_regex_group(const model_regex *regex, int group);
void model_regex_free(model_regex *regex);

/* A user's pattern: "re:" and a regular expression, or else whole dotted parts anywhere in a name,
 * with * and ? as wildcards. */
fp8d_status model_pattern_compile(const char *pattern, model_regex **regex, fp8d_error *error);

/* `text` as a regular expression that matches itself, to free(); NULL if memory ran out. */
char *model_regex_quote(const char *text);

/* Text in `arena`, or NULL if memory ran out. */
__attribute__((format(printf, 2, 3))) char *model_format(fp8_arena *arena, const char *format, ...);

/* Whether the first `length` bytes of `word` are one of the `words`, which stand between spaces. */
bool model_has_word(const char *words, const char *word, size_t length);

/* What follows the module `parent` in `name`: "c" for "a.b.c" below "a.b", and "" for "a.b" itself.
 * NULL if the name lies elsewhere. Every name is below "". */
const char *model_name_below(const char *name, const char *parent);

/* Writes `name` with `mark` in place of each part that is a number, cut to `capacity`. */
void model_generic_name(const char *name, const char *mark, char *out, size_t capacity);

/* The length of `name` up to the end of its first number, "model.layers.3"; 0 if it has none. */
size_t model_layer_length(const char *name);

bool model_ends_with(const char *text, const char *end);
/* What follows the last dot, or all of `name`. */
const char *model_last_part(const char *name);

/* `name` without the leading "model." and "language_model." that loaders add, drop and reorder. */
const char *model_unwrapped(const char *name);
