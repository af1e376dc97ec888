/* What a config says about how its model is quantized. */
#pragma once

#include "models/skip_list.h"

typedef enum model_method {
  MODEL_METHOD_NONE,
  MODEL_METHOD_FP8,
  MODEL_METHOD_COMPRESSED_TENSORS,
  MODEL_METHOD_MODELOPT,
  MODEL_METHOD_MXFP4, /* of gpt-oss: only the stacks of experts are quantized */
  MODEL_METHOD_OTHER
} model_method;

/* How the modules that it targets are quantized. */
typedef struct model_layout_group {
  model_skip_list targets;
  bool targets_linear; /* it also takes every module that no group names */
  bool targets_embedding;
  int32_t bits;       /* 8 or 4 if its weights are floats that are scaled by `tile`, and else 0 */
  bool static_inputs; /* each module needs an input scale */
  fp8d_tile tile;
} model_layout_group;

typedef struct model_layout {
  model_method method;
  const char *method_name; /* "none" without a quantization_config */
  bool widens_on_load;     /* transformers is told to dequantize as it loads */
  bool is_uncompressed;    /* compressed-tensors is told to expect float weights */
  bool has_kv_scales;      /* its KV cache has calibrated scales */
  bool has_fp8_embeddings; /* of the method `fp8` */
  fp8d_error unreadable;   /* why the weights cannot be trusted to be codes times scales, if so */
  bool pow2;               /* scale_fmt promises powers of two */
  model_layout_group *groups;
  size_t group_count;
  model_skip_list skips[2]; /* `fp8` has one for transformers and one for vLLM */
  const json_t *algorithms; /* ModelOpt's mixed precision: from a module to its settings */
} model_layout;

/* `side_config` is ModelOpt's hf_quant_config.json. Both may be NULL, and must outlive the layout.
 * Free the layout in any case. */
fp8d_status model_layout_read(model_layout *layout, const json_t *config, const json_t *side_config,
                              fp8d_error *error);
void model_layout_free(model_layout *layout);

/* An entry of a skip list that matches `module`, or NULL. Marks every such entry as used. */
const char *model_layout_skips(model_layout *layout, const char *module);

/* The group that targets `module`, whether or not the skip list has it; or NULL. */
const model_layout_group *model_layout_group_of(model_layout *layout, const char *module);

/* The group of compressed-tensors by which transformers reads experts, or NULL. */
const model_layout_group *model_layout_experts_group(const model_layout *layout);

/* Takes every quantization_config out of `config`. */
void model_layout_erase(json_t *config);

/* Gives `config` a copy of each that `from` has, at the same place. Returns false if memory ran
 * out. */
bool model_layout_copy(json_t *config, const json_t *from);

/* The object that holds the settings, or NULL. */
json_t *model_layout_section(const json_t *config, const json_t *side_config);
