/* A range is cut into boxes: whole rows, or a part of one row. A box is cut into patches, which
 * are small enough to be rearranged in the cache. */
#include "files/order.h"

#include <stdlib.h>

#include "core/swizzle.h"
#include "files/io.h"
#include "files/output.h"
#include "files/reader.h"

/* Each column of a patch is one read or write, so patches are tall. A row of one is a cache line
 * of bf16. */
enum { PATCH_ROWS = 4096, PATCH_COLS = 32 };

typedef struct transfer {
  const file_entry *entry;
  bool writes;
  int64_t width; /* of an element, in bytes */
  char *memory;  /* the caller's */
  int64_t first; /* the element at `memory` */
  char *patch;
} transfer;

static char *in_memory(const transfer *t, int64_t row, int64_t col) {
  return t->memory + (row * t->entry->shape[1] + col - t->first) * t->width;
}

/* Inlined with a constant `width`, each memcpy is one move. */
static inline __attribute__((always_inline)) void swap_order(const transfer *t, fp8_range rows,
                                                             fp8_range cols, int64_t width) {
  for (int64_t r = 0; r < rows.count; r++) {
    char *row = in_memory(t, rows.first + r, cols.first);
    char *in_patch = t->patch + r * width;
    const int64_t step = rows.count * width;
    if (t->writes)
      for (int64_t c = 0; c < cols.count; c++) memcpy(in_patch + c * step, row + c * width, width);
    else
      for (int64_t c = 0; c < cols.count; c++) memcpy(row + c * width, in_patch + c * step, width);
  }
}

static void transpose_patch(const transfer *t, fp8_range rows, fp8_range cols) {
  switch (t->width) {
  case 1: swap_order(t, rows, cols, 1); break;
  case 2: swap_order(t, rows, cols, 2); break;
  case 4: swap_order(t, rows, cols, 4); break;
  default: swap_order(t, rows, cols, t->width);
  }
}

static fp8d_status move_columns(const transfer *t, fp8_range rows, fp8_range cols,
                                fp8d_error *error) {
  const file_entry *entry = t->entry;
  const int64_t bytes = rows.count * t->width;
  if (t->writes) transpose_patch(t, rows, cols);
  for (int64_t c = 0; c < cols.count; c++) {
    const int64_t at = entry->offset + ((cols.first + c) * entry->pitch + rows.first) * t->width;
    char *column = t->patch + c * bytes;
    FP8_TRY(t->writes ? file_output_write(entry->output, at, column, bytes, error)
                      : file_read_at(entry->file->fd, at, column, bytes, error));
  }
  if (!t->writes) transpose_patch(t, rows, cols);
  return FP8D_OK;
}

/* The patch lies in one band of 128 rows, whose blocks follow each other in the file. */
static fp8d_status read_swizzled(const transfer *t, fp8_range rows, fp8_range cols,
                                 fp8d_error *error) {
  const file_entry *entry = t->entry;
  const int64_t band = rows.first / FP8_SWIZZLE_ROWS * FP8_SWIZZLE_ROWS * entry->pitch;
  const int64_t first_block = cols.first / FP8_SWIZZLE_COLS;
  const int64_t blocks = fp8_ceil_div(cols.first + cols.count, FP8_SWIZZLE_COLS) - first_block;
  FP8_TRY(file_read_at(entry->file->fd, entry->offset + band + first_block * FP8_SWIZZLE_BLOCK,
                       t->patch, blocks * FP8_SWIZZLE_BLOCK, error));
  const int64_t start = band + first_block * FP8_SWIZZLE_BLOCK;
  for (int64_t row = rows.first; row < rows.first + rows.count; row++)
    for (int64_t col = cols.first; col < cols.first + cols.count; col++)
      *in_memory(t, row, col) = t->patch[fp8_swizzled_place(row, col, entry->pitch) - start];
  return FP8D_OK;
}

static fp8d_status move_box(const transfer *t, fp8_range rows, fp8_range cols, fp8d_error *error) {
  const bool is_swizzled = t->entry->order == FILE_ORDER_SWIZZLED;
  const int64_t height = is_swizzled ? FP8_SWIZZLE_ROWS : PATCH_ROWS;
  const int64_t end_row = rows.first + rows.count, end_col = cols.first + cols.count;
  for (int64_t row = rows.first, next; row < end_row; row = next) {
    next = fp8_min(end_row, (row / height + 1) * height);
    for (int64_t col = cols.first; col < end_col; col += PATCH_COLS) {
      const fp8_range down = {row, next - row}, across = {col, fp8_min(PATCH_COLS, end_col - col)};
      FP8_TRY(is_swizzled ? read_swizzled(t, down, across, error)
                          : move_columns(t, down, across, error));
    }
  }
  return FP8D_OK;
}

static fp8d_status move_range(transfer t, fp8_range bytes, fp8d_error *error) {
  t.width = t.entry->type->bits / 8;
  t.first = bytes.first / t.width;
  t.patch = malloc((size_t)(t.width * PATCH_ROWS * PATCH_COLS));
  fp8d_status status = t.patch ? FP8D_OK : fp8_fail_memory(error);
  const int64_t cols = t.entry->shape[1], end = t.first + bytes.count / t.width;
  for (int64_t at = t.first; status == FP8D_OK && at < end;) {
    const int64_t whole_rows = at % cols ? 0 : (end - at) / cols;
    const fp8_range down = {at / cols, fp8_max(whole_rows, 1)};
    const fp8_range across = {at % cols, fp8_min(cols - at % cols, end - at)};
    status = move_box(&t, down, across, error);
    at += down.count * across.count;
  }
  free(t.patch);
  return status;
}

fp8d_status file_order_read(const file_entry *entry, fp8_range bytes, void *data,
                            fp8d_error *error) {
  return move_range((transfer){entry, .memory = data}, bytes, error);
}

fp8d_status file_order_write(const file_entry *entry, fp8_range bytes, const void *data,
                             fp8d_error *error) {
  return move_range((transfer){entry, .writes = true, .memory = (char *)data}, bytes, error);
}
