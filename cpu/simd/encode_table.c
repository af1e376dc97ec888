/* bf16 to FP8 without leaving 16-bit lanes, for scales that share a mantissa: one scale, or powers
 * of two.
 *
 * Where the result is a normal number, its rounding then depends on the input's seven mantissa
 * bits alone. Among eight neighbouring mantissas the code rises at most once. So for each such
 * bucket there is a nudge that makes (bits + nudge) >> shift rise at that very place, and the 16
 * nudges fit one byte lookup. A block with a subnormal result takes the usual way. */
#include "cpu/simd/encoder.h"

enum {
  BUCKETS = 16,
  NUDGE_BIAS = 32,  /* keeps nudges positive */
  SPARE_BINADES = 4 /* below the subnormal ones, where everything becomes 0 */
};

bool TIERED(fp8_suits_table)(const fp8_span *span) {
  if (span->from != FP8D_BF16 || span->width == 1 || span->count < LONG_TILE) return false;
  /* Scales are normal, and too small to lift a subnormal input above 0. */
  const uint32_t least = 1U << 23;
  const uint32_t range = fp8_bits(0x1p100F) - least;
  const uint32_t first = fp8_get_i32(span->scales, 0);
  const int64_t tiles = span->width >= span->count ? 1 : fp8_ceil_div(span->count, span->width);
  int64_t tile = 0;
  for (; tile + LANES <= tiles; tile += LANES) {
    const vu32 bits = (vu32)v_load(span->scales + tile * 4);
    if (v_any_less_i8(((bits ^ first) << 9 != 0) | (bits - least >= range), v_all(0))) return false;
  }
  for (; tile < tiles; tile++) {
    const uint32_t bits = fp8_get_i32(span->scales, tile);
    if ((bits ^ first) << 9 != 0 || bits - least >= range) return false;
  }
  return true;
}

/* In every quarter. They leave out the upper mantissa bits of the scale, which the offset adds. */
FP8_SPECIALIZED vi32 find_nudges(const encoder *to, float scale) {
  const uint32_t one = fp8_bits(1);
  const uint32_t fraction = fp8_bits(scale) & 0x7FFFFF;
  const int32_t step = 1 << (16 + to->shift);
  int32_t nudges[4];
  EACH(part, BUCKETS / LANES) {
    vi32 nudge = v_all(0);
    EACH(i, 8) {
      const vi32 mantissas = (v_lane_numbers() + part * LANES) * 8 + i;
      const vi32 product =
          (vi32)((vf32)(mantissas << 16 | (int32_t)one) * fp8_from_bits(one | fraction));
      const vi32 odd = product >> (16 + to->shift) & 1;
      const vi32 rounded = (product + odd + (step / 2 - 1)) & -step;
      nudge = v_max_i32(nudge, (rounded >> 16) - mantissas);
    }
    nudge += NUDGE_BIAS - (int32_t)((one | fraction) >> 16);
    const vi32 bytes = v_order_bytes(v_pack_lanes(nudge));
    EACH(i, LANES / 4) nudges[part * LANES / 4 + i] = bytes[i];
  }
  return v_all_quarters(nudges[0], nudges[1], nudges[2], nudges[3]);
}

typedef struct table {
  vi32 nudges, spare_codes, first_normal;
  uint32_t offset; /* less the upper half of the scale, this is the input that would give code 0 */
} table;

FP8_SPECIALIZED table table_of(const encoder *to, float scale) {
  const vi32 nudges = find_nudges(to, scale);
  const int spare_codes = SPARE_BINADES << to->format.mantissa_bits;
  /* The lookup also puts the first nudge in the upper byte of every lane. */
  const int32_t surplus = NUDGE_BIAS + ((nudges[0] & 0xFF) << 8);
  return (table){.nudges = nudges,
                 .spare_codes = v_all_bytes(spare_codes),
                 .first_normal = v_all_bytes(spare_codes + (1 << to->format.mantissa_bits) + 127),
                 .offset = ((254 - to->format.bias - SPARE_BINADES) << 7) + surplus};
}

/* As round_block, with a scale for each half. Returns false if a result may be subnormal. */
FP8_SPECIALIZED bool look_up_block(const encoder *to, const table *by, const block *in,
                                   const float scales[2], vi32 *codes) {
  vu16 halves[2];
  EACH(i, 2) {
    const vi32 buckets = (vi32)((vu16)in->halves[i] >> 3 & (BUCKETS - 1));
    const vi32 nudged = (vi32)((vu16)in->halves[i] + (vu16)v_look_up(by->nudges, buckets));
    halves[i] = (vu16)v_minus_u16(nudged, v_all_halves(by->offset - (fp8_bits(scales[i]) >> 16)));
  }
  const vi32 raised = v_pack_u8((vi32)(halves[0] >> to->shift), (vi32)(halves[1] >> to->shift));
  *codes = v_minus_u8(raised, by->spare_codes);
  /* Adding 127 makes 1 the least signed byte, and 0 the largest. */
  return !v_any_less_i8((vi32)((vu8)raised + 127), by->first_normal);
}

FP8_SPECIALIZED uint32_t table_loop(const fp8_span span, scale_pattern pattern) {
  const encoder to = encoder_of(&span);
  const bool stream = may_stream(&span);
  scale_reader reader = start_scales(&span);
  const table by = table_of(&to, reader.scale);
  int64_t patience = span.count / BLOCK / 8 + 2; /* misses cost more than not trying */
  vi32 peak = {0};
  for (int64_t at = 0; at < span.count; at += BLOCK) {
    prefetch(span.x + at * 2, span.ahead, BLOCK * 2);
    const block in = load_block(FP8D_BF16, true, span.x + at * 2, &peak);
    float scales[2];
    EACH(i, 2) scales[i] = next_scale(&reader, pattern, i * BLOCK / 2);
    vi32 codes;
    if (__builtin_expect(patience <= 0 || !look_up_block(&to, &by, &in, scales, &codes), false)) {
      vf32 wide_scales[4];
      vf32 unused[4];
      EACH(i, 4) wide_scales[i] = v_all_f32(scales[i / 2]);
      codes = round_block(&to, &in, wide_scales, unused);
      patience--;
    }
    v_write(span.out + at, finish_codes(&to, true, codes, in.signs), stream);
  }
  return peak_bits(true, peak);
}

uint32_t TIERED(fp8_encode_by_table)(const fp8_span *span) {
  return span->width >= span->count ? table_loop(*span, ONE_SCALE)
                                    : table_loop(*span, SCALE_PER_TILE);
}
