#include "models/scheme.h"

#include <string.h>

static const model_scheme schemes[] = {
    {"dynamic", FP8D_TILE_ROW, FP8D_F32, "_scale", 1, "float-quantized", "channel", "token"},
    {"tensor", FP8D_TILE_TENSOR, FP8D_F32, "_scale", 1, "float-quantized", "tensor", "token"},
    {"mx", FP8D_TILE_MX, FP8D_E8M0, "_scale", 32, "mxfp8-quantized", "group", "group"},
    {"block", FP8D_TILE_BLOCK, FP8D_F32, "_scale_inv", 128},
};

const model_scheme *model_scheme_named(const char *name) {
  for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++)
    if (strcmp(schemes[i].name, name) == 0) return &schemes[i];
  return NULL;
}

/* Only the keys that matter: older versions of compressed-tensors refuse those they do not know. */
static json_t *arguments(const model_scheme *scheme, const char *strategy, bool dynamic) {
  const bool mx = scheme->scale_dtype == FP8D_E8M0;
  return json_pack("{si ss ss sb sb so* ss*}", "num_bits", 8, "type", "float", "strategy", strategy,
                   "symmetric", true, "dynamic", dynamic, "group_size",
                   mx ? json_integer(scheme->tile.cols) : NULL, "scale_dtype",
                   mx ? "torch.uint8" : NULL);
}

json_t *model_scheme_config(const model_scheme *scheme, bool pow2, json_t *skip_names,
                            json_t *skip_prefixes) {
  if (!scheme->format)
    return json_pack("{ss ss ss s[II] ss* sO sO}", "quant_method", "fp8", "fmt", "e4m3",
                     "activation_scheme", "dynamic", "weight_block_size",
                     (json_int_t)scheme->tile.rows, (json_int_t)scheme->tile.cols, "scale_fmt",
                     pow2 ? "ue8m0" : NULL, "ignored_layers", skip_names, "modules_to_not_convert",
                     skip_prefixes);
  json_t *group = json_pack("{s[s] so so}", "targets", "Linear", "weights",
                            arguments(scheme, scheme->weight_strategy, false), "input_activations",
                            arguments(scheme, scheme->input_strategy, true));
  return json_pack("{ss ss ss s{so} sO}", "quant_method", "compressed-tensors", "format",
                   scheme->format, "quantization_status", "compressed", "config_groups", "group_0",
                   group, "ignore", skip_names);
}
