#include "conformance/reference/operands.h"

#include <float.h>

ref_view ref_view_of(fp8d_list list, size_t i) {
  if (list.count == 0) return (ref_view){0};
  const fp8d_tensor *tensor = &list.tensors[i];
  if (tensor->dtype == FP8D_DTYPE_UNSET) return (ref_view){0};
  ref_view view = {tensor, tensor->dtype, tensor->data, (int64_t)fp8d_dtype_size(tensor->dtype)};
  view.end = 1;
  for (int d = 0; d < tensor->rank; d++) view.end *= tensor->shape[d];
  if (tensor->is_shard) {
    view.first = tensor->first;
    view.end = tensor->first + tensor->count;
  }
  return view;
}

static ref_view starting_at(ref_view view, int64_t first) {
  view.end += first - view.first;
  view.first = first;
  return view;
}

ref_view ref_view_like(fp8d_list list, size_t i, ref_view x) {
  return starting_at(ref_view_of(list, i), x.first);
}

ref_view ref_view_scalar(fp8d_list list, size_t i) {
  const ref_view view = ref_view_of(list, list.count > 1 ? i : 0);
  return starting_at(view, view.end - view.first > 1 ? -(int64_t)i : 0);
}

static bool spans_tensor(fp8d_tile tile) { return tile.rows == FP8D_ALL && tile.cols == FP8D_ALL; }

ref_view ref_view_tiled(fp8d_list list, size_t i, fp8d_tile tile) {
  return spans_tensor(tile) ? ref_view_scalar(list, i) : ref_view_of(list, i);
}

double ref_scalar(fp8d_list list, size_t i, double absent) {
  const ref_view view = ref_view_scalar(list, i);
  return view.tensor ? ref_read(view.dtype, ref_view_at(view, 0)) : absent;
}

void ref_raise(fp8d_list list, size_t i, double value) {
  const ref_view view = ref_view_scalar(list, i);
  if (view.tensor && value > ref_scalar(list, i, 0))
    ref_write(view.dtype, ref_view_at(view, 0), value);
}

void ref_raise_flag(const fp8d_op *op) { ref_raise(op->flag, 0, 1); }

void ref_store_sum(const ref_sum_judge *judge, ref_view view, int64_t index, double exact,
                   double magnitude) {
  if (!view.tensor) return;
  char *address = ref_view_at(view, index);
  /* A subnormal f32 has too few digits for a relative bound. */
  const double bound = 1e-6 * magnitude + (view.dtype == FP8D_F32 && exact != 0 ? FLT_TRUE_MIN : 0);
  if (judge && isfinite(exact))
    exact = judge->settle(judge->context, view.tensor, address, exact, bound);
  ref_write(view.dtype, address, exact);
}

static int64_t tiles_along(int64_t length, int64_t tile) {
  return tile == FP8D_ALL ? 1 : length / tile + (length % tile != 0);
}

ref_tiling ref_tiling_of(const fp8d_tensor *x, fp8d_tile tile) {
  ref_tiling tiling = {.matrices = 1, .rows = 1, .cols = 1};
  for (int d = 0; d < x->rank; d++) {
    if (d == x->rank - 1 || spans_tensor(tile))
      tiling.cols *= x->shape[d];
    else if (d == x->rank - 2)
      tiling.rows = x->shape[d];
    else
      tiling.matrices *= x->shape[d];
  }
  tiling.tile_rows = tile.rows == FP8D_ALL ? tiling.rows : tile.rows;
  tiling.tile_cols = tile.cols == FP8D_ALL ? tiling.cols : tile.cols;
  tiling.down = tiles_along(tiling.rows, tile.rows);
  tiling.across = tiles_along(tiling.cols, tile.cols);
  tiling.tiles = tiling.matrices * tiling.down * tiling.across;
  return tiling;
}

ref_span ref_span_at(const ref_tiling *tiling, int64_t first, int64_t end) {
  if (first == end) return (ref_span){first, end, 0};
  const int64_t col = first % tiling->cols;
  const int64_t row = first / tiling->cols % tiling->rows;
  const int64_t matrix = first / tiling->cols / tiling->rows;
  int64_t length = tiling->tile_cols - col % tiling->tile_cols;
  if (length > tiling->cols - col) length = tiling->cols - col;
  if (length > end - first) length = end - first;
  const int64_t band = matrix * tiling->down + row / tiling->tile_rows;
  return (ref_span){first, first + length, band * tiling->across + col / tiling->tile_cols};
}

void ref_transpose(ref_view from, ref_view to, int64_t rows, int64_t cols) {
  for (int64_t at = from.first; to.tensor && at < from.end; at++) {
    const int64_t col = at % cols, row = at / cols % rows, matrix = at / cols / rows;
    memcpy(ref_view_at(to, (matrix * cols + col) * rows + row), ref_view_at(from, at),
           (size_t)from.size);
  }
}
