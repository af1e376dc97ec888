/* FP8 to floats. The first 16 codes, which hold the subnormal ones and a binade of normal ones, are
 * looked up as bf16. Every other code is one of those with a larger exponent. */
#include "cpu/simd/cast.h"

typedef struct decoder {
  vf32 first_values[2];
  vi32 mantissa, least_normal;
  vi32 mask, flip, last_finite; /* the first two turn Inf and NaN into the largest bytes */
  int shift;
} decoder;

FP8_SPECIALIZED decoder decoder_of(fp8d_dtype dtype) {
  const fp8_format format = fp8_format_of(dtype);
  const float step = fp8_from_bits((uint32_t)(128 - format.bias - format.mantissa_bits) << 23);
  const vf32 numbers = __builtin_convertvector(v_lane_numbers(), vf32);
  return (decoder){.first_values = {numbers * step, (numbers + (float)LANES) * step},
                   .mantissa = v_all_bytes((1 << format.mantissa_bits) - 1),
                   .least_normal = v_all_bytes(1 << format.mantissa_bits),
                   .mask = v_all_bytes(format.unsigned_zero ? 0xFF : 0x7F),
                   .flip = v_all_bytes(format.unsigned_zero ? 0x7F : 0),
                   .last_finite = v_all_bytes(format.unsigned_zero ? 0xFE : format.max_code),
                   .shift = 7 - format.mantissa_bits};
}

/* The bytes of the first values times a scale, in every quarter. */
typedef struct table {
  vi32 low, high;
} table;

FP8_SPECIALIZED table table_of(const decoder *from, float scale) {
  const vi32 halves = v_to_bf16(from->first_values[0] * scale, from->first_values[1] * scale);
  const vi32 split =
      v_look_up(halves, v_all_quarters(0x06040200, 0x0E0C0A08, 0x07050301, 0x0F0D0B09));
  return (table){v_pick_lanes(split, v_all_quarters(0, 1, 4, 5)),
                 v_pick_lanes(split, v_all_quarters(2, 3, 6, 7))};
}

/* Sets `halves` to the bf16 of the lower and the upper codes of each quarter. Unless `drops` is
 * NULL, each is first lowered by that much, but for zeros. */
FP8_SPECIALIZED void look_up_codes(const decoder *from, table values, vi32 codes, const vi32 *drops,
                                   vi32 halves[2]) {
  const vi32 magnitudes = codes & v_all_bytes(0x7F);
  const vi32 places = v_min_u8(magnitudes, (codes & from->mantissa) | from->least_normal);
  const vi32 exponents = (vi32)((vu8)magnitudes - (vu8)places);
  const vi32 signs = (vi32)((vu16)(codes ^ magnitudes) >> from->shift);
  const vi32 low = v_look_up(values.low, places);
  const vi32 high = v_look_up(values.high, places);
  EACH(i, 2) {
    const vi32 first = i ? v_zip_high_bytes(low, high) : v_zip_low_bytes(low, high);
    const vi32 rest = i ? v_zip_high_bytes(exponents, signs) : v_zip_low_bytes(exponents, signs);
    halves[i] = (vi32)((vu16)(drops ? v_minus_u16(first, drops[i]) : first) +
                       (vu16)v_low_product_u16(rest, v_all_halves(1 << from->shift)));
  }
}

FP8_SPECIALIZED vi32 load_codes(const decoder *from, const fp8_span *span, int64_t at,
                                vi32 *highest) {
  prefetch(span->x + at, span->ahead, BLOCK);
  const vi32 codes = v_load(span->x + at);
  *highest = v_max_u8(*highest, (codes & from->mask) ^ from->flip);
  return codes;
}

