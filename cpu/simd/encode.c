/* Floats to FP8, and the statistics of what that loses. This is the general loop, which works
 * in f32; where no statistics are wanted, encode_table.c and encode_bf16.c are tried first. Inf and
 * NaN cost the loop nothing: they show in the largest magnitude, which it has to find anyway. */
#include "cpu/simd/encoder.h"

/* Squares are summed in f32 for a few blocks, too few to lose 1e-6, and then in f64. */
typedef struct running_sums {
  vf32 recent_squares[2], recent_errors[2];
  vf64 squares, errors;
  vi32 max_error;
  vu8 recent_flushed; /* a count in each byte */
  vi32 flushed;
  int64_t clipped;
} running_sums;

enum { BLOCKS_IN_F32 = 4 };
_Static_assert(BLOCKS_IN_F32 % BLOCKS == 0, "the sums are widened between steps");

/* Counts the codes that are past the format's last, and limits their values. Most blocks have none,
 * or else most have some, so the branch is predicted. */
CPU_SPECIALIZED void clip_values(running_sums *sums, const encoder *to, vi32 codes,
                                 vf32 values[4]) {
  const int in_range =
      v_count_equal_bytes(codes, v_min_u8(codes, v_all_bytes(to->format.max_code)));
  if (__builtin_expect(in_range == BLOCK, true)) return;
  sums->clipped += BLOCK - in_range;
  EACH(i, 4) values[i] = (vf32)v_min_i32((vi32)values[i], (vi32)(to->shrink * to->format.max));
}

/* `inverses` undo both the scales and the encoder's `shrink`. If they overflow, so do the sums, and
 * the portable kernel takes over. */
CPU_SPECIALIZED void sum_errors(running_sums *sums, const block *in, const vf32 inverses[4],
                                const vf32 values[4], vi32 codes) {
  vf32 errors[4];
  EACH(i, 4) {
    const vf32 x = in->magnitudes[i];
    errors[i] = x - values[i] * inverses[i];
    sums->recent_squares[i % 2] = v_fma(x, x, sums->recent_squares[i % 2]);
    sums->recent_errors[i % 2] = v_fma(errors[i], errors[i], sums->recent_errors[i % 2]);
  }
  EACH(i, 4) sums->max_error = v_raise_to_magnitudes(sums->max_error, errors[i]);
  sums->recent_flushed += (vu8)v_minus_u8(v_min_u8(in->nonzero, v_all_bytes(1)), codes);
}

CPU_SPECIALIZED void widen_sums(running_sums *sums) {
  sums->squares = v_add_widened(sums->squares, sums->recent_squares[0] + sums->recent_squares[1]);
  sums->errors = v_add_widened(sums->errors, sums->recent_errors[0] + sums->recent_errors[1]);
  EACH(i, 2) sums->recent_squares[i] = sums->recent_errors[i] = (vf32){0};
  /* The product adds up each word's two bytes in its upper one. */
  const vu16 pairs = (vu16)v_low_product_u16((vi32)sums->recent_flushed, v_all_u16(0x0101)) >> 8;
  sums->flushed += v_dot_i16((vi32)pairs, v_all_u16(1));
  sums->recent_flushed = (vu8){0};
}

CPU_SPECIALIZED fp8d_stats stats_of(running_sums *sums) {
  widen_sums(sums);
  const vf32 flushed = __builtin_convertvector(sums->flushed, vf32);
  return (fp8d_stats){.sum_squares = v_total(sums->squares),
                      .error_squares = v_total(sums->errors),
                      .max_error = fp8_from_bits(v_highest(sums->max_error)),
                      .clipped = (double)sums->clipped,
                      .flushed = v_total(v_add_widened((vf64){0}, flushed))};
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
      vf32 inverses[4];
      EACH(j, 4) inverses[j] = 1.0F / scales[j] * (1.0F / to.shrink);
      clip_values(&sums, &to, codes[i], values);
      sum_errors(&sums, &in, inverses, values, codes[i]);
    }
    finish_codes(&to, shuffled, codes, signs);
    v_write(span.out + at, codes, BLOCKS, stores);
    if (stats && (at + STEP) % (BLOCKS_IN_F32 * BLOCK) == 0) widen_sums(&sums);
  }
  if (stats) *stats = stats_of(&sums);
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

static uint32_t encode_by_arithmetic(const cpu_span *span) {
  uint32_t peak = 0;
  if (span->from == FP8D_BF16 && span->width > 1 && TIERED(cpu_encode_bf16)(span, &peak))
    return peak;
  return CPU_BY_FLOAT(span->from, encode_plain_from, span);
}

static bool encode_plain(const cpu_span *span, reports to) {
  uint32_t peak = 0;
  const int64_t done = TIERED(cpu_encode_by_table)(span, &peak);
  if (done == 0) {
    peak = encode_by_arithmetic(span);
  } else if (done < span->count) {
    const cpu_span rest = cpu_span_part(span, done, span->count - done);
    peak = fp8_max(peak, encode_by_arithmetic(&rest));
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
  const bool is_exact =
      stats.max_error == 0 && stats.error_squares == 0; /* a NaN shows in the sum */
  if (!is_exact && !is_safe_in_f32(stats.error_squares)) return false;
  if (stats.clipped > 0 && !span->saturate) return false;
  if (peak > to.findings->amax) to.findings->amax = peak;
  fp8_stats_add(to.stats, &stats);
  return true;
}

static void encode(const cpu_span *span, cpu_findings *findings, fp8d_stats *stats) {
  TIERED(cpu_cast_span)(span, stats ? encode_with_stats : encode_plain, (reports){findings, stats});
}

void TIERED(cpu_add_encode)(cpu_kernels *table) { table->encode = encode; }
