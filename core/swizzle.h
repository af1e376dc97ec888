/* The order in which cuBLAS and CUTLASS read mx and nv scales. A matrix of scales is padded with
 * zeros to whole blocks of 128 rows by 4, which follow each other row by row. In a block, the four
 * scales of rows 0, 32, 64 and 96 come first, then those of rows 1, 33, 65 and 97. */
#pragma once

#include "core/inline.h"

enum {
  FP8_SWIZZLE_ROWS = 128,
  FP8_SWIZZLE_COLS = 4,
  FP8_SWIZZLE_BLOCK = FP8_SWIZZLE_ROWS * FP8_SWIZZLE_COLS
};

FP8_INLINE int64_t fp8_swizzled_bytes(int64_t rows, int64_t cols) {
  return fp8_ceil_div(rows, FP8_SWIZZLE_ROWS) * fp8_ceil_div(cols, FP8_SWIZZLE_COLS) *
         FP8_SWIZZLE_BLOCK;
}

/* Where a scale of a matrix with `cols` columns lies. */
FP8_INLINE int64_t fp8_swizzled_place(int64_t row, int64_t col, int64_t cols) {
  const int64_t block =
      row / FP8_SWIZZLE_ROWS * fp8_ceil_div(cols, FP8_SWIZZLE_COLS) + col / FP8_SWIZZLE_COLS;
  return block * FP8_SWIZZLE_BLOCK + row % 32 * 16 +
         row % FP8_SWIZZLE_ROWS / 32 * FP8_SWIZZLE_COLS + col % FP8_SWIZZLE_COLS;
}
