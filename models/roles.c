#include "models/roles.h"

#include "models/comfyui.h"
#include "models/packing.h"
#include "models/rules.h"

#define COUNT(table) (sizeof(table) / sizeof *(table))

/* Where the scale of M.weight may be: after the tensor's name, or after the module's. */
static const struct {
  const char *suffix;
  bool of_module;
} scale_names[] = {{"_scale_inv"},
                   {"_scale"},
                   {".scale_weight", true},
                   {".qscale_weight", true},
                   {".scale", true}};

/* Beside a weight, these change what its codes mean, unless they are among its scales. */
static const char *const companions[] = {".pre_quant_scale", ".weight_g_idx", ".weight_scale_2",
                                         ".weight_global_scale"};

static const char *const orphans[] = {".weight_scale", "_scale_inv", ".scale_weight",
                                      ".qscale_weight"};
static const char *const packed[] = {".qweight",     ".weight_packed", ".W_q",
                                     "_proj_blocks", "._weight_qdata", ".weight._data"};
static const char *const auxiliaries[] = {
    ".input_scale",    ".scale_input",       ".output_scale",     "activation_scale",
    ".input_scale_ub", ".k_scale",           ".input_zero_point", ".weight_zero_point",
    ".v_scale",        ".kv_scale",          ".q_scale",          ".k_zero_point",
    ".v_zero_point",   ".comfy_quant",       "scaled_fp8",        ".qscale_act",
    ".prob_scale",     ".input_global_scale"};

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

/* The pieces T.shard_0.weight, T.shard_1.weight… of a large table share T.weight_scale. */
static model_member *find_table_scale(const model_checkpoint *model, const model_member *codes) {
  const char *piece = model_last_part(codes->module);
  if (piece == codes->module || strncmp(piece, "shard_", strlen("shard_")) != 0) return NULL;
  char table[FP8D_MAX_NAME];
  snprintf(table, sizeof table, "%.*s", (int)(piece - codes->module), codes->module);
  model_member *scale = model_find(model, table, "weight_scale");
  if (!scale) scale = model_find(model, table, "weight_scale_inv");
  return scale && scale->source.data->elements == 1 ? scale : NULL;
}

static model_member *find_scale(const model_checkpoint *model, const model_member *codes) {
  for (size_t i = 0; i < COUNT(scale_names); i++) {
    if (scale_names[i].of_module && !model_ends_with(codes->name, ".weight")) break;
    model_member *scale = model_find(model, scale_names[i].of_module ? codes->module : codes->name,
                                     scale_names[i].suffix);
    if (scale) return scale;
  }
  return find_table_scale(model, codes);
}

/* Without a config that fits, the file's own word counts, and else only a shape that can mean one
 * thing. */
