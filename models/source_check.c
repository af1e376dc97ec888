#include "models/source_check.h"

#include "models/comfyui.h"
#include "models/hub.h"

static fp8d_status check_link(const model_checkpoint *model, const char *name, fp8d_error *error) {
  if (model_owns_file(model->path, name)) return FP8D_OK;
  return fp8_fail(
      error, FP8D_INVALID,
      "%s is a link that leads out of the model; put the file itself there, or a hard link",
      model_path_of(model->path, name).text);
}

fp8d_status model_check_links(const model_checkpoint *model, fp8d_error *error) {
  if (model->is_file) return FP8D_OK;
  if (model->config) FP8_TRY(check_link(model, model->config_name, error));
  if (model->index) FP8_TRY(check_link(model, model->index_name, error));
  for (size_t i = 0; i < model->shard_count; i++)
    FP8_TRY(check_link(model, model->shards[i].name, error));
  return FP8D_OK;
}

static bool is_adapter(const model_checkpoint *model) {
  for (size_t i = 0; i < model->count; i++)
    if (strncmp(model->tensors[i].name, "base_model.model.", strlen("base_model.model.")) == 0)
      return true;
  return !model->is_file &&
         model_disk_exists(model_path_of(model->path, "adapter_config.json").text);
}

static bool is_wrapped(const model_checkpoint *model) {
  for (size_t i = 0; i < model->count; i++)
    if (!model_name_below(model->tensors[i].name, "_orig_mod") &&
        !model_name_below(model->tensors[i].name, "module"))
      return false;
  return model->count > 0;
}

static bool is_diffusion_file(const model_checkpoint *model) {
  for (size_t i = 0; i < model->count; i++)
    if (strstr(model->tensors[i].name, "diffusion_model.") ||
        strstr(model->tensors[i].name, "double_blocks."))
      return true;
  return model_file_is_comfyui(model->shards->file);
}

fp8d_status model_check_convertible(const model_checkpoint *model, fp8d_error *error) {
  const char *path = model->path;
  if (is_adapter(model))
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "%s is or holds a PEFT adapter, which loaders read only unquantized; merge it "
                    "into its base "
                    "model with merge_and_unload(), and convert that",
                    path);
  if (model->is_file && is_diffusion_file(model))
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "%s is a ComfyUI file; `fp8 dequantize` reads those, but none is written",
                    path);
  if (model->is_file)
    return fp8_fail(error, FP8D_INVALID,
                    "%s is a file: name its model's directory, or use `fp8 quantize`", path);
  if (json_object_get(model->config, "_diffusers_version") ||
      (json_object_get(model->config, "_class_name") && !*model->model_type))
    return fp8_fail(
        error, FP8D_UNSUPPORTED,
        "%s is a diffusers model, and diffusers reads none of the layouts that convert writes",
        path);
  if (!model->config)
    return fp8_fail(error, FP8D_NOT_FOUND, "%s has no %s; for a bare file, use `fp8 quantize`",
                    path, model->config_name);
  if (is_wrapped(model))
    return fp8_fail(error, FP8D_BAD_FILE,
                    "%s: names such as %s are those of a compiled or distributed wrapper, which no "
                    "loader finds; save the model inside it",
                    path, model->tensors->name);
  if (!*model->model_type && json_object_get(model->config, "pretrained_cfg"))
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "%s is a timm model, and timm reads none of the layouts that convert writes",
                    path);
  return FP8D_OK;
}
