/* FP8D_OP_VIEW and FP8D_OP_BITCAST: new names for stored bytes. */
#include "engine/resident/transaction.h"

static bool rows_keep_tiles(const fp8_grid *whole, const fp8_grid *own, fp8d_tile tile,
                            fp8_range range) {
  const int64_t first_row = range.first / whole->cols % whole->rows;
  const int64_t rows = range.count / whole->cols;
  if (first_row == 0 && own->rows == whole->rows) return true;
  if (rows == own->rows && first_row + rows <= whole->rows)
    return first_row % whole->tile_rows == 0 ||
           first_row / whole->tile_rows == (first_row + rows - 1) / whole->tile_rows;
  return tile.rows != FP8D_ALL && whole->rows % tile.rows == 0 && own->rows % tile.rows == 0 &&
         first_row % tile.rows == 0;
}

/* Whether the view's own tiles meet the storage's scales one for one, in order. */
static bool keeps_tiles(const resident_storage *storage, const fp8d_tensor *view) {
  const fp8d_tile tile = storage->settings.scheme.tile;
  const fp8d_tensor *data = &storage->data->tensor;
  if (fp8_tile_is_tensor(tile) || fp8_same_shape(view, data)) return true;
  const fp8d_tensor shard = resident_storage_shard(storage, view);
  const fp8_range range = fp8_tensor_range(&shard);
  if (range.count == 0) return fp8_tensor_tiles(view, tile).count == 0;
  const fp8_grid whole = fp8_grid_of(data, tile);
  const fp8_grid own = fp8_grid_of(view, tile);
  if (own.cols == whole.cols && range.first % whole.cols == 0)
    return tile.rows == 1 || rows_keep_tiles(&whole, &own, tile, range);
  return tile.rows == 1 && tile.cols != FP8D_ALL && whole.cols % tile.cols == 0 &&
         own.cols % tile.cols == 0 && range.first % tile.cols == 0;
}

static fp8d_status reshape(const fp8d_tensor *x, const fp8d_tensor *out, fp8d_tensor *view,
                           fp8d_error *error) {
  view->rank = out->rank;
  memcpy(view->shape, out->shape, sizeof view->shape);
  if (fp8_is_fp4(view->dtype)) FP8_TRY(fp8_check_pairs(view, error));
  if (fp8_tensor_bytes(view) == fp8_tensor_bytes(x)) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "its %lld bytes cannot be viewed as %s %s",
                  (long long)fp8_tensor_bytes(x), fp8d_dtype_name(view->dtype),
                  fp8_shape_of(view).text);
}

static fp8d_status bitcast(const fp8d_tensor *x, fp8d_tensor *view, fp8d_error *error) {
  const int64_t from = fp8_dtype_bits(x->dtype);
  const int64_t to = fp8_dtype_bits(view->dtype);
  if (x->is_shard) return fp8_fail(error, FP8D_INVALID, "a shard has no shape: make a view first");
  if (!to) return fp8_fail(error, FP8D_INVALID, "it needs a dtype to view the bytes as");
  if (from == to) return FP8D_OK;
  if (x->rank == 0)
    return fp8_fail(error, FP8D_INVALID, "a scalar has no last dimension that could change");
  int64_t *last = &view->shape[view->rank - 1];
  if (*last * from % to)
    return fp8_fail(error, FP8D_INVALID, "its rows of %lld bytes are no whole number of %s values",
                    (long long)(*last * from / 8), fp8d_dtype_name(view->dtype));
  *last = *last * from / to;
  return fp8_tensor_check(view, error);
}

static fp8d_status view_one(resident_transaction *t, const resident_bound *bound, size_t index) {
  const fp8d_tensor *x = &bound->op.x.tensors[index];
  const fp8d_tensor *out = &bound->given->out.tensors[index];
  const resident_view *source = bound->views[FP8_X][index];
  if (!source) return fp8_fail(t->error, FP8D_INVALID, "only a tensor's data has views");
  FP8_TRY(resident_check_whole(out, t->error));

  resident_view view = {source->storage, *x};
  view.tensor.is_shard = false;
  if (out->dtype) view.tensor.dtype = out->dtype;
  FP8_TRY(bound->given->kind == FP8D_OP_BITCAST ? bitcast(x, &view.tensor, t->error)
                                                : reshape(x, out, &view.tensor, t->error));
  const resident_view *whole = &view.storage->whole;
  view.scaled = whole->scaled && view.tensor.dtype == whole->tensor.dtype;
  if (view.scaled && !keeps_tiles(view.storage, &view.tensor)) {
    const fp8_grid grid = fp8_grid_of(&whole->tensor, view.storage->settings.scheme.tile);
    return fp8_fail(
        t->error, FP8D_INVALID,
        "this view as %s would not line up with the %lldx%lld tiles of %s, so it cannot "
        "share their scales",
        fp8_shape_of(&view.tensor).text, (long long)grid.tile_rows, (long long)grid.tile_cols,
        fp8_shape_of(&whole->tensor).text);
  }
  return resident_name_add(t, out->name, &view);
}

fp8d_status resident_plan_view(resident_transaction *t, const fp8d_op *op) {
  FP8_TRY(resident_check_paired(op, FP8_OUT, t->error));
  resident_bound bound;
  FP8_TRY(resident_bind(t, &FP8D_OP(op->kind, .x = op->x), &bound));
  bound.given = op;
  return resident_for_each(t, &bound, FP8_X, view_one);
}
