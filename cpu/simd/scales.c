/* The amax of tiles, and their scales. */
#include "cpu/simd/scales.h"

CPU_SPECIALIZED vi32 raise_packed(fp8d_dtype dtype, vi32 peaks, const char *x) {
  return max_packed(dtype, peaks, load_packed(dtype, x));
}

CPU_SPECIALIZED vi32 scan_line(fp8d_dtype dtype, const char *x, int64_t ahead) {
  prefetch(x, ahead, LINE);
  vi32 peaks = load_packed(dtype, x);
  EACH(i, LINE / VECTOR_BYTES - 1) peaks = raise_packed(dtype, peaks, x + (i + 1) * VECTOR_BYTES);
  return peaks;
}

/* Packed magnitudes, of which the largest is the tile's. Reading an element twice changes no
 * maximum, so the ragged end needs no mask: it is one vector that ends where the tile does. */
CPU_SPECIALIZED vi32 scan_tile(fp8d_dtype dtype, const char *x, int64_t bytes, int64_t ahead) {
  PRECONDITION(bytes >= VECTOR_BYTES);
  vi32 peaks = load_packed(dtype, x + bytes - VECTOR_BYTES);
  int64_t at = 0;
  /* Four lines side by side, or each maximum would wait for the one before. */
  if (bytes > 8 * LINE) {
    vi32 each[4] = {peaks};
    for (; at + 4 * LINE < bytes; at += 4 * LINE)
      EACH(i, 4) each[i] = max_packed(dtype, each[i], scan_line(dtype, x + at + i * LINE, ahead));
    peaks =
        max_packed(dtype, max_packed(dtype, each[0], each[1]), max_packed(dtype, each[2], each[3]));
  }
#pragma GCC unroll 8
  for (; at + LINE < bytes; at += LINE)
    peaks = max_packed(dtype, peaks, scan_line(dtype, x + at, ahead));
  prefetch(x + at, ahead, LINE);
  /* At most a line is left, and its last vector has been read. */
  EACH(i, LINE / VECTOR_BYTES - 1) {
    const int64_t place = at + i * VECTOR_BYTES;
    if (place + VECTOR_BYTES < bytes) peaks = raise_packed(dtype, peaks, x + place);
  }
  return peaks;
}

/* Finding the largest lane of a vector costs more than scanning a short tile. So LANES tiles do it
 * together. Each round takes the larger of neighbouring lanes, which makes two vectors one, until
 * lane i of the last has tile i's maximum. */
CPU_SPECIALIZED vi32 merge_pair(fp8d_dtype dtype, vi32 a, vi32 b) {
  return max_packed(dtype, v_unzip_lanes(a, b, false), v_unzip_lanes(a, b, true));
}

CPU_SPECIALIZED uint32_t raise_together(fp8d_dtype dtype, const cpu_span span, int64_t width,
                                        int64_t tiles, char *peaks) {
  PRECONDITION(tiles % LANES == 0);
  const int64_t bytes = width * float_bytes(dtype);
  vi32 highest = {0};
  for (int64_t tile = 0; tile < tiles; tile += LANES) {
    vi32 merged[LANES / 2];
    for (int i = 0; i < LANES / 2; i++) {
      const char *x = span.x + (tile + 2 * i) * bytes;
      merged[i] = merge_pair(dtype, scan_tile(dtype, x, bytes, span.ahead),
                             scan_tile(dtype, x + bytes, bytes, span.ahead));
    }
    EACH(round, __builtin_ctz(LANES / 2)) {
      const int pairs = LANES / 4 >> round;
      EACH(i, pairs) merged[i] = merge_pair(dtype, merged[2 * i], merged[2 * i + 1]);
    }
    const vi32 found = peaks_as_f32(dtype, merged[0]);
    highest = v_max_i32(highest, found);
    v_store(peaks + tile * 4, v_max_i32(found, v_load(peaks + tile * 4)));
  }
  return v_highest(highest);
}

/* For tiles that are one element wide, as with a scale for each column. */
CPU_SPECIALIZED uint32_t raise_each(fp8d_dtype dtype, const cpu_span span, int64_t count,
                                    char *peaks) {
  PRECONDITION(count % (2 * LANES) == 0);
  vi32 highest = {0};
  for (int64_t at = 0; at < count; at += 2 * LANES) {
    prefetch(span.x + at * float_bytes(dtype), span.ahead, 2 * LANES * float_bytes(dtype));
    EACH(i, 2) {
      const vi32 found = v_magnitude(v_load_floats(dtype, span.x, at + i * LANES));
      char *to = peaks + (at + i * LANES) * 4;
      highest = v_max_i32(highest, found);
      v_store(to, v_max_i32(v_load(to), found));
    }
  }
  return v_highest(highest);
}

