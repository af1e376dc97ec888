#include "files/view.h"

#include <inttypes.h>

#include "core/swizzle.h"

/* `stored` is the shape of each matrix in the file. */
static const file_entry *slice_entry(const file_entry *stack, const int64_t stored[2],
                                     file_slice slice, fp8_arena *arena) {
  const int64_t shape[2] = {slice.rows.count, stored[!slice.transposed]};
  file_entry *entry = fp8_arena_copy(arena, stack, 1, sizeof *entry);
  if (!entry || !(entry->shape = fp8_arena_copy(arena, shape, 2, sizeof *shape))) return NULL;
  const int64_t first =
      slice.matrix * stored[0] * stored[1] + slice.rows.first * (slice.transposed ? 1 : stored[1]);
  entry->rank = 2;
  entry->offset += file_entry_byte_range(stack, (fp8_range){0, first}).count;
  entry->order = slice.transposed ? FILE_ORDER_COLUMNS : FILE_ORDER_ROWS;
  entry->pitch = stored[1];
  file_entry_measure(entry, NULL);
  return entry;
}

static fp8d_status slice_scales(const file_tensor *stack, file_slice slice, fp8_arena *arena,
                                file_tensor *part, fp8d_error *error) {
  const fp8d_tensor whole = file_entry_tensor(stack->data);
  const fp8_grid grid = fp8_grid_of(&whole, stack->scheme.tile);
  const fp8d_tile tile = slice.transposed ? (fp8d_tile){grid.tile_cols, grid.tile_rows}
                                          : (fp8d_tile){grid.tile_rows, grid.tile_cols};
  const int64_t first = slice.rows.first / tile.rows;
  const int64_t count = fp8_ceil_div(slice.rows.first + slice.rows.count, tile.rows) - first;
  if (count > 1 && slice.rows.first % tile.rows != 0)
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "%s: it cannot be split at row %" PRId64 ", which lies inside a block",
                    stack->data->name, slice.rows.first);
  slice.rows = (fp8_range){first, count};
  part->scale =
      slice_entry(stack->scale, (int64_t[]){grid.tiles_down, grid.tiles_across}, slice, arena);
  if (!part->scale) return fp8_fail_memory(error);
  if (!fp8_is_fp4(stack->scheme.format))
    part->scheme.tile = part->scale->elements == 1 ? (fp8d_tile)FP8D_TILE_TENSOR : tile;
  return FP8D_OK;
}

fp8d_status file_tensor_slice(const file_tensor *stack, file_slice slice, fp8_arena *arena,
                              file_tensor *part, fp8d_error *error) {
  *part = *stack;
  if (slice.rows.count == 0) return FP8D_OK;
  if (slice.transposed && fp8_is_fp4(stack->data->dtype))
    return fp8_fail(error, FP8D_UNSUPPORTED, "%s: a transposed stack of e2m1 cannot be split",
                    stack->data->name);
  part->data = slice_entry(stack->data, stack->data->shape + 1, slice, arena);
  if (!part->data) return fp8_fail_memory(error);
  if (!stack->scale || fp8_tile_is_tensor(stack->scheme.tile)) return FP8D_OK;
  return slice_scales(stack, slice, arena, part, error);
}

fp8d_status file_tensor_unswizzle(file_tensor *tensor, fp8_arena *arena, fp8d_error *error) {
  const file_entry *data = tensor->data;
  if (data->rank != 2 || tensor->scheme.scale_dtype == FP8D_F32)
    return fp8_fail(error, FP8D_BAD_FILE, "swizzled scales need a matrix, and a byte for each");
  tensor->scheme.tile =
      fp8_scheme_is_nv(&tensor->scheme) ? (fp8d_tile)FP8D_TILE_NV : (fp8d_tile)FP8D_TILE_MX;
  const int64_t shape[2] = {data->shape[0], fp8_ceil_div(data->shape[1], tensor->scheme.tile.cols)};
  const int64_t rows = fp8_ceil_div(shape[0], FP8_SWIZZLE_ROWS) * FP8_SWIZZLE_ROWS;
  const int64_t cols = fp8_ceil_div(shape[1], FP8_SWIZZLE_COLS) * FP8_SWIZZLE_COLS;
  if (tensor->scale->elements != rows * cols)
    return fp8_fail(error, FP8D_BAD_FILE, "its scale has shape %s, but swizzled scales need %s",
                    file_entry_shape(tensor->scale).text,
                    file_dimensions_text(2, (int64_t[]){rows, cols}).text);
  file_entry *scale = fp8_arena_copy(arena, tensor->scale, 1, sizeof *scale);
  if (!scale || !(scale->shape = fp8_arena_copy(arena, shape, 2, sizeof *shape)))
    return fp8_fail_memory(error);
  scale->rank = 2;
  scale->order = FILE_ORDER_SWIZZLED;
  scale->pitch = cols;
  tensor->scale = scale;
  return file_entry_measure(scale, error);
}

const file_entry *file_entry_unpacked(const file_entry *bytes, const char *name, int32_t joined,
                                      fp8_arena *arena) {
  file_entry *codes = fp8_arena_copy(arena, bytes, 1, sizeof *codes);
  int64_t *shape = fp8_arena_copy(arena, bytes->shape, (size_t)bytes->rank, sizeof *shape);
  if (!codes || !shape || !name) return NULL;
  codes->rank -= joined - 1;
  for (int32_t i = codes->rank; i < bytes->rank; i++) shape[codes->rank - 1] *= shape[i];
  shape[codes->rank - 1] *= 2;
  codes->name = name;
  codes->shape = shape;
  codes->type = fp8_dtype_info_of(FP8D_E2M1);
  codes->dtype = FP8D_E2M1;
  codes->elements *= 2;
  return codes;
}
