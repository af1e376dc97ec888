/* FP8 to bf16 by a table lookup, with nothing to multiply or round in the loop.
 *
 * The table holds the first 16 codes times the scale, rounded to bf16. Those are the subnormal
 * codes and at least one binade of normal ones. Any other code is one of that binade times a power
 * of two, which changes no rounding, so the rest of its exponent is just added to the entry. For
 * e4m3 under a scale of 3:
 *
 *   the code 0x3A is 1.25, and the code 0x0A is 1.25 * 2^-6
 *   entry 0x0A is 3.75 * 2^-6                                   0x3D70
 *   0x3A - 0x0A = 0x30, shifted by 4 to bf16's exponent       + 0x0300
 *                                                             = 0x4070, which is 3.75
 *
 * A byte shuffle looks up 16 bytes, so the table is two of them: low bytes and high bytes. */
#include "cpu/simd/decoder.h"

enum { ENTRIES = SEGMENT_BYTES, ENTRY_VECTORS = LANES < ENTRIES / 2 ? ENTRIES / LANES : 2 };

typedef struct decoder {
  vf32 first_values[ENTRY_VECTORS]; /* of the codes from 0 on, in pairs of vectors for v_to_bf16 */
  vi32 mantissa, least_normal;      /* bytes: the mask, and the code */
  int shift;                        /* how many more mantissa bits bf16 has than the format */
} decoder;

CPU_SPECIALIZED decoder decoder_of(fp8d_dtype dtype) {
  const fp8_format format = fp8_format_of(dtype);
  /* Up to the end of the first normal binade, code n is n times the least subnormal number. */
  const float least = fp8_from_bits((uint32_t)(128 - format.bias - format.mantissa_bits) << 23);
  const vf32 numbers = __builtin_convertvector(v_lane_numbers(), vf32);
  decoder from = {.first_values = {numbers * least},
                  .mantissa = v_all_bytes((1 << format.mantissa_bits) - 1),
                  .least_normal = v_all_bytes(1 << format.mantissa_bits),
                  .shift = 7 - format.mantissa_bits};
  EACH(i, ENTRY_VECTORS - 1)
  from.first_values[i + 1] = (numbers + (float)((i + 1) * LANES)) * least;
  return from;
}

/* The low and the high bytes of the entries, in every segment. */
typedef struct table {
  vi32 low, high;
} table;

CPU_SPECIALIZED table table_of(const decoder *from, float scale) {
  const vf32 *values = from->first_values;
  const vi32 words = v_to_bf16(values[0] * scale, values[1] * scale);
#if VECTOR_BYTES == 16
  /* The entries fill two vectors. */
  const vi32 rest = v_to_bf16(values[2] * scale, values[3] * scale);
  return (table){v_pack_u8(words & v_all_u16(0xFF), rest & v_all_u16(0xFF)),
                 v_pack_u8((vi32)((vu16)words >> 8), (vi32)((vu16)rest >> 8))};
#else
  /* They fill two segments. Each is sorted into 8 low and 8 high bytes, and then the two merge. */
  const vi32 split =
      v_look_up(words, v_all_segments(0x06040200, 0x0E0C0A08, 0x07050301, 0x0F0D0B09));
  return (table){v_pick_lanes(split, v_all_segments(0, 1, 4, 5)),
                 v_pick_lanes(split, v_all_segments(2, 3, 6, 7))};
#endif
}

/* Sets `words` to the bf16 of the lower and of the upper codes of each segment. Unless it is NULL,
 * `exponent_gaps` is first subtracted from the entries, with saturation so that 0 stays 0.
 *
 * The rest of the exponent and the sign are zipped into one word, and one shift puts both in their
 * places. The sign is moved down beforehand by as much. */
