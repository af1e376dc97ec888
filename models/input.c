#include "models/input.h"

#include <stdlib.h>

#include "models/disk.h"
#include "models/open.h"
#include "models/roles.h"

bool model_input_is_model(const char *path, const model_input_options *options) {
  if (model_disk_is_directory(path)) return true;
  struct stat about;
  file_reader *file;
  if (options->scaling || stat(path, &about) != 0 || !S_ISREG(about.st_mode) ||
      file_open(path, &(file_open_options){.headers_only = true}, &file, NULL) != FP8D_OK)
    return false;
  const bool is_model = model_file_is_comfyui(file);
  file_close(file);
  return is_model;
}

fp8d_status model_input_open_file(model_input *input, const char *path,
                                  const model_input_options *options, fp8d_error *error) {
  *input = (model_input){0};
  FP8_TRY(file_open(path, &(file_open_options){options->npy_format}, &input->file, error));
  const file_reader *file = input->file;
  file_tensor *tensors = input->tensors = calloc(file->count + 1, sizeof *tensors);
  if (!tensors) return fp8_fail_memory(error);
  for (size_t i = 0; i < file->count; i++) tensors[i] = file_tensor_in(file, &file->entries[i]);
  /* A scale is a part of its codes, and no tensor of its own. */
  for (size_t i = 0; i < file->count; i++)
    if (tensors[i].scale) tensors[tensors[i].scale - file->entries].data = NULL;
  for (size_t i = 0; i < file->count; i++) {
    const char *scaling;
    if (tensors[i].scale)
      FP8_TRY(file_tensor_find_tile(&tensors[i], options->scaling, &scaling, error));
    if (tensors[i].data) tensors[input->count++] = tensors[i];
  }
  return FP8D_OK;
}

fp8d_status model_input_open(model_input *input, const char *path,
                             const model_input_options *options, fp8d_error *error) {
  if (!model_input_is_model(path, options))
    return model_input_open_file(input, path, options, error);
  *input = (model_input){0};
  const model_checkpoint *model = &input->model;
  FP8_TRY(model_open(&input->model, path, error));
  FP8_TRY(model_roles_require_readable(model, error));
  input->tensors = calloc(model->count + 1, sizeof *input->tensors);
  if (!input->tensors) return fp8_fail_memory(error);
  for (const model_member *m = model->tensors; m < model->tensors + model->count; m++)
    if (m->role != MODEL_ROLE_SCALE && m->role != MODEL_ROLE_AUXILIARY)
      input->tensors[input->count++] = m->source;
  return FP8D_OK;
}

void model_input_close(model_input *input) {
  free(input->tensors);
  model_close(&input->model);
  file_close(input->file);
}

fp8d_status model_input_pass_over(const file_entry *entry, const char *wanted, fp8d_error *error) {
  if (!entry->file->is_npy) return FP8D_OK;
  const char *advice = "";
  if (entry->dtype == FP8D_U8) advice = ": if it holds FP8 codes, pass --input-format";
  if (entry->dtype == FP8D_F64) advice = ": save it as float32";
  return fp8_fail(error, FP8D_INVALID, "%s: its dtype is %s, not %s%s", entry->file->path,
                  entry->type->name, wanted, advice);
}
