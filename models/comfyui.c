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

static fp8d_status obey(json_t *about, file_tensor *tensor, fp8_arena *arena, bool *has_tile,
                        fp8d_error *error) {
  const char *key;
  json_t *value;
  json_object_foreach(about, key, value) {
    if (!json_is_false(value) &&
        !model_has_word("format full_precision_matrix_mult", key, strlen(key)))
      return fp8_fail(error, FP8D_UNSUPPORTED, "ComfyUI's \"%s\" may change what it means", key);
  }
  const char *format = json_string_value(about) ?: model_document_text(about, "format", "");
  if (strncmp(format, "float8_", strlen("float8_")) == 0) return FP8D_OK;
  if (strcmp(format, "mxfp8") != 0)
    return fp8_fail(error, FP8D_UNSUPPORTED, "ComfyUI's format \"%s\" is not supported", format);
  *has_tile = true;
  return file_tensor_unswizzle(tensor, arena, error);
}

fp8d_status model_comfyui_apply(const json_t *layers, file_tensor *tensor, fp8_arena *arena,
                                bool *has_tile, fp8d_error *error) {
  const file_reader *file = tensor->data->file;
  const char *name = tensor->data->name;
  *has_tile = false;
  if (!model_ends_with(name, ".weight") || file_meta(file, FILE_SCALING_KEY)) return FP8D_OK;
  const char *module = model_format(arena, "%.*s", (int)(strlen(name) - strlen(".weight")), name);
  if (!module) return fp8_fail_memory(error);
  json_t *about = described_in(layers, module);
  const file_entry *marker = about ? NULL : file_find_suffixed(file, module, ".comfy_quant");
  if (marker) FP8_TRY(read_marker(marker, &about, error));
  const fp8d_status status = about ? obey(about, tensor, arena, has_tile, error) : FP8D_OK;
  json_decref(about);
  return status;
}
