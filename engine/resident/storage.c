#include "engine/resident/storage.h"

#include <stdlib.h>

/* What a name counts as against its tenant's limit, beside its own length; and how many times that
 * it takes of the host's memory, with its storage's bookkeeping and its record during a save. */
enum { NAME_OVERHEAD = 1024, NAME_HOST_FACTOR = 3 };

int64_t resident_buffer_bytes(const resident_state *state) {
  int64_t bytes = 0;
  for (int use = 0; use < RESIDENT_USE_COUNT; use++) bytes += state->bytes[use];
  return bytes;
}

static fp8d_status check_limit(const resident_state *state, int64_t more, fp8d_error *error) {
  const int64_t held = resident_buffer_bytes(state) + state->name_bytes;
  const int64_t limit = state->quota.limit;
  if (more <= 0 || !limit || more <= limit - held) return FP8D_OK;
  return fp8_fail(
      error, FP8D_LIMIT,
      "%lld more bytes beside %lld are past the limit of %lld resident bytes per tenant",
      (long long)more, (long long)held, (long long)limit);
}

/* Names are on the host, and buffers where the back end is. */
static fp8d_status take_from_host(const resident_state *state, int64_t more, fp8d_error *error) {
  const resident_quota *quota = &state->quota;
  if (!quota->take || !more) return FP8D_OK;
  const int64_t buffers = state->backend->place == FP8D_HOST ? resident_buffer_bytes(state) : 0;
  return quota->take(quota->context, buffers + NAME_HOST_FACTOR * state->name_bytes, more, error);
}

static void give_back(const resident_state *state, int64_t bytes) {
  const resident_quota *quota = &state->quota;
  if (quota->take && state->backend->place == FP8D_HOST)
    quota->take(quota->context, 0, -bytes, NULL);
}

fp8d_status resident_count_name_bytes(resident_state *state, int64_t more, fp8d_error *error) {
  FP8_TRY(check_limit(state, more, error));
  FP8_TRY(take_from_host(state, NAME_HOST_FACTOR * more, error));
  state->name_bytes += more;
  return FP8D_OK;
}

static fp8d_status new_buffer(resident_state *state, resident_use use, const fp8d_tensor *like,
                              resident_buffer **buffer, fp8d_error *error) {
  fp8_backend *backend = state->backend;
  fp8d_tensor tensor = {.dtype = like->dtype, .rank = like->rank, .place = backend->place};
  memcpy(tensor.shape, like->shape, (size_t)like->rank * sizeof *like->shape);
  const int64_t bytes = fp8_tensor_bytes(&tensor);
  FP8_TRY(check_limit(state, bytes, error));
  if (backend->place == FP8D_HOST) FP8_TRY(take_from_host(state, bytes, error));
  resident_buffer *made = malloc(sizeof *made);
  const fp8d_status status =
      made
          ? backend->methods->alloc(backend, resident_allocated_bytes(&tensor), &tensor.data, error)
          : fp8_fail_memory(error);
  if (status) {
    free(made);
    give_back(state, bytes);
    return status;
  }
  *made = (resident_buffer){state, use, tensor};
  state->bytes[use] += bytes;
  *buffer = made;
  return FP8D_OK;
}

void resident_buffer_free(void *buffer) {
  resident_buffer *self = buffer;
  if (!self) return;
  fp8_backend *backend = self->state->backend;
  backend->methods->free(backend, self->tensor.data, resident_allocated_bytes(&self->tensor));
  self->state->bytes[self->use] -= fp8_tensor_bytes(&self->tensor);
  give_back(self->state, fp8_tensor_bytes(&self->tensor));
  free(self);
}

fp8d_status resident_part_new(const resident_storage *storage, fp8_scheme_part part,
                              resident_buffer **buffer, fp8d_error *error) {
  const fp8d_tensor like = fp8_part_of(&storage->settings.scheme, &storage->data->tensor, part);
  const bool is_transpose = part == FP8_PART_TRANSPOSED || part == FP8_PART_TRANSPOSED_SCALE_INV;
  return new_buffer(storage->state, is_transpose ? RESIDENT_USE_TRANSPOSE : RESIDENT_USE_TENSOR,
                    &like, buffer, error);
}

static fp8d_status add_scales(resident_storage *storage, const resident_settings *settings,
                              fp8d_error *error) {
  storage->settings = *settings;
  storage->settings.recipe = settings->recipe ? strdup(settings->recipe) : NULL;
  if (settings->recipe && !storage->settings.recipe) return fp8_fail_memory(error);
  storage->whole.scaled = true;
  if (fp8_scheme_has_part(&settings->scheme, FP8_PART_SCALE))
    FP8_TRY(resident_part_new(storage, FP8_PART_SCALE, &storage->scale, error));
  if (fp8_scheme_has_part(&settings->scheme, FP8_PART_GLOBAL_SCALE_INV))
    FP8_TRY(
        resident_part_new(storage, FP8_PART_GLOBAL_SCALE_INV, &storage->global_scale_inv, error));
  return resident_part_new(storage, FP8_PART_SCALE_INV, &storage->scale_inv, error);
}

