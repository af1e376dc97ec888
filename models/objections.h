/* The ways to store codes that transformers would not load, or not compute with rightly. */
#pragma once

#include "models/loader.h"

/* How a model's quantized weights are stored, and for whom. */
typedef struct model_storage {
  model_audience audience;
  model_method method;
  bool widens_on_load; /* a config of compressed-tensors has `dequantize` */
  fp8_scheme scheme;
  bool has_fp4_experts; /* or none, and transformers takes a group of FP4 for theirs */
} model_storage;

typedef struct model_objection {
  const char *text; /* NULL if there is none */
  bool is_certain;  /* and not just possible */
  bool is_cpu_only; /* a GPU with FP8 would be right */
} model_objection;

/* Whether compressed-tensors, in a model's first `forward`, widens such weights to bf16 whatever
 * the model's dtype is. */
static inline bool model_widens_to_bf16(const fp8_scheme *scheme) {
  return fp8_scheme_is_mx(scheme) || fp8_is_fp4(scheme->format);
}

/* Whether a config of compressed-tensors needs `dequantize`. With it, transformers widens every
 * weight that has a scale as it loads, whatever its module. Without it, that happens in the model's
 * first `forward`, to the Linear layers that the skip list lacks. With `ignores_rules`, what a
 * rule keeps may be quantized too. */
bool model_must_widen_on_load(const model_loader *loader, const fp8_scheme *scheme,
                              bool ignores_rules);

/* `shape` is that of the weight's codes, which are a matrix or a stack. */
model_objection model_objection_to_weight(const model_loader *loader, const model_storage *storage,
                                          const model_weight *weight, int32_t rank,
                                          const int64_t *shape);

/* Whether transformers is known to load this type of model with FP4 that it widens only in the
 * first `forward`. Until then such a module has no `weight`, which some types ask for sooner. */
bool model_may_stay_packed(const model_checkpoint *model);

/* Whether transformers would lose the tensor, if it is not quantized and the experts are FP4: it
 * takes each weight that it joins, splits or transposes for an expert's. */
bool model_is_lost_beside_fp4(const model_loader *loader, const model_member *member);

/* To the model as a whole. `is_quantized` tells of each of its tensors. */
model_objection model_objection_to_model(const model_loader *loader, const model_storage *storage,
                                         const bool *is_quantized);

/* The values of --loader under which an objection does not hold: "--loader vllm", or more. */
const char *model_objection_way_out(model_objection objection);
