#include "models/user_patterns.h"

#include <stdlib.h>

typedef struct model_user_pattern {
  const char *text;
  model_wish wish;
  const model_preset *preset; /* in the place of a wish */
  model_regex *regex;
  bool used;
} pattern;

static fp8d_status add(model_user_patterns *all, pattern added, fp8d_error *error) {
  if (!*added.text) return fp8_fail(error, FP8D_INVALID, "a pattern is empty");
  pattern *patterns = reallocarray(all->patterns, all->count + 1, sizeof *patterns);
  if (!patterns) return fp8_fail_memory(error);
  all->patterns = patterns;
  FP8_TRY(model_pattern_compile(added.text, &added.regex, error));
  patterns[all->count++] = added;
  return FP8D_OK;
}

static fp8d_status add_all(model_user_patterns *all, const char *const *texts, model_wish wish,
                           fp8d_error *error) {
  for (; texts && *texts; texts++) {
    if (wish == MODEL_WISH_SKIP && model_is_class_name(*texts))
      return fp8_fail(
          error, FP8D_INVALID,
          "--skip takes the name of a module, and loaders would take %s for that of a class",
          *texts);
    FP8_TRY(add(all, (pattern){*texts, wish}, error));
  }
  return FP8D_OK;
}

static fp8d_status add_schemes(model_user_patterns *all, const model_convert_options *options,
                               fp8d_error *error) {
  for (const char *const *text = options->scheme_for; text && *text; text++) {
    const char *sign = strrchr(*text, '=');
    const model_preset *preset = sign ? model_preset_named(sign + 1) : NULL;
    if (!preset)
      return fp8_fail(error, FP8D_INVALID, "--scheme-for %s: it takes PATTERN=" MODEL_PRESET_NAMES,
                      *text);
    if (!preset->format || !options->preset->format)
      return fp8_fail(error, FP8D_UNSUPPORTED,
                      "--scheme-for %s: the layout of block holds no other scheme beside it",
                      *text);
    const char *own = model_format(&all->texts, "%.*s", (int)(sign - *text), *text);
    if (!own) return fp8_fail_memory(error);
    FP8_TRY(add(all, (pattern){own, .preset = preset}, error));
  }
  return FP8D_OK;
}

fp8d_status model_user_patterns_init(model_user_patterns *all, const model_convert_options *options,
                                     fp8d_error *error) {
  *all = (model_user_patterns){0};
  FP8_TRY(add_schemes(all, options, error));
  FP8_TRY(add_all(all, options->include, MODEL_WISH_INCLUDE, error));
  FP8_TRY(add_all(all, options->exclude, MODEL_WISH_EXCLUDE, error));
  return add_all(all, options->skip, MODEL_WISH_SKIP, error);
}

void model_user_patterns_free(model_user_patterns *all) {
  for (size_t i = 0; i < all->count; i++) model_regex_free(all->patterns[i].regex);
  free(all->patterns);
  fp8_arena_free(&all->texts);
}

static bool use(pattern *p, const model_member *member) {
  const bool matches =
      model_regex_matches(p->regex, member->module) || model_regex_matches(p->regex, member->name);
  p->used |= matches;
  return matches;
}

model_wish model_user_patterns_match(model_user_patterns *all, const model_member *member) {
  model_wish wish = MODEL_WISH_NONE;
  for (size_t i = 0; i < all->count; i++)
    if (all->patterns[i].wish && use(&all->patterns[i], member)) wish = all->patterns[i].wish;
  return wish;
}

const model_preset *model_user_patterns_preset(model_user_patterns *all,
                                               const model_member *member) {
  const model_preset *preset = NULL;
  for (size_t i = 0; i < all->count; i++)
    if (all->patterns[i].preset && use(&all->patterns[i], member)) preset = all->patterns[i].preset;
  return preset;
}

void model_user_patterns_warn(const model_user_patterns *all, model_notes *warnings) {
  for (size_t i = 0; i < all->count; i++) {
    const pattern *p = &all->patterns[i];
    if (!p->used && p->wish != MODEL_WISH_SKIP)
      model_note(warnings, "--%s %s matches no tensor%s",
                 p->preset                       ? "scheme-for"
                 : p->wish == MODEL_WISH_INCLUDE ? "include"
                                                 : "exclude",
                 p->text, strstr(p->text, "lm_head") ? "; a tied head has none" : "");
  }
}