static fp8d_status add_slots(resident_storage *storage, const resident_recipe *recipe,
                             fp8d_error *error) {
  storage->recipe = *recipe;
  const fp8d_tensor slots = fp8_vector(FP8D_F32, recipe->slots, NULL);
  FP8_TRY(new_buffer(storage->state, RESIDENT_USE_RECIPE, &slots, &storage->scale, error));
  return new_buffer(storage->state, RESIDENT_USE_RECIPE, &slots, &storage->maxima, error);
}

static void free_storage(resident_storage *storage) {
  resident_buffer_free(storage->data);
  resident_buffer_free(storage->scale);
  resident_buffer_free(storage->scale_inv);
  resident_buffer_free(storage->global_scale_inv);
  resident_buffer_free(storage->transposed);
  resident_buffer_free(storage->transposed_scale_inv);
  resident_buffer_free(storage->maxima);
  free((char *)storage->settings.recipe);
  free(storage);
}

static fp8d_status new_storage(resident_state *state, const fp8d_tensor *like,
                               const resident_settings *settings, const resident_recipe *recipe,
                               resident_storage **storage, fp8d_error *error) {
  resident_storage *made = calloc(1, sizeof *made);
  if (!made) return fp8_fail_memory(error);
  made->state = state;
  made->references = 1;
  made->id = ++state->serial;
  fp8d_status status = new_buffer(state, recipe ? RESIDENT_USE_RECIPE : RESIDENT_USE_TENSOR, like,
                                  &made->data, error);
  if (!status) made->whole = (resident_view){made, made->data->tensor};
  if (!status && settings) status = add_scales(made, settings, error);
  if (!status && recipe) status = add_slots(made, recipe, error);
  if (status)
    free_storage(made);
  else
    *storage = made;
  return status;
}

fp8d_status resident_storage_new(resident_state *state, const fp8d_tensor *like,
                                 const resident_settings *settings, resident_storage **storage,
                                 fp8d_error *error) {
  return new_storage(state, like, settings, NULL, storage, error);
}

fp8d_status resident_storage_new_recipe(resident_state *state, const resident_recipe *recipe,
                                        resident_storage **storage, fp8d_error *error) {
  const fp8d_tensor history = {.dtype = FP8D_F32,
                               .place = FP8D_TEMP,
                               .rank = 2,
                               .shape = {fp8_max(recipe->history, 1), recipe->slots}};
  FP8_TRY(fp8_tensor_check(&history, error));
  return new_storage(state, &history, NULL, recipe, storage, error);
}

void resident_storage_release(resident_storage *storage) {
  if (--storage->references == 0) free_storage(storage);
}

static atomic_llong *count_of(const resident_storage *storage) {
  return resident_is_recipe(storage) ? &storage->state->recipes : &storage->state->tensors;
}

fp8d_status resident_view_new(const resident_view *like, const char *name, uint64_t lease,
                              resident_view **view, fp8d_error *error) {
  resident_storage *storage = like->storage;
  const char *recipe = storage->settings.recipe;
  const int64_t name_bytes =
      NAME_OVERHEAD + (int64_t)(strlen(name) + (recipe ? strlen(recipe) : 0));
  resident_view *made = malloc(sizeof *made);
  if (!made) return fp8_fail_memory(error);
  *made = *like;
  made->name_bytes = name_bytes;
  made->lease = lease;
  storage->state->leased_names += lease != 0;
  storage->references++;
  ++*count_of(storage);
  *view = made;
  return FP8D_OK;
}

void resident_view_free(void *view) {
  resident_view *self = view;
  if (!self) return;
  --*count_of(self->storage);
  self->storage->state->leased_names -= self->lease != 0;
  resident_storage_release(self->storage);
  free(self);
}

fp8d_tensor resident_storage_shard(const resident_storage *storage, const fp8d_tensor *tensor) {
  const fp8d_tensor *whole = &storage->data->tensor;
  const int64_t per_byte = fp8_is_fp4(whole->dtype) ? 2 : 1;
  const fp8_range range = {((char *)tensor->data - (char *)whole->data) * per_byte,
                           fp8_tensor_bytes(tensor) * per_byte};
  return range.count == fp8_tensor_elements(whole) ? *whole : fp8_tensor_narrow(whole, range);
}

fp8d_tensor resident_view_scales(const resident_view *view, const resident_buffer *scales) {
  const fp8d_tile tile = view->storage->settings.scheme.tile;
  const fp8d_tensor shard = resident_storage_shard(view->storage, &view->tensor);
  fp8d_tensor own = fp8_tensor_narrow(&scales->tensor, fp8_tensor_tiles(&shard, tile));
  own.is_shard = false;
  fp8_scale_shape(&view->tensor, tile, &own);
  return own;
}
