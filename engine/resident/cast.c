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

static fp8d_list list_of(const resident_buffer *buffer) {
  return buffer ? (fp8d_list){&buffer->tensor, 1} : (fp8d_list){0};
}

/* Gives the caller's amax a pass of its own, where the cast's is a recipe's or has more values. */
static fp8d_status raise_amax_apart(resident_transaction *t, fp8d_op *cast) {
  const fp8d_op amax = FP8D_OP(FP8D_OP_AMAX, .x = cast->x, .amax = cast->amax, .skip = cast->skip,
                               .options = FP8D_ACCUMULATE);
  cast->amax = (fp8d_list){0};
  return amax.amax.count ? resident_group_add(t, RESIDENT_FIRST, &amax) : FP8D_OK;
}

/* The least range of whole tiles that holds `part`, a shard. Tiles of several rows form a range
 * only as whole rows of tiles, and a part that misses some of those would change them needlessly.
 */
static fp8d_status enclosing_tiles(const fp8d_tensor *part, fp8d_tile tile, fp8_range *range,
                                   fp8d_error *error) {
  *range = (fp8_range){0, fp8_tensor_elements(part)};
  if (fp8_tile_is_tensor(tile)) return FP8D_OK;
  const fp8_grid grid = fp8_grid_of(part, tile);
  const bool tall = grid.tile_rows > 1;
  if (tall && grid.tiles_across > 1 && (part->first % grid.cols || part->count % grid.cols))
    return fp8_fail(error, FP8D_INVALID,
                    "its tiles span several rows, so a write of floats must be of whole rows");
  /* Such tiles divide a period, a matrix or a row, into steps, of which the last may be short. */
  const int64_t period = tall ? grid.rows * grid.cols : grid.cols;
  const int64_t step = tall ? grid.tile_rows * grid.cols : grid.tile_cols;
  const int64_t last = part->first + part->count - 1;
  range->first = part->first - part->first % period % step;
  range->count =
      fp8_min(last - last % period % step + step, last - last % period + period) - range->first;
  return FP8D_OK;
}

/* Widens a cast of part of some tiles to all of them, with their old values around the new ones.
 * `x` and `out` are what the cast points at. */
static fp8d_status merge_with_old_values(resident_transaction *t, const resident_storage *storage,
                                         fp8d_op *cast, fp8d_tensor *x, fp8d_tensor *out) {
  if (cast->scale.count || cast->stats.count)
    return fp8_fail(t->error, FP8D_INVALID,
                    "a given scale, or stats, needs a write of whole tiles");
  fp8_range tiles;
  FP8_TRY(enclosing_tiles(out, cast->tile, &tiles, t->error));
  const fp8d_tensor codes = fp8_tensor_narrow(&storage->data->tensor, tiles);
  fp8d_tensor values = codes;
  values.dtype = FP8D_F32;
  FP8_TRY(fp8_plan_scratch(t->plan, &values, t->error));
  const fp8d_tensor written = fp8_tensor_narrow(&values, fp8_tensor_range(out));
  FP8_TRY(
      resident_group_add(t, RESIDENT_WIDEN,
                         &FP8D_OP(FP8D_OP_DEQUANTIZE, .x = {&codes, 1}, .out = {&values, 1},
                                  .scale_inv = list_of(storage->scale_inv), .tile = cast->tile)));
  /* The flag and the amax are about the new values alone. */
  FP8_TRY(resident_group_add(t, RESIDENT_MERGE,
                             &FP8D_OP(FP8D_OP_SCALE, .x = cast->x, .out = {&written, 1},
                                      .factor = 1, .flag = cast->flag, .skip = cast->skip)));
  FP8_TRY(raise_amax_apart(t, cast));
  cast->flag = (fp8d_list){0};
  *x = values;
  *out = codes;
  return FP8D_OK;
}

