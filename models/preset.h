/* The layouts that convert writes: a scheme, and how a checkpoint spells it. */
#pragma once

#include <jansson.h>

#include "core/scheme.h"
#include "models/layout.h"

#define MODEL_DEFAULT_PRESET "dynamic"
#define MODEL_PRESET_NAMES "dynamic|block|tensor|mx|nvfp4|mxfp4"

typedef struct model_preset {
  const char *name;
  fp8_scheme scheme;
  const char *scale_suffix; /* after the weight's name */
  int64_t multiple;         /* of K, that loaders need */
  /* Of compressed-tensors; `format` is NULL for the quant_method `fp8`. Without an
   * `input_strategy`, activations are not quantized. */
  const char *format, *weight_strategy, *input_strategy;
} model_preset;

/* NULL unless it is one of MODEL_PRESET_NAMES. */
const model_preset *model_preset_named(const char *name);

/* The preset that experts take in its place. vLLM has no kernel for experts with one scale each and
 * activations that are scaled at run time, so under `tensor` they are scaled by row. */
const model_preset *model_preset_for_experts(const model_preset *preset);

static inline model_method model_preset_method(const model_preset *preset) {
  return preset->format ? MODEL_METHOD_COMPRESSED_TENSORS : MODEL_METHOD_FP8;
}

enum { MODEL_PRESETS = 6 };

/* The modules that have one preset. `targets` is an array as compressed-tensors takes it. */
typedef struct model_preset_group {
  const model_preset *preset;
  json_t *targets;
} model_preset_group;

typedef struct model_preset_settings {
  model_preset_group groups[MODEL_PRESETS + 1]; /* the experts have one of their own */
  size_t group_count;
  bool pow2;
  bool widens_on_load; /* see model_must_widen_on_load */
  const char *loader;  /* the only one that it is for, or NULL */
  json_t *skip_list;
  json_t *anchored_skip_list; /* of the method `fp8`: the list for transformers */
} model_preset_settings;

/* A new quantization_config, or NULL if memory ran out. It takes the skip lists and the targets. */
json_t *model_preset_config(const model_preset *preset, const model_preset_settings *settings);
