/* The kernels in plain C. The SIMD tiers hand them whatever is rare: NaN, odd scales, odd tiles. */
#include <math.h>

#include "cpu/kernels.h"
#include "cpu/values.h"

static inline void tally(float x, float scale, uint8_t code, fp8_format format, fp8d_stats *stats) {
  const float decoded = fp8_decode(code, format);
  const float back = decoded * (1.0F / scale);
  if (!fp8_is_finite(x) || !fp8_is_finite(back)) {
    stats->nonfinite++;
    return;
  }
  const double error = fabsf(x - back);
  const fp8d_stats one = {.sum_squares = (double)x * x,
                          .error_squares = error * error,
                          .max_error = error,
                          .clipped = fp8_round_magnitude(cpu_magnitude(x * scale), format) >
                                     format.max_code,
                          .flushed = x != 0 && decoded == 0};
  fp8_stats_add(stats, &one);
}

CPU_SPECIALIZED void encode_from(fp8d_dtype from, cpu_span span, cpu_findings *findings,
                                 fp8d_stats *stats) {
  const fp8_format format = fp8_format_of(span.to);
  cpu_findings found = *findings;
  for (int64_t i = 0, tile = 0; i < span.count; tile++) {
    const float scale = cpu_get_f32(span.scales, tile);
    for (const int64_t end = fp8_min(span.count, i + span.width); i < end; i++) {
      const float x = cpu_get_float(from, span.x, i);
      const uint32_t magnitude = cpu_magnitude(x);
      const bool saturate = span.saturate && !(span.keep_inf && magnitude == FP8_F32_INF);
      const uint8_t code = span.noise
                               ? fp8_encode_stochastic(x * scale, span.noise[i], format, saturate)
                               : fp8_encode(x * scale, format, saturate);
      span.out[i] = (char)code;
      found.nonfinite |= magnitude >= FP8_F32_INF;
      if (magnitude > found.amax && magnitude <= FP8_F32_INF) found.amax = magnitude;
      if (stats) tally(x, scale, code, format, stats);
    }
  }
  *findings = found;
}

static void encode(const cpu_span *span, cpu_findings *findings, fp8d_stats *stats) {
  CPU_BY_FLOAT(span->from, encode_from, *span, findings, stats);
}

static void noise(uint64_t key, uint64_t first, int64_t count, uint16_t *out) {
  for (int64_t i = 0; i < count; i++) out[i] = fp8_noise(key, first + (uint64_t)i);
}

CPU_SPECIALIZED void decode_to(fp8d_dtype to, cpu_span span) {
  const fp8_format format = fp8_format_of(span.from);
  for (int64_t i = 0, tile = 0; i < span.count; tile++) {
    const float scale = cpu_get_f32(span.scales, tile);
    for (const int64_t end = fp8_min(span.count, i + span.width); i < end; i++)
      cpu_put_float(to, span.out, i, fp8_decode((uint8_t)span.x[i], format) * scale);
  }
}

static void decode(const cpu_span *span) { CPU_BY_FLOAT(span->to, decode_to, *span); }

CPU_SPECIALIZED bool multiply_from(fp8d_dtype from, cpu_span span, float factor) {
  bool nonfinite = false;
  for (int64_t i = 0; i < span.count; i++) {
    const float x = cpu_get_float(from, span.x, i);
    nonfinite |= !fp8_is_finite(x);
    cpu_put_float(span.to, span.out, i, x * factor);
  }
  return nonfinite;
}

static bool multiply(const cpu_span *span, float factor) {
  return CPU_BY_FLOAT(span->from, multiply_from, *span, factor);
}

CPU_SPECIALIZED uint32_t raise_peaks_of(fp8d_dtype from, cpu_span span, void *peaks) {
  int64_t highest = 0;
  for (int64_t i = 0, tile = 0; i < span.count; tile++) {
    int64_t peak = 0;
    for (const int64_t end = fp8_min(span.count, i + span.width); i < end; i++)
      peak = fp8_max(peak, cpu_magnitude(cpu_get_float(from, span.x, i)));
    cpu_raise_i32(peaks, tile, (int32_t)peak);
    highest = fp8_max(highest, peak);
  }
  return (uint32_t)highest;
}

static uint32_t raise_peaks(const cpu_span *span, void *peaks) {
  return CPU_BY_FLOAT(span->from, raise_peaks_of, *span, peaks);
}