static fp8d_status find_tile(model_checkpoint *model, const json_t *comfyui_layers,
                             model_member *codes, fp8d_error *fault) {
  file_tensor *source = &codes->source;
  const model_layout_group *group = model_layout_group_of(&model->layout, codes->module);
  const size_t length = strlen(codes->module);
  if (strncmp(source->scale->name, codes->module, length) != 0) return FP8D_OK; /* a table's */
  if (group && group->bits == 8) {
    source->bands = group->tile.rows > 1 ? model_member_bands(model, codes) : 0;
    if (source->bands && file_tensor_set_tile(source, group->tile, NULL) == FP8D_OK) return FP8D_OK;
    source->bands = 0;
    const fp8d_status status = file_tensor_set_tile(source, group->tile, fault);
    if (status == FP8D_OK || !model_layout_skips(&model->layout, codes->module)) return status;
    return file_tensor_infer_tile(source, FILE_INFER_CERTAIN) ? FP8D_OK : status;
  }
  bool has_tile;
  FP8_TRY(model_comfyui_apply(comfyui_layers, source, &model->arena, &has_tile, fault));
  if (has_tile) return FP8D_OK;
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

static fp8d_status check_companions(const model_checkpoint *model, const model_member *codes,
                                    fp8d_error *fault) {
  for (size_t i = 0; i < COUNT(companions); i++) {
    const model_member *companion = model_find(model, codes->module, companions[i]);
    if (companion && companion->source.data != codes->source.global)
      return fp8_fail(fault, FP8D_UNSUPPORTED, "its %s is not supported", companions[i] + 1);
  }
  return FP8D_OK;
}

static fp8d_status note_fault(model_checkpoint *model, model_member *codes, const fp8d_error *fault,
                              fp8d_error *error) {
  if (fault->status == FP8D_NO_MEMORY) return fp8_fail_memory(error);
  codes->fault = model_text(model, "%s", fault->message);
  return codes->fault ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status unpack(model_checkpoint *model, const json_t *comfyui_layers,
                          model_member *member, fp8d_error *error) {
  fp8d_error fault = {0};
  FP8_TRY(model_packing_unpack(model, comfyui_layers, member, &fault, error));
  if (member->role == MODEL_ROLE_CODES && fault.status == FP8D_OK)
    check_companions(model, member, &fault);
  return fault.status == FP8D_OK ? FP8D_OK : note_fault(model, member, &fault, error);
}

static fp8d_status pair(model_checkpoint *model, const json_t *comfyui_layers, model_member *codes,
                        fp8d_error *error) {
  model_member *scale = find_scale(model, codes);
  codes->role = MODEL_ROLE_CODES;
  if (scale) {
    scale->role = MODEL_ROLE_SCALE;
    codes->source = file_tensor_of(codes->source.data, scale->source.data);
  }
  fp8d_error fault;
  if (file_tensor_check(&codes->source, &fault) == FP8D_OK &&
      check_companions(model, codes, &fault) == FP8D_OK &&
      find_tile(model, comfyui_layers, codes, &fault) == FP8D_OK)
    return FP8D_OK;
  return note_fault(model, codes, &fault, error);
}

static bool is_by_head(const file_entry *scale) {
  return scale->rank == 3 && scale->elements == scale->shape[0];
}

/* A float model may have a parameter of such a name, so it must belong to some quantization. */
static bool is_auxiliary(const model_member *member, bool quantized) {
  return quantized && ends_with_any(member->name, auxiliaries, COUNT(auxiliaries)) &&
         (member->source.data->elements <= 1 || is_by_head(member->source.data) ||
          !fp8_is_float(member->source.data->dtype) || model_experts_length(member->name));
}

static fp8d_status assign(model_checkpoint *model, const json_t *comfyui_layers,
                          fp8d_error *error) {
  model_member *const end = model->tensors + model->count;
  bool quantized = model->layout.method != MODEL_METHOD_NONE;
  for (model_member *member = model->tensors; member < end; member++)
    quantized |= model->is_file && (fp8_is_fp8(member->source.data->dtype) || is_packed(member));
  for (model_member *member = model->tensors; member < end; member++) {
    if (is_packed(member))
      member->role = MODEL_ROLE_PACKED;
    else if (is_auxiliary(member, quantized))
      member->role = MODEL_ROLE_AUXILIARY;
    else if (ends_with_any(member->name, orphans, COUNT(orphans)))
      member->role = MODEL_ROLE_ORPHAN;
  }
  for (model_member *member = model->tensors; member < end; member++)
    FP8_TRY(unpack(model, comfyui_layers, member, error));
  for (model_member *member = model->tensors; member < end; member++) {
    if (member->role == MODEL_ROLE_PLAIN && fp8_is_fp8(member->source.data->dtype))
      FP8_TRY(pair(model, comfyui_layers, member, error));
    if (member->role != MODEL_ROLE_PACKED) continue;
    model_member *scale = model_find(model, member->module, ".weight_scale");
    if (scale) scale->role = MODEL_ROLE_SCALE;
  }
  return FP8D_OK;
}

fp8d_status model_roles_assign(model_checkpoint *model, fp8d_error *error) {
  json_t *layers = NULL;
  if (model->shard_count == 1) FP8_TRY(model_comfyui_layers(model->shards->file, &layers, error));
  const fp8d_status status = assign(model, layers, error);
  json_decref(layers);
  return status;
}

fp8d_status model_member_require_readable(const model_member *member, fp8d_error *error) {
  if (member->role == MODEL_ROLE_PACKED)
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "%s is already quantized, as packed %s that is not known to be FP4; use the "
                    "original model, or "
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
  const fp8d_error *unreadable = &model->layout.unreadable;
  if (unreadable->status != FP8D_OK) {
    if (error) *error = *unreadable;
    fp8_error_prefix(error, "%s", model->path);
    return unreadable->status;
  }
  for (size_t i = 0; i < model->count; i++)
    FP8_TRY(model_member_require_readable(&model->tensors[i], error));
  return FP8D_OK;
}
