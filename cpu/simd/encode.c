/* Floats to FP8, and the statistics of what that loses. This is the general loop, which multiplies
 * in f32; encode_table.c is tried first where no statistics are wanted. Inf and NaN cost the loop
 * nothing: they show in the largest magnitude, which it has to find anyway. */
#include "cpu/simd/encoder.h"

/* Squares are summed in f32 for a few blocks, too few to lose 1e-6, and then in f64. */
typedef struct running_sums {
  vf32 recent_squares, recent_errors;
  vf64 squares, errors;
  vi32 max_error;
  int64_t in_range, zeros_in, zeros_out; /* elements */
} running_sums;

enum { BLOCKS_IN_F32 = 4 };
_Static_assert(BLOCKS_IN_F32 % BLOCKS == 0, "the sums are widened between steps");

CPU_SPECIALIZED void sum_errors(running_sums *sums, const encoder *to, const block *in,
                                const vf32 scales[4], const vf32 values[4]) {
  const vi32 most = (vi32)(to->shrink * to->format.max);
  vf32 squares = {0};
  vf32 errors = {0};
  EACH(i, 4) {
    /* If this overflows, so do the sums, and the portable kernel takes over. */
    const vf32 inverses = 1.0F / scales[i] * (1.0F / to->shrink);
    const vf32 error = in->magnitudes[i] - (vf32)v_min_i32((vi32)values[i], most) * inverses;
    squares = v_fma(in->magnitudes[i], in->magnitudes[i], squares);
    errors = v_fma(error, error, errors);
    sums->max_error = v_max_i32(sums->max_error, v_magnitude(error));
  }
  sums->recent_squares += squares;
  sums->recent_errors += errors;
}

CPU_SPECIALIZED void count_codes(running_sums *sums, const encoder *to, const block *in,
                                 vi32 codes) {
  sums->in_range += v_count_equal_bytes(codes, v_min_u8(codes, v_all_bytes(to->format.max_code)));
  sums->zeros_out += v_count_equal_bytes(codes, v_all(0));
  sums->zeros_in += v_count_equal_bytes(in->nonzero, v_all(0));
}

CPU_SPECIALIZED void widen_sums(running_sums *sums) {
  sums->squares = v_add_widened(sums->squares, sums->recent_squares);
  sums->errors = v_add_widened(sums->errors, sums->recent_errors);
  sums->recent_squares = sums->recent_errors = (vf32){0};
}

CPU_SPECIALIZED fp8d_stats stats_of(running_sums *sums, int64_t count) {
  widen_sums(sums);
  return (fp8d_stats){.sum_squares = v_total(sums->squares),
                      .error_squares = v_total(sums->errors),
                      .max_error = fp8_from_bits(v_highest(sums->max_error)),
                      .clipped = (double)(count - sums->in_range),
                      .flushed = (double)(sums->zeros_out - sums->zeros_in)};
}

/* Returns the largest |x| as bits, and sets `stats` unless it is NULL. */
CPU_SPECIALIZED uint32_t encode_loop(fp8d_dtype from, const cpu_span span, scale_pattern pattern,
                                     fp8d_stats *stats) {
  PRECONDITION(is_regular(&span));
  const encoder to = encoder_of(&span);
  const bool shuffled = from == FP8D_BF16 && pattern != SCALE_PER_ELEMENT;
  const store_mode stores = store_mode_of(&span);
  scale_reader reader = start_scales(&span, pattern);
  running_sums sums = {0};
  vi32 peak = {0};
  for (int64_t at = 0; at < span.count; at += STEP) {
    const char *x = span.x + at * float_bytes(from);
    prefetch(x, span.ahead, STEP * float_bytes(from));
    vi32 codes[BLOCKS];
    vi32 signs[BLOCKS];
    EACH(i, BLOCKS) {
      vf32 scales[4];
      vf32 values[4];
      next_scales(&reader, pattern, i, scales);
      const block in = load_block(from, shuffled, x + i * BLOCK * float_bytes(from), &peak);
      codes[i] = round_block(&to, &in, scales, values);
      signs[i] = in.signs;
      if (!stats) continue;
      sum_errors(&sums, &to, &in, scales, values);
      count_codes(&sums, &to, &in, codes[i]);
    }
    finish_codes(&to, shuffled, codes, signs);
    v_write(span.out + at, codes, BLOCKS, stores);
    if (stats && (at + STEP) % (BLOCKS_IN_F32 * BLOCK) == 0) widen_sums(&sums);
  }
  if (stats) *stats = stats_of(&sums, span.count);
  return from == FP8D_BF16 ? v_highest_16_bit(from, peak) : v_highest(peak);
}

CPU_SPECIALIZED uint32_t encode_from(fp8d_dtype from, const cpu_span *span, fp8d_stats *stats) {
  if (span->width >= span->count) return encode_loop(from, *span, ONE_SCALE, stats);
  return span->width == 1 ? encode_loop(from, *span, SCALE_PER_ELEMENT, stats)
                          : encode_loop(from, *span, SCALE_PER_TILE, stats);
}

CPU_SPECIALIZED uint32_t encode_plain_from(fp8d_dtype from, const cpu_span *span) {
  if (!span->scanned || span->width == 1) return encode_from(from, span, NULL);
  /* The amax is known. With its result unused, this copy of the loop does not search for it. */
  encode_loop(from, *span, SCALE_PER_TILE, NULL);
  return 0;
}

static bool encode_plain(const cpu_span *span, reports to) {
  uint32_t peak = 0;
  const int64_t done = TIERED(cpu_encode_by_table)(span, &peak);
  if (done < span->count) {
    const cpu_span rest = done ? cpu_span_part(span, done, span->count - done) : *span;
    peak = fp8_max(peak, CPU_BY_FLOAT(span->from, encode_plain_from, &rest));
  }
  if (peak >= FP8_F32_INF) return false;
  if (peak > to.findings->amax) to.findings->amax = peak;
  return true;
}

/* Leaves to the portable kernel whatever f32 cannot sum, Inf and NaN among it, and overflows that
 * do not saturate, whose errors are not finite. */
static bool encode_with_stats(const cpu_span *span, reports to) {
  fp8d_stats stats;
  const uint32_t peak = CPU_BY_FLOAT(span->from, encode_from, span, &stats);
  if (peak != 0 && !is_safe_in_f32(stats.sum_squares)) return false;
  if (stats.max_error != 0 && !is_safe_in_f32(stats.error_squares)) return false;
  if (stats.clipped > 0 && !span->saturate) return false;
  if (peak > to.findings->amax) to.findings->amax = peak;
  fp8_stats_add(to.stats, &stats);
  return true;
}

static void encode(const cpu_span *span, cpu_findings *findings, fp8d_stats *stats) {
  TIERED(cpu_cast_span)(span, stats ? encode_with_stats : encode_plain, (reports){findings, stats});
}

void TIERED(cpu_add_encode)(cpu_kernels *table) { table->encode = encode; }
