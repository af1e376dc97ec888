/* The part of a conversion's plan that decides which weights become FP8. */
#pragma once

#include "client/checkpoint/rewrite.h"
#include "client/checkpoint/rules.h"

/* Sets the step of every plain or FP8 tensor: quantize, or keep with a reason. */
fp8d_status fp8_select_weights(fp8_rewrite *plan, const fp8_rules *rules,
                               const fp8_convert_options *options, fp8d_error *error);

/* A new quantization_config whose skip lists name what was kept, or NULL if memory ran out. */
json_t *fp8_selection_config(const fp8_rewrite *plan, const fp8_rules *rules);

/* A name that is the same for weights that must be quantized together or not at all: the experts
 * of a layer, or with `one_matrix` only those that a loader joins. "" if it has no partners, and
 * NULL if memory ran out. */
const char *fp8_fused_key(fp8_model *model, const fp8_member *member, bool one_matrix);
