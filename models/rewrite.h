/* The plan of a new model: what becomes of each tensor and file. */
#pragma once

#include "models/extras.h"
#include "models/model.h"
#include "models/preset.h"

typedef enum model_action {
  MODEL_ACTION_KEEP,
  MODEL_ACTION_QUANTIZE,
  MODEL_ACTION_WIDEN,
  MODEL_ACTION_DROP
} model_action;

/* "keep", "quantize", "dequantize" or "drop". */
const char *model_action_name(model_action action);

typedef struct model_step {
  model_action action;
  const char *reason;
  bool in_skip_list;
  struct model_step *next_shared; /* a ring of the weights that share one scale, or NULL */
  bool measured;                  /* in a ring: `amax` is set */
  float amax;
} model_step;

typedef struct model_convert_options {
  const model_preset *preset;
  bool pow2;
  const char *const *include, *const *exclude; /* patterns, ended by NULL */
} model_convert_options;

typedef struct model_rewrite {
  model_checkpoint *model;
  const model_preset *preset; /* NULL when dequantizing */
  fp8_scheme scheme;          /* the preset's, with the options that were asked for */
  fp8d_dtype wide_dtype;
  model_step *steps; /* one for each of the model's tensors */
  /* Likewise, once the shards are written. Of a widened tensor, `clipped` counts what overflowed,
   * and `nonfinite` is 1 if it held Inf or NaN. */
  fp8d_stats *stats;
  size_t counts[4];               /* by action */
  char *config_text, *index_text; /* either may be NULL */
  model_extras extras;
  model_notes warnings;
  int64_t input_bytes, output_bytes; /* of all files that are read, and written */
} model_rewrite;

fp8d_status model_rewrite_require_work(const model_rewrite *plan, fp8d_error *error);
void model_rewrite_free(model_rewrite *plan);

/* The indices of the quantized tensors, largest relative error first, to free(). */
size_t *model_rewrite_worst_first(const model_rewrite *plan);
fp8d_stats model_rewrite_total(const model_rewrite *plan);

/* Fails if the relative RMS error of a written tensor is past `limit`. */
fp8d_status model_rewrite_check_error(const model_rewrite *plan, double limit, fp8d_error *error);

/* Every report says this. */
#define MODEL_REPORT_CAVEAT                                                                        \
  "Weight error is not task accuracy: evaluate the model before you serve it. Activations are "    \
  "scaled at run time; calibrated activation scales are out of scope."
