/* The transpose of bytes, in strips of 256 rows and 64 columns.
 *
 * Writing 16 x 16 squares straight to the output would touch 16 bytes of many lines. With a stride
 * such as 4096 those lines all fall in one cache set, and are evicted before they are full. So a
 * strip is transposed into a 16 KiB buffer, and both the reads and the writes move whole cache
 * lines. */
#include "cpu/simd/vector.h"

enum { SQUARE = 16, STRIP_ROWS = 256, STRIP_COLS = 64 };

_Static_assert((int)SQUARE == SEGMENT_BYTES, "a row of a square is a segment");
_Static_assert(STRIP_COLS % VECTOR_BYTES == 0, "a full strip is whole vectors wide");

/* Transposes the square in each segment of 16 vectors. Write a byte's place in its square as eight
 * bits, four of the row and four of the column. A round of zips rotates them left by one, so four
 * rounds swap row and column: 0011 0101, 0110 1010, 1101 0100, 1010 1001, 0101 0011. */
CPU_SPECIALIZED void transpose_squares(const char *from, int64_t from_stride, char *to) {
  vi32 rows[SQUARE];
  EACH(i, SQUARE) {
    rows[i] = v_load(from);
    prefetch(from, 2 * SQUARE * from_stride, 1);
    if (i + 1 < SQUARE) from += from_stride;
  }
  EACH(round, 4) {
    vi32 zipped[SQUARE];
    EACH(i, SQUARE / 2) {
      zipped[2 * i] = v_zip_low_bytes(rows[i], rows[i + SQUARE / 2]);
      zipped[2 * i + 1] = v_zip_high_bytes(rows[i], rows[i + SQUARE / 2]);
    }
    EACH(i, SQUARE) rows[i] = zipped[i];
  }
  EACH(i, SQUARE) v_store_segments(to + i * STRIP_ROWS, SQUARE * STRIP_ROWS, rows[i]);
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

/* A strip that is transposed, but not yet all written. */
typedef struct pending_strip {
  cpu_patch rest;
  const char *transposed;
} pending_strip;

static void write_rows(pending_strip *pending, int64_t most) {
  cpu_patch *rest = &pending->rest;
  for (; most > 0 && rest->cols > 0; most--) {
    rest->cols--;
    write_row(rest->to + rest->cols * rest->to_stride,
              pending->transposed + rest->cols * STRIP_ROWS, rest->rows, rest->stream);
  }
}

/* A ragged edge is done by a last square that overlaps the one before. After each group of squares
 * a share of the previous strip is written, so that memory and the shuffles work at the same time.
 */
static void transpose_strip(const cpu_patch *strip, char *transposed, pending_strip *pending) {
  PRECONDITION(strip->rows >= SQUARE && strip->cols >= VECTOR_BYTES);
  const int64_t share = fp8_ceil_div(STRIP_COLS * SQUARE, strip->rows * STRIP_COLS / VECTOR_BYTES);
  for (int64_t top = 0; top < strip->rows; top += SQUARE) {
    const int64_t row = fp8_min(top, strip->rows - SQUARE);
    for (int64_t left = 0; left < strip->cols; left += VECTOR_BYTES) {
      const int64_t col = fp8_min(left, strip->cols - VECTOR_BYTES);
      transpose_squares(strip->from + row * strip->from_stride + col, strip->from_stride,
                        transposed + col * STRIP_ROWS + row);
      write_rows(pending, share);
    }
  }
  write_rows(pending, STRIP_COLS);
  *pending = (pending_strip){*strip, transposed};
}

static void transpose_bytes(const cpu_patch *patch) {
  _Alignas(LINE) char buffers[2][STRIP_COLS * STRIP_ROWS];
  pending_strip pending = {0};
  for (int64_t row = 0; row < patch->rows; row += STRIP_ROWS) {
    for (int64_t col = 0; col < patch->cols; col += STRIP_COLS) {
      cpu_patch strip = *patch;
      strip.from += row * patch->from_stride + col;
      strip.to += col * patch->to_stride + row;
      strip.rows = fp8_min(STRIP_ROWS, patch->rows - row);
      strip.cols = fp8_min(STRIP_COLS, patch->cols - col);
      if (strip.rows >= SQUARE && strip.cols >= VECTOR_BYTES) {
        transpose_strip(&strip, buffers[pending.transposed == buffers[0]], &pending);
      } else {
        cpu_portable.transpose_bytes(&strip);
      }
    }
  }
  write_rows(&pending, STRIP_COLS);
}

void TIERED(cpu_add_transpose)(cpu_kernels *table) { table->transpose_bytes = transpose_bytes; }
