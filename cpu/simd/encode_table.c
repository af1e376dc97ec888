/* bf16 to FP8 without leaving 16-bit lanes, wherever many elements meet one scale's mantissa: in
 * long or tall tiles, and under powers of two.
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

/* In every quarter. They leave out the upper mantissa bits of the scale, which the offset adds. */
FP8_SPECIALIZED vi32 find_nudges(const encoder *to, float scale) {
  const uint32_t one = fp8_bits(1);
  const uint32_t fraction = fp8_bits(scale) & MANTISSA;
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

/* The input that would give code 0 is this, less the upper half of the scale. */
FP8_SPECIALIZED uint32_t offset_of(const encoder *to, uint8_t first_nudge) {
  /* The lookup also puts the first nudge in the upper byte of every lane. */
  return ((254 - to->format.bias - SPARE_BINADES) << 7) + NUDGE_BIAS + (first_nudge << 8);
}

typedef struct table {
  vi32 nudges;
  uint32_t offset;
} table;

/* As round_block, with a scale for each half. Returns false if a result may be subnormal. */
FP8_SPECIALIZED bool look_up_block(const encoder *to, table by, const block *in,
                                   const float scales[2], vi32 *codes) {
  const int spare_codes = SPARE_BINADES << to->format.mantissa_bits;
  vi32 halves[2];
  EACH(i, 2) {
    const vi32 buckets = (vi32)((vu16)in->halves[i] >> 3 & (BUCKETS - 1));
    const vi32 nudged = (vi32)((vu16)in->halves[i] + (vu16)v_look_up(by.nudges, buckets));
    halves[i] = v_minus_u16(nudged, v_all_halves(by.offset - (fp8_bits(scales[i]) >> 16)));
  }
  const vi32 raised = pack_codes(to, halves);
  *codes = v_minus_u8(raised, v_all_bytes(spare_codes));
  /* Adding 127 makes 1 the least signed byte, and 0 the largest. */
  const vi32 first_normal = v_all_bytes(spare_codes + (1 << to->format.mantissa_bits) + 127);
  return !v_any_less_i8((vi32)((vu8)raised + 127), first_normal);
}

typedef struct progress {
  vi32 peak;
  int64_t at, patience; /* after that many misses, trying costs more than it saves */
} progress;

FP8_SPECIALIZED void encode_until(const encoder *to, const fp8_span *span, table by,
                                  scale_reader reader, scale_pattern pattern, int64_t end,
                                  progress *now) {
  const bool stream = may_stream(span);
  for (; now->at < end; now->at += BLOCK) {
    prefetch(span->x + now->at * 2, span->ahead, BLOCK * 2);
    const block in = load_block(FP8D_BF16, true, span->x + now->at * 2, &now->peak);
    float scales[2];
    EACH(i, 2) scales[i] = next_scale(&reader, pattern, i * BLOCK / 2);
    vi32 codes;
    if (__builtin_expect(now->patience <= 0 || !look_up_block(to, by, &in, scales, &codes), 0)) {
      vf32 wide_scales[4];
      vf32 unused[4];
      EACH(i, 4) wide_scales[i] = v_all_f32(scales[i / 2]);
      codes = round_block(to, &in, wide_scales, unused);
      now->patience--;
    }
    v_write(span->out + now->at, finish_codes(to, true, codes, in.signs), stream);
  }
}

static progress start(const fp8_span *span) {
  return (progress){.patience = span->count / BLOCK / 8 + 2};
}

FP8_SPECIALIZED uint32_t with_one_table(const fp8_span span, scale_pattern pattern) {
  const encoder to = encoder_of(&span);
  const scale_reader reader = start_scales(&span);
  const vi32 nudges = find_nudges(&to, reader.scale);
  const table by = {nudges, offset_of(&to, (uint8_t)nudges[0])};
  progress now = start(&span);
  encode_until(&to, &span, by, reader, pattern, span.count, &now);
  return v_highest_bf16(now.peak);
}

/* Tall tiles repay a table each, which the first of their rows makes. */
static uint32_t with_memo(const fp8_span *given) {
  const fp8_span span = *given;
  const encoder to = encoder_of(&span);
  progress now = start(&span);
  for (int64_t tile = 0; now.at < span.count; tile++) {
    const scale_reader reader = {.scale = fp8_get_f32(span.scales, tile)};
    char *kept = span.memo->tiles[tile];
    if (!span.memo->filled) {
      const vi32 nudges = find_nudges(&to, reader.scale);
      memcpy(kept, &nudges, BUCKETS);
    }
    const table by = {v_load_to_quarters(kept), offset_of(&to, (uint8_t)kept[0])};
    encode_until(&to, &span, by, reader, ONE_SCALE, fp8_min(span.count, now.at + span.width), &now);
  }
  span.memo->filled = true;
  return v_highest_bf16(now.peak);
}

bool TIERED(fp8_encode_by_table)(const fp8_span *span, uint32_t *peak) {
  if (span->from != FP8D_BF16 || span->width == 1) return false;
  if (span->memo && span->width % BLOCK == 0) {
    if (!span->memo->filled && !TIERED(fp8_scales_are_tame)(span, 0)) return false;
    *peak = with_memo(span);
    return true;
  }
  if (span->count < LONG_TILE || !TIERED(fp8_scales_are_tame)(span, MANTISSA)) return false;
  *peak = span->width >= span->count ? with_one_table(*span, ONE_SCALE)
                                     : with_one_table(*span, SCALE_PER_TILE);
  return true;
}
