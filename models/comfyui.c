#include "models/comfyui.h"

#include "files/view.h"
#include "models/document.h"
#include "models/pattern.h"

enum { LONGEST_MARKER = 4096 };

bool model_file_is_comfyui(const file_reader *file) {
  if (file_meta(file, FILE_SCALING_KEY)) return false;
  for (const file_entry *entry = file->entries; entry < file->entries + file->count; entry++)
    if (model_ends_with(entry->name, ".scale_weight") ||
        model_ends_with(entry->name, ".comfy_quant") ||
        (model_ends_with(entry->name, ".weight_scale") &&
         (entry->elements == 1 || file_meta(file, MODEL_COMFYUI_KEY))))
      return true;
  return false;
}

fp8d_status model_comfyui_layers(const file_reader *file, json_t **layers, fp8d_error *error) {
  const char *text = file_meta(file, MODEL_COMFYUI_KEY);
  *layers = NULL;
  if (!text || file_meta(file, FILE_SCALING_KEY)) return FP8D_OK;
  json_t *root;
  const fp8d_status status = model_document_parse(text, strlen(text), &root, error);
  if (status != FP8D_OK) {
    fp8_error_prefix(error, "%s: " MODEL_COMFYUI_KEY, file->path);
    return status;
  }
  *layers = json_incref(json_object_get(root, "layers"));
  json_decref(root);
  return FP8D_OK;
}

/* The metadata may name a layer without the prefix that its tensors have. */
static json_t *described_in(const json_t *layers, const char *module) {
  for (const char *name = module; layers && name;) {
    json_t *about = json_object_get(layers, name);
    if (about) return json_incref(about);
    if ((name = strchr(name, '.'))) name++;
  }
  return NULL;
}

static fp8d_status read_marker(const file_entry *marker, json_t **about, fp8d_error *error) {
  char text[LONGEST_MARKER];
  if (marker->bytes > LONGEST_MARKER)
    return fp8_fail(error, FP8D_BAD_FILE, "its comfy_quant is too long to be a format's name");
  FP8_TRY(file_entry_read(marker, 0, text, marker->bytes, error));
  const fp8d_status status = model_document_parse(text, (size_t)marker->bytes, about, error);
  if (status != FP8D_OK) fp8_error_prefix(error, "its comfy_quant");
  return status;
}

/* A new reference to what the file says about the tensor's layer, or NULL. */
static fp8d_status describe(const json_t *layers, const file_entry *data, fp8_arena *arena,
                            json_t **about, fp8d_error *error) {
  const char *name = data->name;
  *about = NULL;
  if (!model_ends_with(name, ".weight") || file_meta(data->file, FILE_SCALING_KEY)) return FP8D_OK;
  const char *module = model_format(arena, "%.*s", (int)(strlen(name) - strlen(".weight")), name);
  if (!module) return fp8_fail_memory(error);
  if ((*about = described_in(layers, module))) return FP8D_OK;
  const file_entry *marker = file_find_suffixed(data->file, module, ".comfy_quant");
  return marker ? read_marker(marker, about, error) : FP8D_OK;
}

static const char *format_of(const json_t *about) {
  return json_string_value(about) ?: model_document_text(about, "format", "");
}

fp8d_status model_comfyui_is_nvfp4(const json_t *layers, const file_entry *data, fp8_arena *arena,
                                   bool *is_nvfp4, fp8d_error *error) {
  json_t *about;
  FP8_TRY(describe(layers, data, arena, &about, error));
  *is_nvfp4 = strcmp(format_of(about), "nvfp4") == 0;
  json_decref(about);
  return FP8D_OK;
}

/* The even element is in the high half of its byte, and the scales may be stored as U8. */
static fp8d_status take_as_nvfp4(file_tensor *tensor, fp8_arena *arena, fp8d_error *error) {
  file_entry *codes = fp8_arena_copy(arena, tensor->data, 1, sizeof *codes);
  file_entry *scale = fp8_arena_copy(arena, tensor->scale, 1, sizeof *scale);
  if (!codes || !scale) return fp8_fail_memory(error);
  codes->swaps_halves = true;
  if (scale->dtype == FP8D_U8) scale->type = fp8_dtype_info_of(scale->dtype = FP8D_E4M3FN);
  tensor->data = codes;
  tensor->scale = scale;
  tensor->scheme = file_tensor_of(codes, scale).scheme;
  return FP8D_OK;
}

static fp8d_status obey(json_t *about, file_tensor *tensor, fp8_arena *arena, bool *has_tile,
                        fp8d_error *error) {
  const char *key;
  json_t *value;
  json_object_foreach(about, key, value) {
    if (!json_is_false(value) &&
        !model_has_word("format full_precision_matrix_mult", key, strlen(key)))
      return fp8_fail(error, FP8D_UNSUPPORTED, "ComfyUI's \"%s\" may change what it means", key);
  }
  const char *format = format_of(about);
  if (strncmp(format, "float8_", strlen("float8_")) == 0) return FP8D_OK;
  if (strcmp(format, "nvfp4") == 0 && fp8_is_fp4(tensor->data->dtype))
    FP8_TRY(take_as_nvfp4(tensor, arena, error));
  else if (strcmp(format, "mxfp8") != 0)
    return fp8_fail(error, FP8D_UNSUPPORTED, "ComfyUI's format \"%s\" is not supported", format);
  *has_tile = true;
  return file_tensor_unswizzle(tensor, arena, error);
}

fp8d_status model_comfyui_apply(const json_t *layers, file_tensor *tensor, fp8_arena *arena,
                                bool *has_tile, fp8d_error *error) {
  json_t *about;
  *has_tile = false;
  FP8_TRY(describe(layers, tensor->data, arena, &about, error));
  const fp8d_status status = about ? obey(about, tensor, arena, has_tile, error) : FP8D_OK;
  json_decref(about);
  return status;
}
