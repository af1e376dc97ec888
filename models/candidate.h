/* Decides on a weight that the rules, or the user, want quantized: whether its loaders take that.
 */
#pragma once

#include "models/objections.h"
#include "models/rewrite.h"

/* What the decisions of one plan share. */
typedef struct model_selection {
  model_rewrite *plan;
  const model_loader *loader;
  const model_preset *preset; /* of the weight at hand, like the scheme of `storage` */
  model_storage storage;
  fp8d_error *error;
} model_selection;

static inline model_step model_keep(const char *reason) {
  return (model_step){MODEL_ACTION_KEEP, reason, .in_skip_list = true};
}

/* The user would have expected it to be quantized, and gets a warning. */
static inline model_step model_keep_unwillingly(const char *reason) {
  return (model_step){MODEL_ACTION_KEEP, reason, .in_skip_list = true, .warns = true};
}

/* Fails for experts that only some loaders read. */
fp8d_status model_candidate_decide(const model_selection *s, const model_member *member,
                                   model_step *step);