fp8d_status resident_check_written_whole(const resident_storage *storage, const fp8d_tensor *shard,
                                         fp8d_error *error) {
  if (!storage->global_scale_inv || !shard->is_shard) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "all tiles of an nv tensor lie under one scale, so it must be written whole");
}

fp8d_status resident_cast_into(resident_transaction *t, const resident_view *view,
                               fp8d_op request) {
  resident_storage *storage = view->storage;
  const resident_settings *settings = &storage->settings;
  fp8d_tensor out = resident_storage_shard(storage, request.out.tensors);
  fp8d_tensor x = shaped_like(request.x.tensors, &out);
  if (request.scale.count && !fp8_tile_is_tensor(settings->scheme.tile))
    return fp8_fail(t->error, FP8D_INVALID, "a given scale needs tensor scaling");
  FP8_TRY(resident_check_written_whole(storage, &out, t->error));
  FP8_TRY(resident_group_writes(t, storage));

  fp8d_op cast =
      FP8D_OP(FP8D_OP_QUANTIZE, .x = {&x, 1}, .out = {&out, 1}, .scale = request.scale,
              .amax = request.amax, .stats = request.stats, .flag = request.flag,
              .skip = request.skip, .seed = request.seed, .scale_out = list_of(storage->scale),
              .scale_inv = list_of(storage->scale_inv), .global_amax = request.global_amax,
              .global_scale_inv = list_of(storage->global_scale_inv),
              .transposed = list_of(storage->transposed),
              .transposed_scale_inv = list_of(storage->transposed_scale_inv),
              .options = request.options & (FP8D_ACCUMULATE | FP8D_KEEP_INF));
  fp8_scheme_to_op(&settings->scheme, &cast);
  if (!fp8_holds_whole_tiles(&out, settings->scheme.tile))
    FP8_TRY(merge_with_old_values(t, storage, &cast, &x, &out));
  if (request.recipe || (settings->recipe && !request.scale.count)) {
    cast.recipe = request.recipe ? request.recipe : settings->recipe;
    cast.slot = request.recipe ? request.slot : settings->slot;
    FP8_TRY(raise_amax_apart(t, &cast));
    FP8_TRY(resident_recipe_apply(t, &cast));
  }
  return resident_group_add(t, RESIDENT_FIRST, &cast);
}

fp8d_status resident_cast_from(resident_transaction *t, const resident_view *view,
                               const fp8d_tensor *codes, const fp8d_tensor *out, fp8d_list skip) {
  const resident_storage *storage = view->storage;
  const fp8d_tensor x = resident_storage_shard(storage, codes);
  const fp8d_tensor floats = shaped_like(out, &x);
  return resident_group_add(t, RESIDENT_FIRST,
                            &FP8D_OP(FP8D_OP_DEQUANTIZE, .x = {&x, 1}, .out = {&floats, 1},
                                     .scale_inv = list_of(storage->scale_inv),
                                     .global_scale_inv = list_of(storage->global_scale_inv),
                                     .tile = storage->settings.scheme.tile, .skip = skip));
}

static fp8d_status transpose_last(resident_transaction *t, const fp8d_tensor *from,
                                  const resident_buffer *to) {
  return resident_group_add(t, RESIDENT_LAST,
                            &FP8D_OP(FP8D_OP_TRANSPOSE, .x = {from, 1}, .transposed = list_of(to)));
}

fp8d_status resident_refresh_transpose(resident_transaction *t, const resident_storage *storage,
                                       const fp8d_tensor *written) {
  if (!storage->transposed) return FP8D_OK;
  const fp8d_tensor codes = resident_storage_shard(storage, written);
  return transpose_last(t, &codes, storage->transposed);
}

fp8d_status resident_refresh_transposed_scales(resident_transaction *t,
                                               const resident_storage *storage) {
  if (!storage->transposed) return FP8D_OK;
  return transpose_last(t, &storage->scale_inv->tensor, storage->transposed_scale_inv);
}
