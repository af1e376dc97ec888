#include "models/layout_keys.h"

#include <string.h>

#include "models/document.h"
#include "models/pattern.h"

/* Each is either obeyed, or says nothing about the weights. */
static const char section_keys[] =
    "quant_method producer version dequantize run_compressed use_optimized_inference "
    "ignore ignored_layers exclude exclude_modules modules_to_not_convert modules_to_convert "
    "kv_cache_scheme kv_cache_quant_algo kv_cache_quant_config total_num_heads total_num_kv_heads "
    /* compressed-tensors */
    "config_groups format quantization_status global_compression_ratio "
    /* fp8 and fbgemm_fp8 */
    "fmt activation_scheme weight_block_size scale_fmt expert_dtype store_dtype "
    "weight_per_tensor act_per_tensor is_checkpoint_fp8_serialized activation_scale_ub "
    /* ModelOpt */
    "quant_algo group_size quantized_layers quant_library "
    /* Mistral */
    "qformat_weight qscheme_act qscheme_weight block_size_in block_size_out use_ue8m0_for_qscales "
    /* Quark, whose scales are taken only where their shape can mean one thing */
    "export global_quant_config layer_quant_config layer_type_quant_config quant_mode";
static const char group_keys[] = "targets weights input_activations output_activations format";
static const char weight_keys[] = "num_bits type symmetric strategy group_size block_structure "
                                  "dynamic observer observer_kwargs scale_dtype zp_dtype";

static bool is_empty(const json_t *value) {
  if (json_is_object(value) || json_is_array(value))
    return json_object_size(value) + json_array_size(value) == 0;
  return json_is_null(value) || json_is_false(value);
}

/* A transform at a weight's input or output is folded into the weight. Others run with the model.
 */
static bool has_only_folded_transforms(const json_t *transforms) {
  const char *name;
  json_t *group, *groups = json_object_get(transforms, "config_groups");
  json_object_foreach(groups, name, group) {
    const json_t *places = json_object_get(group, "apply");
    for (size_t i = 0; i < json_array_size(places); i++)
      if (strncmp(model_document_text(json_array_get(places, i), "location", ""), "weight_", 7) !=
          0)
        return false;
  }
  return groups != NULL;
}

static bool is_harmless(const char *key, const json_t *value) {
  if (strcmp(key, "transform_config") == 0) return has_only_folded_transforms(value);
  if (strcmp(key, "sparsity_config") == 0)
    return strcmp(model_document_text(value, "format", ""), "dense") == 0;
  const char *text = json_string_value(value);
  return strcmp(key, "actorder") == 0 && text &&
         model_has_word("weight static", text, strlen(text));
}

static fp8d_status check_object(const json_t *object, const char *known, fp8d_error *error) {
  const char *key;
  json_t *value;
  json_object_foreach((json_t *)object, key, value) {
    if (is_empty(value) || model_has_word(known, key, strlen(key)) || is_harmless(key, value))
      continue;
    if (strcmp(key, "transform_config") == 0)
      return fp8_fail(error, FP8D_UNSUPPORTED,
                      "its transform_config rotates activations at run time, and the weights are "
                      "wrong without that; use the original model");
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "its quantization config sets \"%s\", which may change what the weights mean; "
                    "if it does not, take it out of a copy of the config",
                    key);
  }
  return FP8D_OK;
}

fp8d_status model_layout_check_keys(const json_t *section, fp8d_error *error) {
  FP8_TRY(check_object(section, section_keys, error));
  const char *name;
  json_t *group;
  json_object_foreach(json_object_get(section, "config_groups"), name, group) {
    FP8_TRY(check_object(group, group_keys, error));
    FP8_TRY(check_object(json_object_get(group, "weights"), weight_keys, error));
  }
  return FP8D_OK;
}
