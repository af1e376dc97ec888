/* The scale shapes and grids that a tile gives a tensor. */
#include "core/swizzle.h"
#include "core/tensor.h"

static int64_t rows_of(const fp8d_tensor *x) { return x->rank >= 2 ? x->shape[x->rank - 2] : 1; }
static int64_t cols_of(const fp8d_tensor *x) { return x->rank >= 1 ? x->shape[x->rank - 1] : 1; }

static int64_t tiles_along(int64_t length, int64_t tile) {
  if (tile == FP8D_ALL) return 1;
  return tile == 1 ? length : fp8_ceil_div(length, tile);
}

void fp8_scale_shape(const fp8d_tensor *x, fp8d_tile tile, fp8d_tensor *scales) {
  if (fp8_tile_is_tensor(tile)) {
    scales->rank = 0;
    return;
  }
  const int64_t down = tiles_along(rows_of(x), tile.rows);
  const int64_t across = tiles_along(cols_of(x), tile.cols);
  const int rank = x->rank < 2 ? 2 : x->rank;
  for (int i = 0; i < rank - 2; i++) scales->shape[i] = x->shape[i];
  scales->rank = rank;
  scales->shape[rank - 2] = down;
  scales->shape[rank - 1] = across;
}

fp8d_status fp8d_scale_shape(const fp8d_tensor *x, fp8d_tile tile, fp8d_tensor *scales,
                             fp8d_error *error) {
  if (!x || !scales) return fp8_fail(error, FP8D_INVALID, "a tensor is NULL");
  if (tile.rows < 0 || tile.cols < 0) return fp8_fail(error, FP8D_INVALID, "the tile is negative");
  fp8d_tensor shape = {.dtype = FP8D_U8, .place = FP8D_TEMP, .rank = x->rank};
  memcpy(shape.shape, x->shape, sizeof shape.shape);
  FP8_TRY(fp8_tensor_check(&shape, error));
  fp8_scale_shape(x, tile, scales);
  return FP8D_OK;
}

int64_t fp8_swizzled_size(const fp8d_tensor *scales, int64_t repeat) {
  int64_t bytes = fp8_swizzled_bytes(rows_of(scales) * fp8_max(repeat, 1), cols_of(scales));
  for (int i = 0; i < scales->rank - 2; i++) bytes *= scales->shape[i];
  return bytes;
}

fp8d_status fp8d_swizzled_shape(const fp8d_tensor *x, fp8d_tile tile, fp8d_tensor *scales,
                                fp8d_error *error) {
  FP8_TRY(fp8d_scale_shape(x, tile, scales, error));
  FP8_TRY(fp8_check_swizzled_tile(tile, error));
  scales->shape[0] = fp8_swizzled_size(scales, tile.rows);
  scales->rank = 1;
  return FP8D_OK;
}

fp8d_status fp8_check_swizzled_tile(fp8d_tile tile, fp8d_error *error) {
  if (fp8_is_fp4_tile(tile)) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "only mx and nv scales can be swizzled");
}

fp8_grid fp8_grid_of(const fp8d_tensor *x, fp8d_tile tile) {
  fp8_grid grid = {.rows = fp8_max(rows_of(x), 1), .cols = fp8_max(cols_of(x), 1)};
  grid.tile_rows = tile.rows == FP8D_ALL ? grid.rows : fp8_min(tile.rows, grid.rows);
  grid.tile_cols = tile.cols == FP8D_ALL ? grid.cols : fp8_min(tile.cols, grid.cols);
  grid.tiles_down = fp8_tile_is_tensor(tile) ? 0 : tiles_along(grid.rows, tile.rows);
  grid.tiles_across = tiles_along(grid.cols, tile.cols);
  return grid;
}

fp8_range fp8_tensor_tiles(const fp8d_tensor *x, fp8d_tile tile) {
  if (x->is_shard) {
    const fp8_grid grid = fp8_grid_of(x, tile);
    return fp8_tile_span(&grid, fp8_tensor_range(x));
  }
  fp8d_tensor scales;
  fp8_scale_shape(x, tile, &scales);
  return (fp8_range){0, fp8_tensor_elements(&scales)};
}

static bool is_tile_edge(const fp8_grid *grid, int64_t position) {
  const int64_t col = position % grid->cols;
  if (grid->tile_rows == 1) return col % grid->tile_cols == 0;
  return col == 0 && position / grid->cols % grid->rows % grid->tile_rows == 0;
}

bool fp8_holds_whole_tiles(const fp8d_tensor *x, fp8d_tile tile) {
  if (!x->is_shard || x->count == 0) return true;
  if (fp8_tile_is_tensor(tile)) return x->count == fp8_tensor_elements(x);
  const fp8_grid grid = fp8_grid_of(x, tile);
  return is_tile_edge(&grid, x->first) && is_tile_edge(&grid, x->first + x->count);
}