CPU_SPECIALIZED uint32_t raise_peaks_of(fp8d_dtype dtype, const cpu_span *span, char *peaks) {
  const int64_t size = float_bytes(dtype);
  const int64_t width = span->width;
  int64_t tile = 0;
  int64_t highest = 0;
  if (width == 1) {
    tile = span->count - span->count % (2 * LANES);
    highest = raise_each(dtype, *span, tile, peaks);
  } else if (width * size >= VECTOR_BYTES && width * LANES <= span->count) {
    tile = span->count / width / LANES * LANES;
    /* The tiles of mx and of groups get code without an inner loop. */
    highest = width == 32    ? raise_together(dtype, *span, 32, tile, peaks)
              : width == 128 ? raise_together(dtype, *span, 128, tile, peaks)
                             : raise_together(dtype, *span, width, tile, peaks);
  }
  for (int64_t at = tile * width; at < span->count; at += width, tile++) {
    const int64_t bytes = fp8_min(width, span->count - at) * size;
    if (bytes < VECTOR_BYTES) {
      const cpu_span rest = cpu_span_part(span, at, span->count - at);
      return (uint32_t)fp8_max(highest, cpu_portable.raise_peaks(&rest, peaks + tile * 4));
    }
    const vi32 lanes = scan_tile(dtype, span->x + at * size, bytes, span->ahead);
    const uint32_t peak = dtype == FP8D_F32 ? v_highest(lanes) : v_highest_16_bit(dtype, lanes);
    cpu_raise_i32(peaks, tile, (int32_t)peak);
    highest = fp8_max(highest, peak);
  }
  return (uint32_t)highest;
}

static uint32_t raise_peaks(const cpu_span *span, void *peaks) {
  return CPU_BY_FLOAT(span->from, raise_peaks_of, span, peaks);
}

/* Several rows at once keep several reads from memory in flight, and share the update of `out`.
 * The processor follows these streams better by itself than with prefetches. */
CPU_SPECIALIZED void fold_some(fp8d_dtype dtype, const char *x, int rows, int64_t stride,
                               int64_t bytes, char *out) {
  PRECONDITION(bytes % LINE == 0);
  for (int64_t at = 0; at < bytes; at += LINE) {
    EACH(i, LINE / VECTOR_BYTES) {
      const int64_t place = at + i * VECTOR_BYTES;
      vi32 peaks = v_load(out + place);
      EACH(row, rows) peaks = raise_packed(dtype, peaks, x + row * stride + place);
      v_store(out + place, peaks);
    }
  }
}

CPU_SPECIALIZED void fold_rows_of(fp8d_dtype dtype, const cpu_span span, int64_t rows,
                                  int64_t stride) {
  enum { TOGETHER = 8 };
  const int64_t whole = span.count - span.count % (LINE / float_bytes(dtype));
  const int64_t bytes = whole * float_bytes(dtype);
  memset(span.out, 0, bytes);
  int64_t row = 0;
  for (; row + TOGETHER <= rows; row += TOGETHER)
    fold_some(dtype, span.x + row * stride, TOGETHER, stride, bytes, span.out);
  for (; row < rows; row++) fold_some(dtype, span.x + row * stride, 1, 0, bytes, span.out);
  if (whole == span.count) return;
  const cpu_span tail = cpu_span_part(&span, whole, span.count - whole);
  cpu_portable.fold_rows(&tail, rows, stride);
}

static void fold_rows(const cpu_span *span, int64_t rows, int64_t stride) {
  CPU_BY_FLOAT(span->from, fold_rows_of, *span, rows, stride);
}

/* fp8_scale_from_amax, lane by lane. */
CPU_SPECIALIZED vf32 scales_from_amaxes(const cpu_scale_rule *rule, vf32 given) {
  const vf32 epsilon = v_all_f32(rule->epsilon);
  const vf32 amaxes = (vf32)v_select(given < epsilon, (vi32)epsilon, (vi32)given);
  const vi32 magnitudes = v_magnitude(amaxes);
  const vi32 usable = (magnitudes > 0) & (magnitudes < (int32_t)FP8_F32_INF);
  const vi32 scales = v_min_i32((vi32)(rule->maximum / amaxes), (vi32)v_all_f32(FLT_MAX));
  return (vf32)v_select(usable, scales & v_all(rule->pow2 ? 0xFF800000 : ~0U), (vi32)v_all_f32(1));
}

CPU_SPECIALIZED void derive_whole(const cpu_scale_rule rule, bool mx, const char *amaxes,
                                  int64_t count, char *scales, char *inverses) {
  PRECONDITION(count % LANES == 0);
  for (int64_t at = 0; at < count; at += LANES) {
    const vf32 some = v_load_floats(FP8D_F32, amaxes, at);
    vi32 found;
    if (mx) {
      const vi32 bytes = mx_bytes(&rule, some);
      const vi32 packed = v_order_bytes(v_pack_lanes(bytes));
      found = mx_scales(bytes);
      if (inverses) memcpy(inverses + at, &packed, LANES);
    } else {
      found = (vi32)scales_from_amaxes(&rule, some);
      if (inverses) v_store(inverses + at * 4, (vi32)(1.0F / (vf32)found));
    }
    if (scales) v_store(scales + at * 4, found);
  }
}

static void derive(const cpu_scale_rule *rule, const char *amaxes, int64_t count, char *scales,
                   char *inverses) {
  const int64_t at = count - count % LANES;
  if (rule->mx) {
    derive_whole(*rule, true, amaxes, at, scales, inverses);
  } else {
    derive_whole(*rule, false, amaxes, at, scales, inverses);
  }
  if (at == count) return;
  cpu_portable.derive(rule, amaxes + at * 4, count - at, scales ? scales + at * 4 : NULL,
                      inverses ? inverses + at * (rule->mx ? 1 : 4) : NULL);
}

void TIERED(cpu_add_scales)(cpu_kernels *table) {
  table->raise_peaks = raise_peaks;
  table->fold_rows = fold_rows;
  table->derive = derive;
}
