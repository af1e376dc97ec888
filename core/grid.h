/* Where tiles lie in a tensor, and where work on it may be cut. Positions are flat element indices
 * into the whole tensor, also for a shard. */
#pragma once

#include "core/inline.h"

typedef struct fp8_range {
  int64_t first, count;
} fp8_range;

/* A stack of rows x cols matrices, cut into tiles that are no larger than one matrix. A band is a
 * row of tiles. Every field is at least 1, but for tiles_down. */
typedef struct fp8_grid {
  int64_t rows, cols;
  int64_t tile_rows, tile_cols;
  int64_t tiles_down; /* per matrix; 0 if one tile spans all matrices */
  int64_t tiles_across;
} fp8_grid;

/* The band of a row, counting both through all matrices. */
FP8_INLINE int64_t fp8_band_of(const fp8_grid *grid, int64_t row) {
  return row / grid->rows * grid->tiles_down + row % grid->rows / grid->tile_rows;
}

/* The index of an element's scale. */
FP8_INLINE int64_t fp8_tile_of(const fp8_grid *grid, int64_t position) {
  return fp8_band_of(grid, position / grid->cols) * grid->tiles_across +
         position % grid->cols / grid->tile_cols;
}

/* The shortest run of scales that holds those of all `elements`. */
FP8_INLINE fp8_range fp8_tile_span(const fp8_grid *grid, fp8_range elements) {
  fp8_range span = {0, 0};
  if (elements.count == 0) return span;
  int64_t first = elements.first;
  int64_t last = first + elements.count - 1;
  if (grid->tile_rows > 1 && first / grid->cols != last / grid->cols) {
    first -= first % grid->cols;
    last += grid->cols - 1 - last % grid->cols;
  }
  span.first = fp8_tile_of(grid, first);
  span.count = fp8_tile_of(grid, last) - span.first + 1;
  return span;
}

/* Work is cut only between grains of about this many elements. */
#define FP8_GRAIN ((int64_t)1 << 18)

/* The end of the grain that holds `position`. With `whole_tiles`, no grain cuts a tile. Grains
 * depend on the grid alone, so every way of cutting a call meets the same ones. */
FP8_INLINE int64_t fp8_grain_end(const fp8_grid *grid, bool whole_tiles, int64_t position) {
  const int64_t row = position / grid->cols;
  if (whole_tiles && grid->tile_rows > 1) {
    const int64_t bands = fp8_max(1, FP8_GRAIN / (grid->tile_rows * grid->cols));
    const int64_t band = (fp8_band_of(grid, row) / bands + 1) * bands;
    return (band / grid->tiles_down * grid->rows + band % grid->tiles_down * grid->tile_rows) *
           grid->cols;
  }
  if (grid->cols <= FP8_GRAIN) {
    const int64_t rows = FP8_GRAIN / grid->cols;
    return (row / rows + 1) * rows * grid->cols;
  }
  const int64_t width =
      grid->tile_cols < FP8_GRAIN ? FP8_GRAIN - FP8_GRAIN % grid->tile_cols : FP8_GRAIN;
  return row * grid->cols + fp8_min(grid->cols, (position % grid->cols / width + 1) * width);
}
