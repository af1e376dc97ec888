#include "engine/resident/storage.h"

#include <stdlib.h>

enum { NAME_OVERHEAD = 1024 };

fp8d_status fp8_check_resident_limit(fp8_state *state, int64_t bytes, fp8d_error *error) {
  const int64_t held = fp8_state_bytes(state) + state->name_bytes;
  if (!state->limit || bytes <= state->limit - held) return FP8D_OK;
  return fp8_fail(
      error, FP8D_LIMIT,
      "%lld more bytes beside %lld are past the limit of %lld resident bytes per tenant",
      (long long)bytes, (long long)held, (long long)state->limit);
}

static size_t allocated_bytes(const fp8d_tensor *tensor) {
  return (size_t)fp8_max(fp8_tensor_bytes(tensor), 1);
}

fp8d_status fp8_buffer_new(fp8_state *state, fp8_use use, const fp8d_tensor *like,
                           fp8_buffer **buffer, fp8d_error *error) {
  fp8_backend *backend = state->backend;
  fp8d_tensor tensor = {.dtype = like->dtype, .rank = like->rank, .place = backend->place};
  memcpy(tensor.shape, like->shape, (size_t)like->rank * sizeof *like->shape);
  FP8_TRY(fp8_check_resident_limit(state, fp8_tensor_bytes(&tensor), error));
  FP8_TRY(backend->methods->alloc(backend, allocated_bytes(&tensor), &tensor.data, error));
  fp8_buffer *made = malloc(sizeof *made);
  if (!made) {
    backend->methods->free(backend, tensor.data, allocated_bytes(&tensor));
    return fp8_fail_memory(error);
  }
  *made = (fp8_buffer){state, use, tensor};
  state->bytes[use] += fp8_tensor_bytes(&tensor);
  *buffer = made;
  return FP8D_OK;
}

void fp8_buffer_free(void *buffer) {
  fp8_buffer *self = buffer;
  if (!self) return;
  fp8_backend *backend = self->state->backend;
  backend->methods->free(backend, self->tensor.data, allocated_bytes(&self->tensor));
  self->state->bytes[self->use] -= fp8_tensor_bytes(&self->tensor);
  free(self);
}

static fp8d_status add_scales(fp8_storage *storage, const fp8_scaling *scaling, fp8d_error *error) {
  storage->scaling = *scaling;
  storage->scaling.recipe = scaling->recipe ? strdup(scaling->recipe) : NULL;
  if (scaling->recipe && !storage->scaling.recipe) return fp8_fail_memory(error);
  storage->whole.scaled = true;
  fp8d_tensor scales = {.dtype = FP8D_F32};
  fp8_scale_shape(&storage->data->tensor, scaling->tile, &scales);
  FP8_TRY(fp8_buffer_new(storage->state, FP8_USE_TENSOR, &scales, &storage->scale, error));
  if (scaling->options & FP8D_MX) scales.dtype = FP8D_E8M0;
  return fp8_buffer_new(storage->state, FP8_USE_TENSOR, &scales, &storage->scale_inv, error);
}

static fp8d_status add_slots(fp8_storage *storage, const fp8_recipe *recipe, fp8d_error *error) {
  storage->recipe = *recipe;
  const fp8d_tensor slots = fp8_vector(FP8D_F32, recipe->slots, NULL);
  FP8_TRY(fp8_buffer_new(storage->state, FP8_USE_RECIPE, &slots, &storage->scale, error));
  return fp8_buffer_new(storage->state, FP8_USE_RECIPE, &slots, &storage->maxima, error);
}

static void free_storage(fp8_storage *storage) {
  fp8_buffer_free(storage->data);
  fp8_buffer_free(storage->scale);
  fp8_buffer_free(storage->scale_inv);
  fp8_buffer_free(storage->transposed);
  fp8_buffer_free(storage->transposed_scale_inv);
  fp8_buffer_free(storage->maxima);
  free((char *)storage->scaling.recipe);
  free(storage);
}

static fp8d_status new_storage(fp8_state *state, const fp8d_tensor *like,
                               const fp8_scaling *scaling, const fp8_recipe *recipe,
                               fp8_storage **storage, fp8d_error *error) {
  fp8_storage *made = calloc(1, sizeof *made);
  if (!made) return fp8_fail_memory(error);
  made->state = state;
  made->references = 1;
  made->id = ++state->serial;
  fp8d_status status =
      fp8_buffer_new(state, recipe ? FP8_USE_RECIPE : FP8_USE_TENSOR, like, &made->data, error);
  if (!status) made->whole = (fp8_view){made, made->data->tensor};
  if (!status && scaling) status = add_scales(made, scaling, error);
  if (!status && recipe) status = add_slots(made, recipe, error);
  if (status)
    free_storage(made);
  else
    *storage = made;
  return status;
}

fp8d_status fp8_storage_new(fp8_state *state, const fp8d_tensor *like, const fp8_scaling *scaling,
                            fp8_storage **storage, fp8d_error *error) {
  return new_storage(state, like, scaling, NULL, storage, error);
}

fp8d_status fp8_storage_new_recipe(fp8_state *state, const fp8_recipe *recipe,
                                   fp8_storage **storage, fp8d_error *error) {
  const fp8d_tensor history = {.dtype = FP8D_F32,
                               .place = FP8D_TEMP,
                               .rank = 2,
                               .shape = {fp8_max(recipe->history, 1), recipe->slots}};
  FP8_TRY(fp8_tensor_check(&history, error));
  return new_storage(state, &history, NULL, recipe, storage, error);
}

void fp8_storage_release(fp8_storage *storage) {
  if (--storage->references == 0) free_storage(storage);
}

static atomic_llong *count_of(const fp8_storage *storage) {
  return fp8_is_recipe(storage) ? &storage->state->recipes : &storage->state->tensors;
}

fp8d_status fp8_view_new(const fp8_view *like, const char *name, fp8_view **view,
                         fp8d_error *error) {
  fp8_storage *storage = like->storage;
  const char *recipe = storage->scaling.recipe;
  const int64_t name_bytes =
      NAME_OVERHEAD + (int64_t)(strlen(name) + (recipe ? strlen(recipe) : 0));
  fp8_view *made = malloc(sizeof *made);
  if (!made) return fp8_fail_memory(error);
  *made = *like;
  made->name_bytes = name_bytes;
  storage->references++;
  ++*count_of(storage);
  *view = made;
  return FP8D_OK;
}

void fp8_view_free(void *view) {
  fp8_view *self = view;
  if (!self) return;
  --*count_of(self->storage);
  fp8_storage_release(self->storage);
  free(self);
}

fp8d_tensor fp8_storage_shard(const fp8_storage *storage, const fp8d_tensor *tensor) {
  const fp8d_tensor *whole = &storage->data->tensor;
  const fp8_range range = {(char *)tensor->data - (char *)whole->data, fp8_tensor_bytes(tensor)};
  return range.count == fp8_tensor_elements(whole) ? *whole : fp8_tensor_narrow(whole, range);
}

fp8d_tensor fp8_view_scales(const fp8_view *view, const fp8_buffer *scales) {
  const fp8d_tile tile = view->storage->scaling.tile;
  const fp8d_tensor shard = fp8_storage_shard(view->storage, &view->tensor);
  fp8d_tensor own = fp8_tensor_narrow(&scales->tensor, fp8_tensor_tiles(&shard, tile));
  own.is_shard = false;
  fp8_scale_shape(&view->tensor, tile, &own);
  return own;
}
