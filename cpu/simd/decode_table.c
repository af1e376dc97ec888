/* FP8 to bf16 with the scale in a table, so that nothing is left to multiply or round. The first 16
 * codes, which hold the subnormal ones and a binade of normal ones, are looked up. Every other code
 * is one of those with a larger exponent. */
#include "cpu/simd/decoder.h"

typedef struct decoder {
  vf32 first_values[2];
  vi32 mantissa, least_normal;
  int shift;
} decoder;

CPU_SPECIALIZED decoder decoder_of(fp8d_dtype dtype) {
  const fp8_format format = fp8_format_of(dtype);
  const float step = fp8_from_bits((uint32_t)(128 - format.bias - format.mantissa_bits) << 23);
  const vf32 numbers = __builtin_convertvector(v_lane_numbers(), vf32);
  return (decoder){.first_values = {numbers * step, (numbers + (float)LANES) * step},
                   .mantissa = v_all_bytes((1 << format.mantissa_bits) - 1),
                   .least_normal = v_all_bytes(1 << format.mantissa_bits),
                   .shift = 7 - format.mantissa_bits};
}

/* The bytes of the first values times a scale, in every quarter. */
typedef struct table {
  vi32 low, high;
} table;

CPU_SPECIALIZED table table_of(const decoder *from, float scale) {
  const vi32 halves = v_to_bf16(from->first_values[0] * scale, from->first_values[1] * scale);
  const vi32 split =
      v_look_up(halves, v_all_quarters(0x06040200, 0x0E0C0A08, 0x07050301, 0x0F0D0B09));
  return (table){v_pick_lanes(split, v_all_quarters(0, 1, 4, 5)),
                 v_pick_lanes(split, v_all_quarters(2, 3, 6, 7))};
}

/* Sets `halves` to the bf16 of the lower and the upper codes of each quarter. Unless `drops` is
 * NULL, each is first lowered by that much, but for zeros. */
CPU_SPECIALIZED void look_up_codes(const decoder *from, table values, vi32 codes, const vi32 *drops,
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

CPU_SPECIALIZED void decode_step(const decoder *from, table values, const cpu_span *span,
                                 int64_t at, const vi32 *drops, code_watch *watch, way_out way) {
  vi32 halves[2 * BLOCKS];
  prefetch(span->x + at, span->ahead, STEP);
  EACH(i, BLOCKS) {
    const vi32 codes = v_spread_halves(load_codes(watch, span->x + at + i * BLOCK));
    look_up_codes(from, values, codes, drops ? drops + 2 * i : NULL, halves + 2 * i);
  }
  v_write(span->out + at * 2, halves, 2 * BLOCKS, way);
}

bool TIERED(cpu_decode_with_table_per_tile)(const cpu_span *given) {
  const cpu_span span = *given;
  const decoder from = decoder_of(span.from);
  const way_out way = way_out_of(&span);
  code_watch watch = watch_codes(span.from);
  for (int64_t at = 0, tile = 0; at < span.count; tile++) {
    const table values = table_of(&from, cpu_get_f32(span.scales, tile));
    for (const int64_t end = fp8_min(span.count, at + span.width); at < end; at += STEP)
      decode_step(&from, values, &span, at, NULL, &watch, way);
  }
  return all_were_finite(&watch);
}

/* The table is that of the largest such scale. */
bool TIERED(cpu_decode_with_one_table)(const cpu_span *given) {
  const cpu_span span = *given;
  const decoder from = decoder_of(span.from);
  const way_out way = way_out_of(&span);
  scale_reader reader = start_scales(&span, SCALE_PER_TILE);
  const float largest = fp8_from_bits(fp8_bits(0x1p90F) | (fp8_bits(reader.scale) & MANTISSA));
  const table values = table_of(&from, largest);
  code_watch watch = watch_codes(span.from);
  for (int64_t at = 0; at < span.count; at += STEP) {
    vi32 drops[2 * BLOCKS];
    EACH(i, 2 * BLOCKS) {
      const float scale = next_scale(&reader, SCALE_PER_TILE, i * BLOCK / 2);
      drops[i] = (vi32)((vu16)upper_halves(largest) - (vu16)upper_halves(scale));
    }
    decode_step(&from, values, &span, at, drops, &watch, way);
  }
  return all_were_finite(&watch);
}
