#include "models/preset.h"

#include <string.h>

static const model_preset presets[] = {
    {"dynamic",
     {FP8D_TILE_ROW, FP8D_E4M3FN, FP8D_F32},
     "_scale",
     1,
     "float-quantized",
     "channel",
     "token"},
    {"tensor",
     {FP8D_TILE_TENSOR, FP8D_E4M3FN, FP8D_F32},
     "_scale",
     1,
     "float-quantized",
     "tensor",
     "token"},
    {"mx",
     {FP8D_TILE_MX, FP8D_E4M3FN, FP8D_E8M0},
     "_scale",
     32,
     "mxfp8-quantized",
     "group",
     "group"},
    {"block", {FP8D_TILE_BLOCK, FP8D_E4M3FN, FP8D_F32}, "_scale_inv", 128},
};

const model_preset *model_preset_named(const char *name) {
  for (size_t i = 0; i < sizeof presets / sizeof *presets; i++)
    if (strcmp(presets[i].name, name) == 0) return &presets[i];
  return NULL;
}

const model_preset *model_preset_for_experts(const model_preset *preset) {
  return fp8_tile_is_tensor(preset->scheme.tile) ? model_preset_named("dynamic") : preset;
}

/* Only the keys that matter: older versions of compressed-tensors refuse those they do not know. */
static json_t *arguments(const model_preset *preset, const char *strategy, bool dynamic) {
  const bool mx = fp8_scheme_is_mx(&preset->scheme);
  return json_pack("{si ss ss sb sb so* ss*}", "num_bits", 8, "type", "float", "strategy", strategy,
                   "symmetric", true, "dynamic", dynamic, "group_size",
                   mx ? json_integer(preset->scheme.tile.cols) : NULL, "scale_dtype",
                   mx ? "torch.uint8" : NULL);
}

static json_t *group_of(const model_preset *preset, const char *target) {
  return json_pack("{s[s] so so}", "targets", target, "weights",
                   arguments(preset, preset->weight_strategy, false), "input_activations",
                   arguments(preset, preset->input_strategy, true));
}

json_t *model_preset_config(const model_preset *preset, const model_preset_settings *settings) {
  json_t *producer = json_pack("{ss ss ss ss*}", "name", "fp8d", "version", FP8D_VERSION, "scheme",
                               preset->name, "loader", settings->loader);
  if (!preset->format)
    return json_pack("{ss ss ss s[II] ss* so so so}", "quant_method", "fp8", "fmt", "e4m3",
                     "activation_scheme", "dynamic", "weight_block_size",
                     (json_int_t)preset->scheme.tile.rows, (json_int_t)preset->scheme.tile.cols,
                     "scale_fmt", settings->pow2 ? "ue8m0" : NULL, "ignored_layers",
                     settings->skip_list, "modules_to_not_convert", settings->anchored_skip_list,
                     "producer", producer);
  const model_preset *for_experts =
      settings->has_experts ? model_preset_for_experts(preset) : preset;
  json_t *groups = json_pack("{so}", "group_0", group_of(preset, "Linear"));
  if (for_experts != preset &&
      json_object_set_new(groups, "group_1", group_of(for_experts, "re:(.*\\.)?experts\\."))) {
    json_decref(groups);
    groups = NULL;
  }
  return json_pack("{ss ss ss so so so* so}", "quant_method", "compressed-tensors", "format",
                   preset->format, "quantization_status", "compressed", "config_groups", groups,
                   "ignore", settings->skip_list, "dequantize",
                   settings->widens_on_load ? json_true() : NULL, "producer", producer);
}