static void fold_rows(const cpu_span *span, int64_t rows, int64_t stride) {
  memset(span->out, 0, span->count * fp8_dtype_bytes(span->from));
  for (int64_t row = 0; row < rows; row++) {
    const char *x = span->x + row * stride;
    for (int64_t i = 0; i < span->count && span->from == FP8D_F32; i++)
      cpu_raise_i32(span->out, i, cpu_get_i32(x, i) & (int32_t)FP8_F32_ABS);
    for (int64_t i = 0; i < span->count && span->from != FP8D_F32; i++)
      cpu_put_u16(span->out, i, fp8_max(cpu_get_u16(span->out, i), cpu_get_u16(x, i) & 0x7FFF));
  }
}

uint32_t cpu_amax_up_to(uint32_t limit, const char *x, fp8d_dtype dtype, int64_t count,
                        int64_t step) {
  uint32_t amax = 0;
  for (int64_t i = 0; i < count; i++) {
    const uint32_t magnitude = cpu_magnitude(cpu_get_float(dtype, x, i * step));
    if (magnitude > amax && magnitude <= limit) amax = magnitude;
  }
  return amax;
}

static void derive(const cpu_scale_rule *rule, const char *amaxes, int64_t count, char *scales,
                   char *inverses) {
  for (int64_t i = 0; i < count; i++) {
    const float amax = cpu_get_f32(amaxes, i);
    float scale;
    if (rule->mx) {
      const uint8_t byte = fp8_mx_byte(amax, rule->maximum, rule->mx_floor);
      scale = fp8_mx_scale(byte);
      if (inverses) inverses[i] = (char)byte;
    } else {
      scale = fp8_scale_from_amax(amax, rule->maximum, rule->epsilon, rule->pow2);
      if (inverses) cpu_put_f32(inverses, i, 1.0F / scale);
    }
    if (scales) cpu_put_f32(scales, i, scale);
  }
}

CPU_SPECIALIZED double sum_of(fp8d_dtype from, cpu_span span, float factor, bool squares) {
  double total = 0;
  for (int64_t i = 0; i < span.count; i++) {
    const double term = cpu_get_float(from, span.x, i) * factor;
    total += squares ? term * term : term;
  }
  return total;
}

static double sum(const cpu_span *span, float factor, bool squares) {
  return CPU_BY_FLOAT(span->from, sum_of, *span, factor, squares);
}

CPU_SPECIALIZED void reconcile_with(fp8d_dtype dtype, cpu_span span, const char *copy) {
  for (int64_t i = 0; i < span.count; i++) {
    const float held = cpu_get_float(dtype, copy, i);
    if (!cpu_rounds_to(dtype, cpu_get_f32(span.x, i), held)) cpu_put_f32(span.out, i, held);
  }
}

static void reconcile(const cpu_span *span, const char *copy, fp8d_dtype dtype) {
  CPU_BY_FLOAT(dtype, reconcile_with, *span, copy);
}

/* By squares, so that each cache line on either side is fetched once. */
CPU_SPECIALIZED void transpose(cpu_patch patch, int64_t size) {
  enum { SIDE = 32 };
  for (int64_t top = 0; top < patch.rows; top += SIDE) {
    const int64_t bottom = fp8_min(patch.rows, top + SIDE);
    for (int64_t col = 0; col < patch.cols; col++) {
      for (int64_t row = top; row < bottom; row++)
        memcpy(patch.to + (col * patch.to_stride + row) * size,
               patch.from + (row * patch.from_stride + col) * size, size);
    }
  }
}

static void transpose_bytes(const cpu_patch *patch) { transpose(*patch, 1); }
void cpu_transpose_words(const cpu_patch *patch) { transpose(*patch, 4); }

const cpu_kernels cpu_portable = {.encode = encode,
                                  .encode_stochastic = encode,
                                  .noise = noise,
                                  .decode = decode,
                                  .multiply = multiply,
                                  .raise_peaks = raise_peaks,
                                  .fold_rows = fold_rows,
                                  .derive = derive,
                                  .sum = sum,
                                  .adam = cpu_portable_adam,
                                  .sgd = cpu_portable_sgd,
                                  .reconcile = reconcile,
                                  .transpose_bytes = transpose_bytes,
                                  .fp4 = &cpu_portable_fp4};