CPU_SPECIALIZED void look_up_codes(const decoder *from, table values, vi32 codes,
                                   const vi32 *exponent_gaps, vi32 words[2]) {
  const vi32 magnitudes = codes & v_all_bytes(0x7F);
  const vi32 places = v_min_u8(magnitudes, (codes & from->mantissa) | from->least_normal);
  const vi32 exponents = (vi32)((vu8)magnitudes - (vu8)places);
  const vi32 signs = (vi32)((vu16)(codes ^ magnitudes) >> from->shift);
  const vi32 low = v_look_up(values.low, places);
  const vi32 high = v_look_up(values.high, places);
  EACH(i, 2) {
    const vi32 first = i ? v_zip_high_bytes(low, high) : v_zip_low_bytes(low, high);
    const vi32 rest = i ? v_zip_high_bytes(exponents, signs) : v_zip_low_bytes(exponents, signs);
    words[i] = (vi32)((vu16)(exponent_gaps ? v_minus_u16(first, exponent_gaps[i]) : first) +
                      (vu16)v_low_product_u16(rest, v_all_u16(1 << from->shift)));
  }
}

CPU_SPECIALIZED void decode_step(const decoder *from, table values, const cpu_span *span,
                                 int64_t at, const vi32 *exponent_gaps, finite_check *check,
                                 store_mode stores) {
  vi32 words[2 * BLOCKS];
  prefetch(span->x + at, span->ahead, STEP);
  EACH(i, BLOCKS) {
    const vi32 codes = v_spread_u16(load_codes(check, span->x + at + i * BLOCK));
    look_up_codes(from, values, codes, exponent_gaps ? exponent_gaps + 2 * i : NULL, words + 2 * i);
  }
  v_write(span->out + at * 2, words, 2 * BLOCKS, stores);
}

bool TIERED(cpu_decode_with_table_per_tile)(const cpu_span *given) {
  PRECONDITION(is_regular(given) && (given->width >= given->count || given->width % STEP == 0));
  PRECONDITION(given->to == FP8D_BF16 && TIERED(cpu_scales_in_range)(given, 0));
  const cpu_span span = *given;
  const decoder from = decoder_of(span.from);
  const store_mode stores = store_mode_of(&span);
  finite_check check = start_finite_check(span.from);
  for (int64_t at = 0, tile = 0; at < span.count; tile++) {
    const table values = table_of(&from, cpu_get_f32(span.scales, tile));
    for (const int64_t end = fp8_min(span.count, at + span.width); at < end; at += STEP)
      decode_step(&from, values, &span, at, NULL, &check, stores);
  }
  return all_were_finite(&check);
}

/* The table is for the scales' mantissa times 2^90, which is above them all. Each tile lowers the
 * entries by the gap between that exponent and its own. */
bool TIERED(cpu_decode_with_one_table)(const cpu_span *given) {
  PRECONDITION(is_regular(given) && given->width % LEAST_TILE == 0);
  PRECONDITION(given->to == FP8D_BF16 && TIERED(cpu_scales_in_range)(given, MANTISSA));
  const cpu_span span = *given;
  const decoder from = decoder_of(span.from);
  const store_mode stores = store_mode_of(&span);
  scale_reader reader = start_scales(&span, SCALE_PER_TILE);
  const float largest = fp8_from_bits(fp8_bits(0x1p90F) | (fp8_bits(reader.scale) & MANTISSA));
  const table values = table_of(&from, largest);
  finite_check check = start_finite_check(span.from);
  for (int64_t at = 0; at < span.count; at += STEP) {
    vi32 exponent_gaps[2 * BLOCKS];
    EACH(i, 2 * BLOCKS) {
      const float scale = next_scale(&reader, SCALE_PER_TILE, i / 2, i % 2 * BLOCK / 2);
      exponent_gaps[i] = (vi32)((vu16)truncated_to_bf16(largest) - (vu16)truncated_to_bf16(scale));
    }
    decode_step(&from, values, &span, at, exponent_gaps, &check, stores);
  }
  return all_were_finite(&check);
}
