/* Making the plan of a new model, which reads only headers. */
#pragma once

#include "models/like.h"

/* The model must outlast the plan. Free the plan in any case. A conversion with nothing to
 * quantize is a valid plan, so that it can be shown; model_rewrite_require_work refuses it. */
fp8d_status model_plan_convert(model_rewrite *plan, model_checkpoint *model,
                               const model_convert_options *options, fp8d_error *error);
/* Only the steps and outputs, for some whole layers of a model from model_open_entries. */
fp8d_status model_plan_layers(model_rewrite *plan, model_checkpoint *model,
                              const model_convert_options *options, fp8d_error *error);
/* An unset `dtype` means BF16. */
fp8d_status model_plan_dequantize(model_rewrite *plan, model_checkpoint *model, fp8d_dtype dtype,
                                  fp8d_error *error);
