/* The casts and scales of e2m1, written once for the CPU and the GPU. docs/numerics.md defines
 * them.
 *
 * Kernels work on units: 16 neighbouring elements of a row. A tile is one unit for nv, two side by
 * side for mx, and 16 below each other for nv2d. */
#pragma once

#include "core/rules.h"

enum { FP8_FP4_UNIT = 16 };

/* A float from here to twice as much has a last place of 1. So adding this number rounds to an
 * integer, which then stands in the low bits. */
#define FP8_INTEGER_ANCHOR 0x1p23F

/* The code of a magnitude, which saturates. As a function of the value, the code has the slope 2 up
 * to 1, then 1 up to 4, and then 1/2. So it is the least of three lines. */
FP8_INLINE uint32_t fp8_e2m1_magnitude(float value) {
  const uint32_t steep = fp8_bits(value * 2 + FP8_INTEGER_ANCHOR);
  const uint32_t middle = fp8_bits(value + (FP8_INTEGER_ANCHOR + 2));
  const uint32_t flat = fp8_bits(value * 0.5F + (FP8_INTEGER_ANCHOR + 4));
  const uint32_t highest = fp8_bits(FP8_INTEGER_ANCHOR + 7);
  const uint32_t a = steep < middle ? steep : middle;
  const uint32_t b = flat < highest ? flat : highest;
  return (a < b ? a : b) & 7;
}

FP8_INLINE uint32_t fp8_encode_e2m1_number(float value) {
  const uint32_t bits = fp8_bits(value);
  return fp8_e2m1_magnitude(fp8_from_bits(bits & FP8_F32_ABS)) | (bits >> 28 & 8);
}

/* NaN has no code, and gets 0. */
FP8_INLINE uint32_t fp8_encode_e2m1(float value) {
  return (fp8_bits(value) & FP8_F32_ABS) > FP8_F32_INF ? 0 : fp8_encode_e2m1_number(value);
}

/* Of the low 4 bits. From 1 on, a code is an f32's exponent and first mantissa bit. */
FP8_INLINE float fp8_decode_e2m1(uint32_t code) {
  const uint32_t magnitude = code & 7;
  const uint32_t one_half = fp8_bits(0.5F);
  return fp8_from_bits((code & 8) << 28 |
                       (magnitude < 2 ? magnitude * one_half : one_half + (magnitude << 22)));
}

/* From this magnitude on, a value rounds past 6. */
#define FP8_E2M1_OVERFLOW 7.0F

/* How far a magnitude lies above the value of its code. */
FP8_INLINE float fp8_e2m1_residue(float value) {
  const float held = value < 6 ? value : 6;
  const float anchor = (held < 2 ? 1 : held < 4 ? 2 : 4) * 0x1p22F;
  return value - (held + anchor - anchor);
}

/* ---- Scales ---------------------------------------------------------------------------------- */

enum {
  FP8_NV_LARGEST_BYTE = 0x7E,
  FP8_NV_NAN_BYTE = 0x7F,
  FP8_MX_LARGEST_BYTE = 0xFE,
  FP8_MX_NAN_BYTE = 0xFF
};

/* What the tensor's amax is scaled to: 6 times 448, or with a search 256, which leaves room for the
 * larger candidates. */
FP8_INLINE float fp8_nv_maximum(bool search) { return search ? 1536.0F : 2688.0F; }

FP8_INLINE float fp8_nv_global_scale(float amax, bool search) {
  return fp8_scale_from_amax(amax, fp8_nv_maximum(search), 0, false);
}

/* How the tiles of one tensor get their scale bytes, and what those stand for. */
typedef struct fp8_fp4_rule {
  bool is_nv, mx_floor;
  float amax_factor, global_inverse; /* of nv */
} fp8_fp4_rule;

FP8_INLINE fp8_fp4_rule fp8_fp4_rule_of(bool is_nv, uint32_t options, float global_amax) {
  const float global = is_nv ? fp8_nv_global_scale(global_amax, options & FP8D_SEARCH) : 1;
  const fp8_fp4_rule rule = {is_nv, (options & FP8D_MX_FLOOR) != 0, global * (1.0F / 6),
                             1.0F / global};
  return rule;
}

/* The byte of a tile without a search. Its amax counts NaN as Inf. */
FP8_INLINE uint32_t fp8_fp4_byte(fp8_fp4_rule rule, float amax) {
  if (!rule.is_nv) return fp8_mx_byte(amax, 6, rule.mx_floor);
  if (!fp8_is_finite(amax)) return FP8_NV_NAN_BYTE;
  return fp8_encode(amax * rule.amax_factor, fp8_format_of(FP8D_E4M3FN), true);
}

FP8_INLINE float fp8_nv_value(uint32_t byte) {
  return fp8_decode((uint8_t)byte, fp8_format_of(FP8D_E4M3FN));
}

/* What the tile's codes are multiplied by. */
FP8_INLINE float fp8_fp4_inverse(fp8_fp4_rule rule, uint32_t byte) {
  return rule.is_nv ? fp8_nv_value(byte) * rule.global_inverse : fp8_decode_e8m0((uint8_t)byte);
}

/* What its values are multiplied by. */
FP8_INLINE float fp8_fp4_scale(fp8_fp4_rule rule, uint32_t byte) {
  if (!rule.is_nv) return fp8_mx_scale((uint8_t)byte);
  const float scale = 1.0F / fp8_fp4_inverse(rule, byte);
  return scale > FLT_MAX ? FLT_MAX : scale;
}

/* A search tries the plain byte plus each of these offsets, from the highest down. The first with
 * the least error wins. A tile of zeros, or with Inf or NaN, keeps its plain byte. */
FP8_INLINE int fp8_search_highest(fp8_fp4_rule rule) { return rule.is_nv ? 6 : 0; }
FP8_INLINE int fp8_search_lowest(fp8_fp4_rule rule) { return rule.is_nv ? -2 : -1; }

FP8_INLINE uint32_t fp8_search_candidate(fp8_fp4_rule rule, uint32_t plain, int offset) {
  const int least = rule.is_nv ? 1 : 0;
  const int most = rule.is_nv ? FP8_NV_LARGEST_BYTE : FP8_MX_LARGEST_BYTE;
  const int byte = (int)plain + offset;
  return (uint32_t)(byte < least ? least : byte > most ? most : byte);
}

/* Turns the sum of a candidate's squared residues into an error that compares with the others'. */
FP8_INLINE float fp8_search_weight(fp8_fp4_rule rule, uint32_t candidate, int offset) {
  if (!rule.is_nv) return offset ? 0.25F : 1;
  return fp8_nv_value(candidate) * fp8_nv_value(candidate);
}

/* ---- Error figures --------------------------------------------------------------------------- */

FP8_INLINE void fp8_fp4_tally(float x, float scale, float inverse, fp8d_stats *stats) {
  const float scaled = x * scale;
  const float back = fp8_decode_e2m1(fp8_encode_e2m1(scaled)) * inverse;
  if (!fp8_is_finite(x) || !fp8_is_finite(back)) {
    stats->nonfinite++;
    return;
  }
  const double error = fp8_from_bits(fp8_bits(x - back) & FP8_F32_ABS);
  stats->sum_squares += (double)x * x;
  stats->error_squares += error * error;
  if (error > stats->max_error) stats->max_error = error;
  stats->clipped += back != 0 && (scaled >= FP8_E2M1_OVERFLOW || scaled <= -FP8_E2M1_OVERFLOW);
  stats->flushed += x != 0 && back == 0;
}
