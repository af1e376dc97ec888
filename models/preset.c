#include "models/preset.h"

#include <stdio.h>
#include <string.h>

static const model_preset presets[MODEL_PRESETS] = {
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
    {"nvfp4",
     {FP8D_TILE_NV, FP8D_E2M1, FP8D_E4M3FN},
     "_scale",
     16,
     "nvfp4-pack-quantized",
     "tensor_group"},
    {"mxfp4", {FP8D_TILE_MX, FP8D_E2M1, FP8D_E8M0}, "_scale", 32, "mxfp4-pack-quantized", "group"},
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
  const fp8_scheme *scheme = &preset->scheme;
  const char *scale_dtype = fp8_scheme_is_mx(scheme)   ? "torch.uint8"
                            : fp8_scheme_is_nv(scheme) ? "torch.float8_e4m3fn"
                                                       : NULL;
  if (!strategy) return json_null();
  return json_pack("{si ss ss sb sb so* ss*}", "num_bits", fp8d_dtype_bits(scheme->format), "type",
                   "float", "strategy", strategy, "symmetric", true, "dynamic", dynamic,
                   "group_size", scale_dtype ? json_integer(scheme->tile.cols) : NULL,
                   "scale_dtype", scale_dtype);
}

static bool has_one_format(const model_preset_settings *settings) {
  for (size_t i = 1; i < settings->group_count; i++)
    if (strcmp(settings->groups[i].preset->format, settings->groups->preset->format) != 0)
      return false;
  return true;
}

static json_t *groups_of(const model_preset_settings *settings) {
  json_t *groups = json_object();
  for (size_t i = 0; i < settings->group_count; i++) {
    const model_preset *preset = settings->groups[i].preset;
    char name[32];
    snprintf(name, sizeof name, "group_%zu", i);
    json_object_set_new(groups, name,
                        json_pack("{so so so ss*}", "targets", settings->groups[i].targets,
                                  "weights", arguments(preset, preset->weight_strategy, false),
                                  "input_activations",
                                  arguments(preset, preset->input_strategy, true), "format",
                                  has_one_format(settings) ? NULL : preset->format));
  }
  if (json_object_size(groups) == settings->group_count) return groups;
  json_decref(groups);
  return NULL;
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
  return json_pack("{ss ss ss so so so* so}", "quant_method", "compressed-tensors", "format",
                   has_one_format(settings) ? settings->groups->preset->format : "mixed-precision",
                   "quantization_status", "compressed", "config_groups", groups_of(settings),
                   "ignore", settings->skip_list, "dequantize",
                   settings->widens_on_load ? json_true() : NULL, "producer", producer);
}
