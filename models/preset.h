/* The layouts that convert writes: a scheme, and how a checkpoint spells it. */
#pragma once

#include <jansson.h>

#include "core/scheme.h"

#define MODEL_DEFAULT_PRESET "dynamic"

typedef struct model_preset {
  const char *name;
  fp8_scheme scheme;
  const char *scale_suffix; /* after the weight's name */
  int64_t multiple;         /* of K, that loaders need */
  /* Of compressed-tensors; `format` is NULL for the quant_method `fp8`. */
  const char *format, *weight_strategy, *input_strategy;
} model_preset;

/* "dynamic", "block", "tensor" or "mx"; else NULL. */
const model_preset *model_preset_named(const char *name);

/* A new quantization_config, or NULL if memory ran out. `skip_prefixes` is `skip_names` for a
 * loader that matches prefixes. */
json_t *model_preset_config(const model_preset *preset, bool pow2, json_t *skip_names,
                            json_t *skip_prefixes);
