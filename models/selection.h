/* The part of a conversion's plan that decides which weights become FP8. */
#pragma once

#include "models/rewrite.h"
#include "models/rules.h"

/* Sets the step of every plain or FP8 tensor: quantize, or keep with a reason. */
fp8d_status model_select_weights(model_rewrite *plan, const model_rules *rules,
                                 const model_convert_options *options, fp8d_error *error);

/* A new quantization_config whose skip lists name what was kept, or NULL if memory ran out. */
json_t *model_selection_config(const model_rewrite *plan, const model_rules *rules);

/* A name that is the same for weights that must be quantized together or not at all: the experts
 * of a layer, or with `one_matrix` only those that a loader joins. "" if it has no partners, and
 * NULL if memory ran out. */
const char *model_fused_key(model_checkpoint *model, const model_member *member, bool one_matrix);
