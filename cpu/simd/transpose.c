/* The transpose of bytes. It is gathered in a small buffer, so that both sides move whole cache
 * lines even where their strides send every row to the same cache set. */
#include "cpu/simd/vector.h"

enum { SQUARE = 16, STRIP_ROWS = 256, STRIP_COLS = 64 };

/* Turns the square of 16 x 16 bytes in each quarter of 16 rows. Each round of zips rotates the
 * eight bits of a byte's place by one, so four of them swap row and column. */
FP8_SPECIALIZED void turn_squares(const char *from, int64_t from_stride, char *to) {
  vi32 rows[SQUARE];
  EACH(i, SQUARE) {
    rows[i] = v_load(from + i * from_stride);
    prefetch(from + i * from_stride, STRIP_COLS, 1);
  }
  EACH(round, 4) {
    vi32 zipped[SQUARE];
    EACH(i, SQUARE / 2) {
      zipped[2 * i] = v_zip_low_bytes(rows[i], rows[i + SQUARE / 2]);
      zipped[2 * i + 1] = v_zip_high_bytes(rows[i], rows[i + SQUARE / 2]);
    }
    EACH(i, SQUARE) rows[i] = zipped[i];
  }
  EACH(i, SQUARE) v_store_quarters(to + i * STRIP_ROWS, SQUARE * STRIP_ROWS, rows[i]);
}

/* Streams only whole lines: a part of one would cost memory a read as well. */
static void write_row(char *to, const char *from, int64_t count, bool stream) {
  int64_t at = 0;
  if (stream) {
    at = fp8_min(count, (int64_t)(-(uintptr_t)to % LINE));
    if (at > 0) memcpy(to, from, at);
    for (; at + LINE <= count; at += LINE) {
      EACH(i, LINE / VECTOR_BYTES)
      v_stream(to + at + i * VECTOR_BYTES, v_load(from + at + i * VECTOR_BYTES));
    }
  }
  if (at < count) memcpy(to + at, from + at, count - at);
}

/* At least one square high and one vector wide. Ragged edges overlap their neighbours. */
static void transpose_strip(const fp8_patch *strip) {
  _Alignas(LINE) char turned[STRIP_COLS * STRIP_ROWS];
  for (int64_t top = 0; top < strip->rows; top += SQUARE) {
    const int64_t row = fp8_min(top, strip->rows - SQUARE);
    for (int64_t left = 0; left < strip->cols; left += VECTOR_BYTES) {
      const int64_t col = fp8_min(left, strip->cols - VECTOR_BYTES);
      turn_squares(strip->from + row * strip->from_stride + col, strip->from_stride,
                   turned + col * STRIP_ROWS + row);
    }
  }
  for (int64_t col = 0; col < strip->cols; col++)
    write_row(strip->to + col * strip->to_stride, turned + col * STRIP_ROWS, strip->rows,
              strip->stream);
}

static void transpose_bytes(const fp8_patch *patch) {
  for (int64_t row = 0; row < patch->rows; row += STRIP_ROWS) {
    for (int64_t col = 0; col < patch->cols; col += STRIP_COLS) {
      fp8_patch strip = *patch;
      strip.from += row * patch->from_stride + col;
      strip.to += col * patch->to_stride + row;
      strip.rows = fp8_min(STRIP_ROWS, patch->rows - row);
      strip.cols = fp8_min(STRIP_COLS, patch->cols - col);
      const bool fits = strip.rows >= SQUARE && strip.cols >= VECTOR_BYTES;
      (fits ? transpose_strip : fp8_portable.transpose_bytes)(&strip);
    }
  }
}

void TIERED(fp8_add_transpose)(fp8_kernels *table) { table->transpose_bytes = transpose_bytes; }
