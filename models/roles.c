#include "models/roles.h"

#include "models/rules.h"

#define COUNT(table) (sizeof(table) / sizeof *(table))

/* Where the scale of M.weight may be: after the tensor's name, or after the module's. */
static const struct {
  const char *suffix;
  bool of_module;
} scale_names[] = {{"_scale_inv"}, {"_scale"}, {".scale_weight", true}, {".scale", true}};

static const char *const orphans[] = {".weight_scale", "_scale_inv", ".scale_weight"};
static const char *const packed[] = {".qweight",     ".weight_packed", ".W_q",
                                     "_proj_blocks", "._weight_qdata", ".weight._data"};
static const char *const auxiliaries[] = {
    ".input_scale",    ".scale_input", ".output_scale",     "activation_scale",
    ".input_scale_ub", ".k_scale",     ".input_zero_point", ".weight_zero_point",
    ".v_scale",        ".kv_scale",    ".q_scale",          ".k_zero_point",
    ".v_zero_point",   ".comfy_quant", "scaled_fp8"};

static bool ends_with_any(const char *name, const char *const *endings, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (model_ends_with(name, endings[i])) return true;
  return false;
}

static bool is_packed(const model_member *member) {
  const file_entry *data = member->source.data;
  if (ends_with_any(member->name, packed, COUNT(packed))) return true;
  return data->rank >= 2 && model_ends_with(member->name, ".weight") && !fp8_is_fp8(data->dtype) &&
         (data->type->bits <= 8 || data->dtype == FP8D_I32 || data->dtype == FP8D_U32) &&
         data->dtype != FP8D_BOOL;
}

static model_member *find_scale(const model_checkpoint *model, const model_member *codes) {
  for (size_t i = 0; i < COUNT(scale_names); i++) {
    if (scale_names[i].of_module && !model_ends_with(codes->name, ".weight")) break;
    model_member *scale = model_find(model, scale_names[i].of_module ? codes->module : codes->name,
                                     scale_names[i].suffix);
    if (scale) return scale;
  }
  return NULL;
}

/* Without a config that fits, the file's own word counts, and else only a shape that can mean one
 * thing. */
static fp8d_status find_tile(model_checkpoint *model, model_member *codes, fp8d_error *fault) {
  file_tensor *source = &codes->source;
  const model_layout_group *group = model_layout_group_of(&model->layout, codes->module);
  if (group && group->is_fp8) {
    const fp8d_status status = file_tensor_set_tile(source, group->tile, fault);
    if (status == FP8D_OK || !model_layout_skips(&model->layout, codes->module)) return status;
    return file_tensor_infer_tile(source, FILE_INFER_CERTAIN) ? FP8D_OK : status;
  }
  const char *recorded = file_meta(source->data->file, FILE_SCALING_KEY);
  fp8d_tile tile;
  if (recorded && fp8d_scaling_from_name(recorded, &tile, NULL, NULL) == FP8D_OK &&
      file_tensor_set_tile(source, tile, NULL) == FP8D_OK)
    return FP8D_OK;
  if (file_tensor_infer_tile(source, FILE_INFER_CERTAIN)) return FP8D_OK;
  return fp8_fail(fault, FP8D_BAD_FILE,
                  "no quantization_config says how a scale of shape %s covers a weight of shape %s",
                  file_entry_shape(source->scale).text, file_entry_shape(source->data).text);
}

static fp8d_status pair(model_checkpoint *model, model_member *codes, fp8d_error *error) {
  model_member *scale = find_scale(model, codes);
  codes->role = MODEL_ROLE_CODES;
  if (scale) {
    scale->role = MODEL_ROLE_SCALE;
    codes->source = file_tensor_of(codes->source.data, scale->source.data);
  }
  fp8d_error fault;
  if (file_tensor_check(&codes->source, &fault) == FP8D_OK &&
      find_tile(model, codes, &fault) == FP8D_OK)
    return FP8D_OK;
  codes->fault = model_text(model, "%s", fault.message);
  return codes->fault ? FP8D_OK : fp8_fail_memory(error);
}

/* A float model may have a parameter of such a name, so it must belong to some quantization. */
static bool is_auxiliary(const model_member *member, bool quantized) {
  return quantized && ends_with_any(member->name, auxiliaries, COUNT(auxiliaries)) &&
         (member->source.data->elements <= 1 || !fp8_is_float(member->source.data->dtype) ||
          model_experts_length(member->name));
}

fp8d_status model_roles_assign(model_checkpoint *model, fp8d_error *error) {
  model_member *const end = model->tensors + model->count;
  bool quantized = model->layout.method != MODEL_METHOD_NONE;
  for (model_member *member = model->tensors; member < end; member++)
    quantized |= model->is_file && fp8_is_fp8(member->source.data->dtype);
  for (model_member *member = model->tensors; member < end; member++) {
    if (is_packed(member))
      member->role = MODEL_ROLE_PACKED;
    else if (is_auxiliary(member, quantized))
      member->role = MODEL_ROLE_AUXILIARY;
    else if (ends_with_any(member->name, orphans, COUNT(orphans)))
      member->role = MODEL_ROLE_ORPHAN;
  }
  for (model_member *member = model->tensors; member < end; member++) {
    if (member->role == MODEL_ROLE_PLAIN && fp8_is_fp8(member->source.data->dtype))
      FP8_TRY(pair(model, member, error));
    if (member->role != MODEL_ROLE_PACKED) continue;
    model_member *scale = model_find(model, member->module, ".weight_scale");
    if (scale) scale->role = MODEL_ROLE_SCALE;
  }
  return FP8D_OK;
}

fp8d_status model_member_require_readable(const model_member *member, fp8d_error *error) {
  if (member->role == MODEL_ROLE_PACKED)
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "%s is already quantized, as packed %s and not FP8; use the original model, or "
                    "dequantize it first with the tool that made it",
                    member->name, member->source.data->type->name);
  if (member->fault) return fp8_fail(error, FP8D_BAD_FILE, "%s: %s", member->name, member->fault);
  return FP8D_OK;
}

fp8d_status model_roles_require_readable(const model_checkpoint *model, fp8d_error *error) {
  FP8_TRY(model_require_whole(model, error));
  for (size_t i = 0; i < model->count; i++)
    if (model->tensors[i].role == MODEL_ROLE_PACKED) /* it explains any fault of its scales */
      return model_member_require_readable(&model->tensors[i], error);
  for (size_t i = 0; i < model->count; i++)
    FP8_TRY(model_member_require_readable(&model->tensors[i], error));
  return FP8D_OK;
}

bool model_file_is_comfyui(const file_reader *file) {
  if (file_meta(file, FILE_SCALING_KEY)) return false;
  for (const file_entry *entry = file->entries; entry < file->entries + file->count; entry++)
    if (model_ends_with(entry->name, ".scale_weight") ||
        model_ends_with(entry->name, ".comfy_quant") ||
        (model_ends_with(entry->name, ".weight_scale") && entry->elements == 1))
      return true;
  return false;
}
