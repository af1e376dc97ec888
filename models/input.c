#include "models/input.h"

#include <inttypes.h>
#include <stdlib.h>

#include "models/comfyui.h"
#include "models/disk.h"
#include "models/experts.h"
#include "models/open.h"
#include "models/roles.h"

bool model_input_is_model(const char *path, const model_input_options *options) {
  if (model_is_directory_or_id(path)) return true;
  struct stat about;
  file_reader *file;
  if (options->scaling || stat(path, &about) != 0 || !S_ISREG(about.st_mode) ||
      file_open(path, &(file_open_options){.headers_only = true}, &file, NULL) != FP8D_OK)
    return false;
  const bool is_model = model_file_is_comfyui(file);
  file_close(file);
  return is_model;
}

static fp8d_status find_tiles(model_input *input, const json_t *comfyui_layers, const char *given,
                              fp8d_error *error) {
  for (file_tensor *x = input->tensors; x < input->tensors + input->count; x++) {
    if (!x->scale) continue;
    bool has_tile;
    const fp8d_status status =
        model_comfyui_apply(comfyui_layers, x, &input->model.arena, &has_tile, error);
    if (status != FP8D_OK) fp8_error_prefix(error, "%s: %s", input->file->path, x->data->name);
    FP8_TRY(status);
    const char *scaling;
    if (!has_tile) FP8_TRY(file_tensor_find_tile(x, given, &scaling, error));
  }
  return FP8D_OK;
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
  for (size_t i = 0; i < file->count; i++) {
    if (tensors[i].scale) tensors[tensors[i].scale - file->entries].data = NULL;
    if (tensors[i].global) tensors[tensors[i].global - file->entries].data = NULL;
  }
  for (size_t i = 0; i < file->count; i++)
    if (tensors[i].data) tensors[input->count++] = tensors[i];
  json_t *layers;
  FP8_TRY(model_comfyui_layers(file, &layers, error));
  const fp8d_status status = find_tiles(input, layers, options->scaling, error);
  json_decref(layers);
  return status;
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

/* The naming under which `other` holds the stack's matrices, or -1. */
static int naming_in(const model_checkpoint *other, model_checkpoint *model,
                     const model_stack *stack) {
  for (int naming = 0; stack->prefix && naming < MODEL_EXPERT_NAMINGS; naming++) {
    const char *name = model_stack_matrix_name(model, stack, 0, naming);
    if (name && model_find(other, name, "")) return naming;
  }
  return -1;
}

/* Puts the stack's first matrix in its place, and appends the others. With no `naming`, each has
 * the stack's name and its number. */
static fp8d_status split_stack(model_input *input, size_t index, const model_stack *stack,
                               int naming, fp8d_error *error) {
  const int64_t matrices = model_stack_matrices(stack);
  const file_tensor whole = input->tensors[index];
  file_tensor *tensors =
      reallocarray(input->tensors, input->count + (size_t)matrices, sizeof whole);
  if (!tensors) return fp8_fail_memory(error);
  input->tensors = tensors;
  for (int64_t i = 0; i < matrices; i++) {
    file_tensor *part = &tensors[i ? input->count++ : index];
    FP8_TRY(
        file_tensor_slice(&whole, model_stack_slice(stack, i), &input->model.arena, part, error));
    file_entry *view = (file_entry *)part->data;
    view->name = naming < 0 ? model_text(&input->model, "%s.%" PRId64, whole.data->name, i)
                            : model_stack_matrix_name(&input->model, stack, i, naming);
    if (!view->name) return fp8_fail_memory(error);
  }
  return FP8D_OK;
}

/* If only one of the two is transposed, the matrices of ours as the FP4 one has them. */
static model_stack in_common_order(const model_member *ours, const model_member *theirs) {
  const file_entry *data = ours->source.data;
  if (!theirs || ours->is_transposed == theirs->is_transposed || data->rank != 3 || !data->elements)
    return (model_stack){0};
  const bool turns = theirs->is_transposed;
  return (model_stack){ours->name,     MODEL_PROJECTION_DOWN,      turns,
                       data->shape[0], data->shape[turns ? 2 : 1], data->shape[turns ? 1 : 2]};
}

static fp8d_status split_stacks(model_input *input, const model_loader *loader,
                                const model_checkpoint *other, fp8d_error *error) {
  for (size_t i = 0, count = input->count; i < count; i++) {
    const model_member *member = model_find(&input->model, input->tensors[i].data->name, "");
    if (!member) return fp8_fail_memory(error);
    model_stack stack = in_common_order(member, model_find(other, member->name, ""));
    if (stack.prefix) {
      FP8_TRY(split_stack(input, i, &stack, -1, error));
      continue;
    }
    FP8_TRY(model_stack_find(loader, member, &stack, error));
    const int naming = naming_in(other, &input->model, &stack);
    if (naming >= 0) FP8_TRY(split_stack(input, i, &stack, naming, error));
  }
  return FP8D_OK;
}

fp8d_status model_input_match_experts(model_input *input, const model_input *other,
                                      fp8d_error *error) {
  if (input->file || other->file) return FP8D_OK;
  model_loader loader;
  fp8d_status status = model_loader_open(&loader, &input->model, error);
  if (status == FP8D_OK) status = split_stacks(input, &loader, &other->model, error);
  model_loader_close(&loader);
  return status;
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
