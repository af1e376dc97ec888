/* Casting into and out of resident FP8 tensors. Whatever the view, the work is on a shard of the
 * whole storage, so every view meets the same tiles and the same transpose. */
#include "engine/resident/transaction.h"

/* The data of `tensor` with the shape and shard of `like`. */
static fp8d_tensor shaped_like(const fp8d_tensor *tensor, const fp8d_tensor *like) {
  fp8d_tensor shaped = *like;
  shaped.dtype = tensor->dtype;
  shaped.place = tensor->place;
  shaped.data = tensor->data;
  return shaped;
}

static fp8d_list list_of(const fp8_buffer *buffer) {
  return buffer ? (fp8d_list){&buffer->tensor, 1} : (fp8d_list){0};
}

/* A recipe takes the place of the cast's amax, so the caller's needs a pass of its own. */
static fp8d_status raise_amax_apart(fp8_transaction *t, fp8d_op *cast) {
  const fp8d_op amax = FP8D_OP(FP8D_OP_AMAX, .x = cast->x, .amax = cast->amax, .skip = cast->skip,
                               .options = FP8D_ACCUMULATE);
  cast->amax = (fp8d_list){0};
  return amax.amax.count ? fp8_group_add(t, FP8_FIRST, &amax) : FP8D_OK;
}

fp8d_status fp8_cast_into(fp8_transaction *t, const fp8_view *view, fp8d_op request) {
  fp8_storage *storage = view->storage;
  const fp8_scaling *scaling = &storage->scaling;
  const fp8d_tensor out = fp8_storage_shard(storage, request.out.tensors);
  const fp8d_tensor x = shaped_like(request.x.tensors, &out);
  const bool rescales = fp8_holds_whole_tiles(&out, scaling->tile);
  if (request.scale.count && !(rescales && fp8_tile_is_tensor(scaling->tile)))
    return fp8_fail(t->error, FP8D_INVALID,
                    "a given scale needs a write of the whole tensor, and tensor scaling");
  FP8_TRY(fp8_group_writes(t, storage));

  fp8d_op cast = FP8D_OP(FP8D_OP_QUANTIZE, .x = {&x, 1}, .out = {&out, 1}, .scale = request.scale,
                         .amax = request.amax, .stats = request.stats, .flag = request.flag,
                         .skip = request.skip, .transposed = list_of(storage->transposed),
                         .tile = scaling->tile, .epsilon = scaling->epsilon,
                         .options = scaling->options & ~FP8D_MX);
  if (request.recipe || (scaling->recipe && !request.scale.count)) {
    cast.recipe = request.recipe ? request.recipe : scaling->recipe;
    cast.slot = request.recipe ? request.slot : scaling->slot;
    FP8_TRY(raise_amax_apart(t, &cast));
    FP8_TRY(fp8_recipe_apply(t, &cast));
  }
  if (rescales) {
    cast.scale_out = list_of(storage->scale);
    cast.scale_inv = list_of(storage->scale_inv);
    cast.transposed_scale_inv = list_of(storage->transposed_scale_inv);
  } else {
    cast.scale = list_of(storage->scale);
    cast.options = 0;
  }
  cast.options |= request.options & FP8D_ACCUMULATE;
  return fp8_group_add(t, FP8_FIRST, &cast);
}

fp8d_status fp8_cast_from(fp8_transaction *t, const fp8_view *view, const fp8d_tensor *codes,
                          const fp8d_tensor *out, fp8d_list skip) {
  const fp8_storage *storage = view->storage;
  const fp8d_tensor x = fp8_storage_shard(storage, codes);
  const fp8d_tensor floats = shaped_like(out, &x);
  return fp8_group_add(t, FP8_FIRST,
                       &FP8D_OP(FP8D_OP_DEQUANTIZE, .x = {&x, 1}, .out = {&floats, 1},
                                .scale_inv = list_of(storage->scale_inv),
                                .tile = storage->scaling.tile, .skip = skip));
}

static fp8d_status transpose_last(fp8_transaction *t, const fp8d_tensor *from,
                                  const fp8_buffer *to) {
  return fp8_group_add(t, FP8_LAST,
                       &FP8D_OP(FP8D_OP_TRANSPOSE, .x = {from, 1}, .transposed = list_of(to)));
}

fp8d_status fp8_refresh_transpose(fp8_transaction *t, const fp8_storage *storage,
                                  const fp8d_tensor *written) {
  if (!storage->transposed) return FP8D_OK;
  const fp8d_tensor codes = fp8_storage_shard(storage, written);
  return transpose_last(t, &codes, storage->transposed);
}

fp8d_status fp8_refresh_transposed_scales(fp8_transaction *t, const fp8_storage *storage) {
  if (!storage->transposed) return FP8D_OK;
  return transpose_last(t, &storage->scale_inv->tensor, storage->transposed_scale_inv);
}
