/* The plan of a new model: what becomes of each tensor and file. Making it reads only headers. */
#pragma once

#include "client/checkpoint/extras.h"
#include "client/checkpoint/model.h"
#include "client/checkpoint/scheme.h"

typedef enum fp8_fate { FP8_FATE_KEEP, FP8_FATE_QUANTIZE, FP8_FATE_WIDEN, FP8_FATE_DROP } fp8_fate;

/* "keep", "quantize", "dequantize" or "drop". */
const char *fp8_fate_name(fp8_fate fate);

typedef struct fp8_step {
  fp8_fate fate;
  const char *reason;
  bool in_skip_list;
  struct fp8_step *next_shared; /* a ring of the weights that share one scale, or NULL */
  bool measured;                /* in a ring: `amax` is set */
  float amax;
} fp8_step;

typedef struct fp8_convert_options {
  const fp8_scheme *scheme;
  bool pow2;
  const char *const *include, *const *exclude; /* patterns, ended by NULL */
} fp8_convert_options;

typedef struct fp8_rewrite {
  fp8_model *model;
  const fp8_scheme *scheme; /* NULL when dequantizing */
  bool pow2;
  fp8d_dtype wide_dtype;
  fp8_step *steps; /* one for each of the model's tensors */
  /* Likewise, once the shards are written. Of a widened tensor, `clipped` counts what overflowed,
   * and `nonfinite` is 1 if it held Inf or NaN. */
  fp8d_stats *stats;
  size_t counts[4];               /* by fate */
  char *config_text, *index_text; /* either may be NULL */
  fp8_extras extras;
  fp8_notes warnings;
  int64_t input_bytes, output_bytes; /* of all files that are read, and written */
} fp8_rewrite;

/* The model must outlast the plan. Free the plan in any case. A conversion with nothing to
 * quantize is a valid plan, so that it can be shown; fp8_rewrite_require_work refuses it. */
fp8d_status fp8_rewrite_plan_convert(fp8_rewrite *plan, fp8_model *model,
                                     const fp8_convert_options *options, fp8d_error *error);
fp8d_status fp8_rewrite_plan_dequantize(fp8_rewrite *plan, fp8_model *model, fp8d_dtype dtype,
                                        fp8d_error *error);
fp8d_status fp8_rewrite_require_work(const fp8_rewrite *plan, fp8d_error *error);
void fp8_rewrite_free(fp8_rewrite *plan);

/* The indices of the quantized tensors, largest relative error first, to free(). */
size_t *fp8_rewrite_worst_first(const fp8_rewrite *plan);
fp8d_stats fp8_rewrite_total(const fp8_rewrite *plan);

/* Every report says this. */
#define FP8_REPORT_CAVEAT                                                                          \
  "Weight error is not task accuracy: evaluate the model before you serve it. Activations are "    \
  "scaled at run time; calibrated activation scales are out of scope."
