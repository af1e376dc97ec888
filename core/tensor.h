/* Sizes, shards and tile grids of tensor descriptors. */
#pragma once

#include "core/error.h"
#include "core/formats.h"
#include "core/grid.h"

/* Bounds the product of a shape's nonzero dimensions, so that no size or offset can overflow. */
#define FP8_MAX_ELEMENTS ((int64_t)1 << 48)

/* Checks one descriptor by itself. The functions below take only descriptors that passed. */
fp8d_status fp8_tensor_check(const fp8d_tensor *tensor, fp8d_error *error);

/* Checks that each row and the shard of `tensor` would fill whole bytes as e2m1. */
fp8d_status fp8_check_pairs(const fp8d_tensor *tensor, fp8d_error *error);

/* Checks a resident tensor's or recipe's name: 1 to FP8D_MAX_NAME bytes of UTF-8. */
fp8d_status fp8_name_check(const char *name, fp8d_error *error);

/* A zeroed descriptor, which stands for "none" where a list allows that. */
static inline bool fp8_tensor_is_none(const fp8d_tensor *tensor) {
  return tensor->dtype == FP8D_DTYPE_UNSET && tensor->place == FP8D_HOST;
}

/* The elements of the whole shape. */
static inline int64_t fp8_tensor_elements(const fp8d_tensor *tensor) {
  int64_t elements = 1;
  for (int i = 0; i < tensor->rank; i++) elements *= tensor->shape[i];
  return elements;
}

/* The elements that the descriptor holds: its shard, or all. */
static inline fp8_range fp8_tensor_range(const fp8d_tensor *tensor) {
  if (tensor->is_shard) return (fp8_range){tensor->first, tensor->count};
  return (fp8_range){0, fp8_tensor_elements(tensor)};
}

static inline int64_t fp8_tensor_bytes(const fp8d_tensor *tensor) {
  return fp8_byte_range(fp8_dtype_bits(tensor->dtype), fp8_tensor_range(tensor)).count;
}

/* The bytes of the whole shape, also for a shard. */
static inline int64_t fp8_whole_bytes(const fp8d_tensor *tensor) {
  return fp8_byte_range(fp8_dtype_bits(tensor->dtype), (fp8_range){0, fp8_tensor_elements(tensor)})
      .count;
}

static inline bool fp8_tile_is_tensor(fp8d_tile tile) {
  return tile.rows == FP8D_ALL && tile.cols == FP8D_ALL;
}

static inline bool fp8_same_tile(fp8d_tile a, fp8d_tile b) {
  return a.rows == b.rows && a.cols == b.cols;
}

static inline bool fp8_is_fp4_tile(fp8d_tile tile) {
  return fp8_same_tile(tile, (fp8d_tile)FP8D_TILE_MX) ||
         fp8_same_tile(tile, (fp8d_tile)FP8D_TILE_NV) ||
         fp8_same_tile(tile, (fp8d_tile)FP8D_TILE_NV2D);
}

/* A host tensor of rank 1. */
static inline fp8d_tensor fp8_vector(fp8d_dtype dtype, int64_t elements, const void *data) {
  return (fp8d_tensor){.dtype = dtype, .rank = 1, .shape = {elements}, .data = (void *)data};
}

/* The shard `range` of the whole shape, which must lie inside what `tensor` holds. */
fp8d_tensor fp8_tensor_narrow(const fp8d_tensor *tensor, fp8_range range);

static inline bool fp8_same_shape(const fp8d_tensor *a, const fp8d_tensor *b) {
  if (a->rank != b->rank) return false;
  for (int i = 0; i < a->rank; i++)
    if (a->shape[i] != b->shape[i]) return false;
  return true;
}

/* Whether `tensor` has the shape of `wanted`, or as many elements where one of them is flat. */
static inline bool fp8_shape_fits(const fp8d_tensor *tensor, const fp8d_tensor *wanted) {
  return fp8_same_shape(tensor, wanted) ||
         ((tensor->rank <= 1 || wanted->rank <= 1) &&
          fp8_tensor_elements(tensor) == fp8_tensor_elements(wanted));
}

/* Swaps the last two dimensions. Rank 0 or 1 counts as [1, K]. */
void fp8_tensor_transpose_shape(fp8d_tensor *tensor);

/* Sets the rank and shape of `scales`, as fp8d_scale_shape does. */
void fp8_scale_shape(const fp8d_tensor *x, fp8d_tile tile, fp8d_tensor *scales);

/* The bytes of a stack of matrices of scales once they are swizzled, with each row `repeat` times.
 */
int64_t fp8_swizzled_size(const fp8d_tensor *scales, int64_t repeat);
fp8d_status fp8_check_swizzled_tile(fp8d_tile tile, fp8d_error *error);

fp8_grid fp8_grid_of(const fp8d_tensor *x, fp8d_tile tile);

/* The scales that work on `x` needs: all of them, empty tiles too, unless it is a shard. */
fp8_range fp8_tensor_tiles(const fp8d_tensor *x, fp8d_tile tile);

/* Whether every tile that `x` touches lies wholly inside it, with no other tile between them. */
bool fp8_holds_whole_tiles(const fp8d_tensor *x, fp8d_tile tile);

typedef struct fp8_shape_text {
  char text[176];
} fp8_shape_text;

/* "[4,2]", for use within one expression: fp8_shape_of(&tensor).text */
fp8_shape_text fp8_shape_of(const fp8d_tensor *tensor);

static inline void fp8_stats_add(fp8d_stats *all, const fp8d_stats *part) {
  all->sum_squares += part->sum_squares;
  all->error_squares += part->error_squares;
  if (part->max_error > all->max_error) all->max_error = part->max_error;
  all->clipped += part->clipped;
  all->flushed += part->flushed;
  all->nonfinite += part->nonfinite;
}
