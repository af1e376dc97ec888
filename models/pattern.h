/* Names and patterns of modules, as users, skip lists and this folder's tables spell them. */
#pragma once

#include "core/error.h"

/* A Python-style regular expression, matched from the start of a name as by re.match. */
typedef struct model_regex model_regex;

__attribute__((format(printf, 3, 4))) fp8d_status
model_regex_compile(model_regex **regex, fp8d_error *error, const char *format, ...);
/* An expression that backtracks without end counts as no match. */
bool model_regex_matches(model_regex *regex, const char *name);
void model_regex_free(model_regex *regex);

/* A user's pattern: "re:" and a regular expression, or else whole dotted parts anywhere in a name,
 * with * and ? as wildcards. */
fp8d_status model_pattern_compile(const char *pattern, model_regex **regex, fp8d_error *error);

/* `text` as a regular expression that matches itself, to free(); NULL if memory ran out. */
char *model_regex_quote(const char *text);

bool model_ends_with(const char *text, const char *end);
/* What follows the last dot, or all of `name`. */
const char *model_last_part(const char *name);

/* `name` without the leading "model." and "language_model." that loaders add, drop and reorder. */
const char *model_unwrapped(const char *name);
#define MODEL_WRAPPERS_REGEX "(model\\.|language_model\\.)*"
