/* What a config.json says about how its model is quantized. */
#pragma once

#include "client/checkpoint/skip_list.h"

typedef enum fp8_method {
  FP8_METHOD_NONE,
  FP8_METHOD_FP8,
  FP8_METHOD_COMPRESSED_TENSORS,
  FP8_METHOD_OTHER
} fp8_method;

/* How the modules that it targets are quantized. */
typedef struct fp8_layout_group {
  fp8_skip_list targets;
  bool targets_linear; /* it also takes every module that no group names */
  bool is_fp8;         /* it has FP8 weights, scaled by `tile` */
  bool static_inputs;  /* each module needs an input scale */
  fp8d_tile tile;
} fp8_layout_group;

typedef struct fp8_layout {
  fp8_method method;
  const char *method_name; /* "none" without a quantization_config */
  bool pow2;               /* scale_fmt promises powers of two */
  fp8_layout_group *groups;
  size_t group_count;
  fp8_skip_list skips[2]; /* `fp8` has one for transformers and one for vLLM */
} fp8_layout;

/* `config` may be NULL, and must outlive the layout. Free the layout in any case. */
fp8d_status fp8_layout_read(fp8_layout *layout, const json_t *config, fp8d_error *error);
void fp8_layout_free(fp8_layout *layout);

/* An entry of a skip list that matches `module`, or NULL. Marks every such entry as used. */
const char *fp8_layout_skips(fp8_layout *layout, const char *module);

/* The group that targets `module`, whether or not the skip list has it; or NULL. */
const fp8_layout_group *fp8_layout_group_of(fp8_layout *layout, const char *module);

/* Takes every quantization_config out of `config`. */
void fp8_layout_erase(json_t *config);