/* Returns whether all codes are finite. */
FP8_SPECIALIZED bool decode_loop(fp8d_dtype to, const fp8_span span, scale_pattern pattern) {
  const decoder from = decoder_of(span.from);
  const table values = table_of(&from, 1);
  const bool stream = may_stream(&span);
  scale_reader reader = start_scales(&span);
  vi32 highest = from.last_finite;
  for (int64_t at = 0; at < span.count; at += BLOCK) {
    vi32 halves[2];
    vf32 products[4];
    look_up_codes(&from, values, v_spread_bytes(load_codes(&from, &span, at, &highest)), NULL,
                  halves);
    next_scales(&reader, pattern, products);
    EACH(i, 4) products[i] *= v_widen_bf16(halves[i / 2], i % 2);
    v_write_block(to, span.out + at * float_bytes(to), products, stream);
  }
  return v_count_equal_bytes(highest, from.last_finite) == VECTOR_BYTES;
}

/* To bf16, a tame scale goes into the table, and nothing is left to multiply or round. */
static bool decode_with_table_per_tile(const fp8_span *given) {
  const fp8_span span = *given;
  const decoder from = decoder_of(span.from);
  const bool stream = may_stream(&span);
  vi32 highest = from.last_finite;
  for (int64_t at = 0, tile = 0; at < span.count; tile++) {
    const table values = table_of(&from, fp8_get_f32(span.scales, tile));
    for (const int64_t end = fp8_min(span.count, at + span.width); at < end; at += BLOCK) {
      vi32 halves[2];
      const vi32 codes = v_spread_halves(load_codes(&from, &span, at, &highest));
      look_up_codes(&from, values, codes, NULL, halves);
      EACH(i, 2) v_write(span.out + at * 2 + i * VECTOR_BYTES, halves[i], stream);
    }
  }
  return v_count_equal_bytes(highest, from.last_finite) == VECTOR_BYTES;
}

/* Scales that share a mantissa, as those of mx do, share the table of the largest such scale. */
static bool decode_with_one_table(const fp8_span *given) {
  const fp8_span span = *given;
  const decoder from = decoder_of(span.from);
  const bool stream = may_stream(&span);
  scale_reader reader = start_scales(&span);
  const uint32_t largest = fp8_bits(0x1p100F) | (fp8_bits(reader.scale) & MANTISSA);
  const table values = table_of(&from, fp8_from_bits(largest));
  vi32 highest = from.last_finite;
  for (int64_t at = 0; at < span.count; at += BLOCK) {
    vi32 drops[2];
    vi32 halves[2];
    EACH(i, 2) {
      const float scale = next_scale(&reader, SCALE_PER_TILE, i * BLOCK / 2);
      drops[i] = v_all_halves((largest - fp8_bits(scale)) >> 16);
    }
    const vi32 codes = v_spread_halves(load_codes(&from, &span, at, &highest));
    look_up_codes(&from, values, codes, drops, halves);
    EACH(i, 2) v_write(span.out + at * 2 + i * VECTOR_BYTES, halves[i], stream);
  }
  return v_count_equal_bytes(highest, from.last_finite) == VECTOR_BYTES;
}

static bool decode_blocks(const fp8_span *span, reports to) {
  (void)to;
  if (span->width == 1) return FP8_BY_FLOAT(span->to, decode_loop, *span, SCALE_PER_ELEMENT);
  if (span->to == FP8D_BF16) {
    const bool one_tile = span->width >= span->count;
    if (!one_tile && TIERED(fp8_scales_are_tame)(span, MANTISSA))
      return decode_with_one_table(span);
    if ((one_tile || span->width % BLOCK == 0) && TIERED(fp8_scales_are_tame)(span, 0))
      return decode_with_table_per_tile(span);
  }
  return FP8_BY_FLOAT(span->to, decode_loop, *span, SCALE_PER_TILE);
}

static void decode(const fp8_span *span) {
  TIERED(fp8_cast_span)(span, decode_blocks, (reports){0});
}

void TIERED(fp8_add_decode)(fp8_kernels *kernels) { kernels->decode = decode; }
