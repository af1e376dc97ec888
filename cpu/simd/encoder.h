/* The steps from a block of floats to a vector of FP8 codes. */
#pragma once

#include "cpu/simd/cast.h"

typedef struct encoder {
  vi32 least_normal, weights, code_offset, limit;
  vf32 shrink; /* from an FP8 step to f32's last place */
  int shift;   /* the mantissa bits that bf16 has more */
  bool has_specials, overflows_to_nan;
  fp8_format format;
} encoder;

CPU_SPECIALIZED encoder encoder_of(const cpu_span *span) {
  const fp8_format format = fp8_format_of(span->to);
  const int shift = 7 - format.mantissa_bits;
  const bool overflows_to_nan = !span->saturate && !format.has_inf;
  return (encoder){.least_normal = v_all((uint32_t)(128 - format.bias) << 23),
                   .weights = v_all(1 << 16 | 1 << shift),
                   .code_offset = v_all_halves((128 - format.bias) << 7),
                   .limit = v_all_bytes(format.max_code + !span->saturate),
                   .shrink = (vf32)v_all((uint32_t)(127 - 23 + format.mantissa_bits) << 23),
                   .shift = shift,
                   .has_specials = overflows_to_nan || format.unsigned_zero,
                   .overflows_to_nan = overflows_to_nan,
                   .format = format};
}

/* A block of input. Its bytes are in the order that packing its magnitudes will give. */
typedef struct block {
  vf32 magnitudes[4];
  vi32 signs;   /* the top bit of each byte */
  vi32 nonzero; /* 0 in the bytes of zeros */
} block;

/* Sets the magnitudes of a block of f16 or bf16, and returns its signs. */
CPU_SPECIALIZED vi32 load_halves(const char *x, bool spread, vi32 magnitudes[2], vi32 *peak) {
  vi32 raw[2];
  EACH(i, 2) {
    raw[i] = v_load(x + i * VECTOR_BYTES);
    if (spread) raw[i] = v_spread_halves(raw[i]);
    magnitudes[i] = raw[i] & v_all_halves(0x7FFF);
  }
  *peak = v_max_u16(*peak, v_max_u16(magnitudes[0], magnitudes[1]));
  return v_pack_i8(raw[0], raw[1]);
}

/* bf16 stays in 16-bit lanes as long as it can. Its f32 vectors are out of order if `shuffled`,
 * which only scales per element would mind. */
CPU_SPECIALIZED block load_block(fp8d_dtype from, bool shuffled, const char *x, vi32 *peak) {
  block in;
  if (from == FP8D_BF16) {
    vi32 halves[2];
    in.signs = load_halves(x, !shuffled, halves, peak);
    EACH(i, 4) in.magnitudes[i] = v_widen_bf16(halves[i / 2], i % 2);
    in.nonzero = v_pack_i8(halves[0], halves[1]);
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

/* Shifts each half right, by a multiplier since shifters are scarcer, and packs the results. */
CPU_SPECIALIZED vi32 pack_codes(const vi32 halves[2], int shift) {
  const vi32 factor = v_all_halves(0x10000 >> shift);
  return v_pack_u8(v_high_product_u16(halves[0], factor), v_high_product_u16(halves[1], factor));
}

/* Codes without a sign or an upper limit. `values` takes what they stand for, times `shrink`.
 *
 * The FPU rounds: a magnitude is shrunk and added to the power of two below it, or to the least
 * normal one, so that the last places of the sum count FP8 steps. Then the sum's upper half has
 * the exponent and its lower half the mantissa, and a weighted sum of the two is the code. */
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
  vi32 halves[2];
  EACH(i, 2) halves[i] = v_minus_u16(v_pack_u16(sums[2 * i], sums[2 * i + 1]), to->code_offset);
  return pack_codes(halves, to->shift);
}

/* Limits a step's codes, signs them, and puts them in order. */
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
  EACH(i, BLOCKS) codes[i] = shuffled ? v_order_halves(codes[i]) : v_order_bytes(codes[i]);
}

/* Casts f16 or bf16 by table for as long as that pays, and returns how far it got: whole steps, and
 * whole tiles if there are several. It may set `peak` to the bits of the largest |x| so far, and
 * does where it got anywhere in a span that is not scanned. */
int64_t TIERED(cpu_encode_by_table)(const cpu_span *span, uint32_t *peak);
