/* The part of a conversion's plan that decides which weights are quantized, and how. */
#pragma once

#include "models/loader.h"
#include "models/rewrite.h"

/* Sets the step of every tensor that has values: quantize with a preset, or keep with a reason. It
 * fails where the user must decide. */
fp8d_status model_select_weights(model_rewrite *plan, const model_loader *loader,
                                 const model_convert_options *options, fp8d_error *error);

/* A new quantization_config whose skip lists name what was kept, as each loader will see it. */
fp8d_status model_selection_config(const model_rewrite *plan, const model_loader *loader,
                                   const model_convert_options *options, json_t **section,
                                   fp8d_error *error);

/* A name that is the same for weights that must be quantized together or not at all: the experts of
 * a layer, and what vLLM joins. "" if it has no partners, and NULL if memory ran out. */
const char *model_partner_key(const model_loader *loader, const model_member *member);
