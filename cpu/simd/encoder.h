/* From a block of floats to a vector of FP8 codes: load_block, round_block, finish_codes. */
#pragma once

#include "cpu/simd/cast.h"

/* The constants of a format. round_block shows most of them at work. */
typedef struct encoder {
  vi32 least_normal; /* lanes: the format's least normal number, as f32 */
  vi32 weights;      /* lanes: 2^shift for the low word, 1 for the high one */
  vi32 code_offset;  /* words: the least normal number as bf16 */
  vi32 limit;        /* bytes: the code that an overflow becomes */
  vf32 shrink;       /* the factor from a code's last place to an f32's: 2^-20 for e4m3 */
  int shift;         /* how many more mantissa bits bf16 has than the format */
  bool has_specials; /* an overflow or a negative zero needs more than the limit and the sign */
  bool overflows_to_nan;
  fp8_format format;
} encoder;

CPU_SPECIALIZED encoder encoder_of(const cpu_span *span) {
  const fp8_format format = fp8_format_of(span->to);
  const int shift = 7 - format.mantissa_bits;
  const bool overflows_to_nan = !span->saturate && !format.has_inf;
  return (encoder){.least_normal = v_all((uint32_t)(128 - format.bias) << 23),
                   .weights = v_all(1 << 16 | 1 << shift),
                   .code_offset = v_all_u16((128 - format.bias) << 7),
                   .limit = v_all_bytes(format.max_code + !span->saturate),
                   .shrink = (vf32)v_all((uint32_t)(127 - 23 + format.mantissa_bits) << 23),
                   .shift = shift,
                   .has_specials = overflows_to_nan || format.unsigned_zero,
                   .overflows_to_nan = overflows_to_nan,
                   .format = format};
}

/* A block of input. `signs` and `nonzero` have a byte for each element, in packed order. */
typedef struct block {
  vf32 magnitudes[4];
  vi32 signs;   /* the top bit of each byte */
  vi32 nonzero; /* 0 in the bytes of zeros */
} block;

/* Sets the magnitudes of a block of f16 or bf16, raises `peak` to them, and returns its signs.
 * A signed pack keeps the sign of each word. */
CPU_SPECIALIZED vi32 load_16_bit_block(const char *x, bool spread, vi32 magnitudes[2], vi32 *peak) {
  vi32 raw[2];
  EACH(i, 2) {
    raw[i] = v_load(x + i * VECTOR_BYTES);
    if (spread) raw[i] = v_spread_u16(raw[i]);
    magnitudes[i] = raw[i] & v_all_u16(0x7FFF);
  }
  *peak = v_max_u16(*peak, v_max_u16(magnitudes[0], magnitudes[1]));
  return v_pack_i8(raw[0], raw[1]);
}

/* bf16 is widened by zips, which packing undoes. With `shuffled`, its f32 vectors are left in the
 * order that the zips give, which saves a move between segments. That order stays within 2 * LANES
 * elements, so only scales for each element need `shuffled` to be false. */
CPU_SPECIALIZED block load_block(fp8d_dtype from, bool shuffled, const char *x, vi32 *peak) {
  block in;
  if (from == FP8D_BF16) {
    vi32 words[2];
    in.signs = load_16_bit_block(x, !shuffled, words, peak);
    EACH(i, 4) in.magnitudes[i] = v_widen_bf16(words[i / 2], i % 2);
    in.nonzero = v_pack_i8(words[0], words[1]);
    return in;
  }
  vi32 raw[4];
  vi32 bits[4];
  EACH(i, 4) {
    raw[i] = (vi32)v_load_floats(from, x, i * LANES);
    bits[i] = v_magnitude((vf32)raw[i]);
    in.magnitudes[i] = (vf32)bits[i];
    *peak = v_max_i32(*peak, bits[i]);
  }
  in.signs = v_pack_i8(v_pack_i16(raw[0], raw[1]), v_pack_i16(raw[2], raw[3]));
  in.nonzero = v_pack_i8(v_pack_i16(bits[0], bits[1]), v_pack_i16(bits[2], bits[3]));
  return in;
}

