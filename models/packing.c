#include "models/packing.h"

#include "files/view.h"
#include "models/comfyui.h"
#include "models/pattern.h"

/* The values are named as the codes are, without the `ending`. The other names add to that. */
typedef struct packing {
  const char *ending, *scale, *global;
  bool global_divides;
} packing;

static const packing compressed_tensors = {"_packed", "_scale", "_global_scale", true};
static const packing modelopt = {"", "_scale", "_scale_2"}; /* also ComfyUI's */
static const packing gpt_oss = {"_blocks", "_scales"};
static const packing own = {"", FILE_SCALE_SUFFIX, FILE_GLOBAL_SCALE_SUFFIX};

/* Bytes could hold anything, so the config or the file must say that they are FP4. In
 * compressed-tensors, packed integers are I32. */
static fp8d_status find_packing(model_checkpoint *model, const json_t *comfyui_layers,
                                const model_member *member, const packing **found,
                                fp8d_error *fault) {
  const file_entry *data = member->source.data;
  const model_method method = model->layout.method;
  *found = fp8_is_fp4(data->dtype) && model_find(model, member->name, own.scale) ? &own : NULL;
  if (data->dtype != FP8D_U8 || data->rank < 2) return FP8D_OK;
  if (method == MODEL_METHOD_COMPRESSED_TENSORS && model_ends_with(member->name, ".weight_packed"))
    *found = &compressed_tensors;
  if (method == MODEL_METHOD_MXFP4 && data->rank == 4 && model_ends_with(member->name, "_blocks"))
    *found = &gpt_oss;
  if (!model_ends_with(member->name, ".weight")) return FP8D_OK;
  const model_layout_group *group = model_layout_group_of(&model->layout, member->module);
  bool is_fp4 = method == MODEL_METHOD_MODELOPT && group && group->bits == 4;
  if (!is_fp4) FP8_TRY(model_comfyui_is_nvfp4(comfyui_layers, data, &model->arena, &is_fp4, fault));
  if (is_fp4) *found = &modelopt;
  return FP8D_OK;
}

static const file_entry *take_scale(model_checkpoint *model, const char *name, const char *suffix) {
  model_member *scale = suffix ? model_find(model, name, suffix) : NULL;
  if (!scale) return NULL;
  scale->role = MODEL_ROLE_SCALE;
  return scale->source.data;
}

static fp8d_status find_tile(model_checkpoint *model, const json_t *comfyui_layers,
                             file_tensor *codes, fp8d_error *fault) {
  bool has_tile = false;
  if (codes->scale)
    FP8_TRY(model_comfyui_apply(comfyui_layers, codes, &model->arena, &has_tile, fault));
  FP8_TRY(file_tensor_check(codes, fault));
  const bool is_nv = fp8_scheme_is_nv(&codes->scheme);
  if (codes->global && !is_nv)
    return fp8_fail(fault, FP8D_BAD_FILE,
                    "it has a tensor scale, but its other scales are not e4m3fn");
  if (has_tile || file_tensor_infer_tile(codes, FILE_INFER_USUAL)) return FP8D_OK;
  return file_tensor_set_tile(codes, is_nv ? (fp8d_tile)FP8D_TILE_NV : (fp8d_tile)FP8D_TILE_MX,
                              fault);
}

fp8d_status model_packing_unpack(model_checkpoint *model, const json_t *comfyui_layers,
                                 model_member *member, fp8d_error *fault, fp8d_error *error) {
  const packing *way;
  if (find_packing(model, comfyui_layers, member, &way, fault) != FP8D_OK || !way) return FP8D_OK;
  const file_entry *data = member->source.data;
  const char *name =
      model_text(model, "%.*s", (int)(strlen(member->name) - strlen(way->ending)), member->name);
  if (!name) return fp8_fail_memory(error);
  if (*way->ending && model_find(model, name, "")) return FP8D_OK;
  if (way != &own) {
    member->packed = data;
    data = file_entry_unpacked(data, name, way == &gpt_oss ? 2 : 1, &model->arena);
  }
  if (!data ||
      json_object_set_new_nocheck(model->places, name, json_integer(member - model->tensors)))
    return fp8_fail_memory(error);
  member->name = name;
  member->role = MODEL_ROLE_CODES;
  member->is_transposed = way == &gpt_oss;
  member->source = file_tensor_of(data, take_scale(model, name, way->scale));
  member->source.global = take_scale(model, name, way->global);
  member->source.global_divides = way->global_divides;
  find_tile(model, comfyui_layers, &member->source, fault);
  return FP8D_OK;
}
