/* What the user said of tensors: --include, --exclude, --skip and --scheme-for. */
#pragma once

#include "models/rewrite.h"

typedef enum model_wish {
  MODEL_WISH_NONE,
  MODEL_WISH_INCLUDE,
  MODEL_WISH_EXCLUDE,
  MODEL_WISH_SKIP
} model_wish;

typedef struct model_user_patterns {
  struct model_user_pattern *patterns;
  size_t count;
  fp8_arena texts;
} model_user_patterns;

/* Free them in any case. */
fp8d_status model_user_patterns_init(model_user_patterns *all, const model_convert_options *options,
                                     fp8d_error *error);
void model_user_patterns_free(model_user_patterns *all);

/* The last of the wishes that match, in the order of their type. */
model_wish model_user_patterns_match(model_user_patterns *all, const model_member *member);

/* The preset of the last --scheme-for that matches, or NULL. */
const model_preset *model_user_patterns_preset(model_user_patterns *all,
                                               const model_member *member);

/* Warns of each pattern that has matched nothing. A name to skip need not be in the files. */
void model_user_patterns_warn(const model_user_patterns *all, model_notes *warnings);
