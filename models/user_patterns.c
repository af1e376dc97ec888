#include "models/user_patterns.h"

#include <stdlib.h>

typedef struct model_user_pattern {
  const char *text;
  model_wish wish;
  model_regex *regex;
  bool used;
} pattern;

static fp8d_status add_all(model_user_patterns *all, const char *const *texts, model_wish wish,
                           fp8d_error *error) {
  for (; texts && *texts; texts++) {
    if (!**texts) return fp8_fail(error, FP8D_INVALID, "a pattern is empty");
    if (wish == MODEL_WISH_SKIP && model_is_class_name(*texts))
      return fp8_fail(
          error, FP8D_INVALID,
          "--skip takes the name of a module, and loaders would take %s for that of a class",
          *texts);
    pattern *patterns = reallocarray(all->patterns, all->count + 1, sizeof *patterns);
    if (!patterns) return fp8_fail_memory(error);
    all->patterns = patterns;
    patterns[all->count] = (pattern){*texts, wish};
    FP8_TRY(model_pattern_compile(*texts, &patterns[all->count].regex, error));
    all->count++;
  }
  return FP8D_OK;
}

fp8d_status model_user_patterns_init(model_user_patterns *all, const model_convert_options *options,
                                     fp8d_error *error) {
  *all = (model_user_patterns){0};
  FP8_TRY(add_all(all, options->include, MODEL_WISH_INCLUDE, error));
  FP8_TRY(add_all(all, options->exclude, MODEL_WISH_EXCLUDE, error));
  return add_all(all, options->skip, MODEL_WISH_SKIP, error);
}

void model_user_patterns_free(model_user_patterns *all) {
  for (size_t i = 0; i < all->count; i++) model_regex_free(all->patterns[i].regex);
  free(all->patterns);
}

model_wish model_user_patterns_match(model_user_patterns *all, const model_member *member) {
  model_wish wish = MODEL_WISH_NONE;
  for (size_t i = 0; i < all->count; i++) {
    pattern *p = &all->patterns[i];
    if (!model_regex_matches(p->regex, member->module) &&
        !model_regex_matches(p->regex, member->name))
      continue;
    p->used = true;
    wish = p->wish;
  }
  return wish;
}

void model_user_patterns_warn(const model_user_patterns *all, model_notes *warnings) {
  for (size_t i = 0; i < all->count; i++) {
    const pattern *p = &all->patterns[i];
    if (!p->used && p->wish != MODEL_WISH_SKIP)
      model_note(warnings, "--%s %s matches no tensor%s",
                 p->wish == MODEL_WISH_INCLUDE ? "include" : "exclude", p->text,
                 strstr(p->text, "lm_head") ? "; a tied head has none" : "");
  }
}