/* Shifts each word right and packs the results. The shift is the high half of a product, since more
 * of the processor's ports can multiply than shift. */
CPU_SPECIALIZED vi32 pack_codes(const vi32 words[2], int shift) {
  const vi32 factor = v_all_u16(0x10000 >> shift);
  return v_pack_u8(v_high_product_u16(words[0], factor), v_high_product_u16(words[1], factor));
}

/* Codes without a sign or an upper limit, in packed order. `values` takes the numbers that they
 * stand for, times `shrink`.
 *
 * One addition does the rounding, of normal and subnormal results alike. The scaled magnitude is
 * shrunk and added to the power of two below it, or to the format's least normal number if that is
 * larger. The last place of that sum is worth one FP8 code, so the FPU rounds just as FP8 needs.
 * The sum's high word then holds the exponent, and its low word the mantissa with its leading 1.
 * For 1.3 in e4m3, whose codes lie 1/8 apart there:
 *
 *   1 + 1.3 * 2^-20 rounds to 1 + 10 * 2^-23     the bits 0x3F80000A
 *   high word + low word * 16                    0x3F80 + 0xA0 = 0x4020
 *   less 0x3C80, which is 2^-6, and shifted      0x3A0 >> 4 = 0x3A, the code of 1.25 */
CPU_SPECIALIZED vi32 round_block(const encoder *to, const block *in, const vf32 scales[4],
                                 vf32 values[4]) {
  vi32 sums[4];
  EACH(i, 4) {
    const vf32 scaled = in->magnitudes[i] * scales[i];
    const vf32 binade = (vf32)v_max_i32((vi32)scaled & (int32_t)FP8_F32_INF, to->least_normal);
    const vf32 rounded = v_fma(scaled, to->shrink, binade);
    values[i] = rounded - binade;
    sums[i] = v_dot_i16((vi32)rounded, to->weights);
  }
  vi32 words[2];
  EACH(i, 2) words[i] = v_minus_u16(v_pack_u16(sums[2 * i], sums[2 * i + 1]), to->code_offset);
  return pack_codes(words, to->shift);
}

/* Limits a step's codes, signs them, and puts them in the order of memory. They are one round of
 * packing away from it if `shuffled`, and else two. */
CPU_SPECIALIZED void finish_codes(const encoder *to, bool shuffled, vi32 codes[BLOCKS],
                                  const vi32 signs[BLOCKS]) {
  vi32 limited[BLOCKS];
  EACH(i, BLOCKS) {
    limited[i] = v_min_u8(codes[i], to->limit);
    codes[i] = limited[i] | (signs[i] & v_all_bytes(0x80));
  }
  if (__builtin_expect(to->has_specials, false)) {
    const vi32 nan = v_all_bytes(to->format.nan_code);
    EACH(i, BLOCKS) {
      if (to->format.unsigned_zero) codes[i] &= ~v_equal_bytes(limited[i], v_all(0));
      if (to->overflows_to_nan)
        codes[i] = v_select(v_equal_bytes(limited[i], to->limit), nan, codes[i]);
    }
  }
  EACH(i, BLOCKS) codes[i] = shuffled ? v_order_u16(codes[i]) : v_order_bytes(codes[i]);
}

/* Casts a regular span of bf16 whose tiles are wider than 1, or returns false if a scale is
 * extreme. Unless the span is `scanned`, `peak` takes the f32 bits of its largest |x|. */
bool TIERED(cpu_encode_bf16)(const cpu_span *span, uint32_t *peak);

/* Casts the start of a regular span by table, for as long as that pays. Returns how many elements
 * it did: whole steps, and whole tiles if there are several. Unless that is 0 or the span is
 * `scanned`, `peak` takes the f32 bits of the largest |x| that it read. */
int64_t TIERED(cpu_encode_by_table)(const cpu_span *span, uint32_t *peak);
