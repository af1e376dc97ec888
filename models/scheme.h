/* The layouts that convert writes. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "fp8d.h"

typedef struct model_scheme {
  const char *name;
  fp8d_tile tile;
  fp8d_dtype scale_dtype;
  const char *scale_suffix; /* after the weight's name */
  int64_t multiple;         /* of K, that loaders need */
  /* Of compressed-tensors; `format` is NULL for the quant_method `fp8`. */
  const char *format, *weight_strategy, *input_strategy;
} model_scheme;

/* "dynamic", "block", "tensor" or "mx"; else NULL. */
const model_scheme *model_scheme_named(const char *name);

/* A new quantization_config, or NULL if memory ran out. `skip_prefixes` is `skip_names` for a
 * loader that matches prefixes. */
json_t *model_scheme_config(const model_scheme *scheme, bool pow2, json_t *skip_names,
                            json_t *skip_prefixes);
