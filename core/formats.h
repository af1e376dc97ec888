/* The FP8 formats as data, and the cast of one value. Needs round-to-nearest with subnormals. */
#pragma once

#include <string.h>

#include "core/dtype.h"

#define FP8_F32_INF 0x7F800000u
#define FP8_F32_NAN 0x7FC00000u
#define FP8_F32_ABS 0x7FFFFFFFu

typedef struct fp8_format {
  int32_t mantissa_bits, bias;
  float max;
  uint8_t max_code, nan_code;
  bool has_inf, unsigned_zero;
} fp8_format;

FP8_INLINE fp8_format fp8_format_of(fp8d_dtype dtype) {
  const fp8_format e5m2 = {2, 15, 57344.0F, 0x7B, 0x7F, true, false};
  const fp8_format e4m3fn = {3, 7, 448.0F, 0x7E, 0x7F, false, false};
  const fp8_format e5m2fnuz = {2, 16, 57344.0F, 0x7F, 0x80, false, true};
  const fp8_format e4m3fnuz = {3, 8, 240.0F, 0x7F, 0x80, false, true};
  switch (dtype) {
  case FP8D_E5M2: return e5m2;
  case FP8D_E5M2FNUZ: return e5m2fnuz;
  case FP8D_E4M3FNUZ: return e4m3fnuz;
  default: return e4m3fn;
  }
}

/* Also of e2m1, whose casts are in core/fp4.h. */
FP8_INLINE float fp8_largest_value(fp8d_dtype dtype) {
  return dtype == FP8D_E2M1 ? 6 : fp8_format_of(dtype).max;
}

FP8_INLINE uint32_t fp8_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

FP8_INLINE float fp8_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

FP8_INLINE bool fp8_is_finite(float value) { return (fp8_bits(value) & FP8_F32_ABS) < FP8_F32_INF; }

/* The code of a magnitude if the format had no largest value: past max_code, it overflows. */
FP8_INLINE uint32_t fp8_round_magnitude(uint32_t magnitude, fp8_format format) {
  const int dropped = 23 - format.mantissa_bits;
  const uint32_t least_normal = (uint32_t)(128 - format.bias) << 23;
  if (magnitude < least_normal) {
    /* Adding a number whose last place is the format's least step lets the FPU round. */
    const uint32_t anchor = least_normal + ((uint32_t)dropped << 23);
    return fp8_bits(fp8_from_bits(magnitude) + fp8_from_bits(anchor)) - anchor;
  }
  const uint32_t carry = (1U << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1);
  return (magnitude - least_normal + (1U << 23) + carry) >> dropped;
}

/* The byte of a value whose magnitude has been rounded to `code`. */
FP8_INLINE uint8_t fp8_finish_code(float value, uint32_t code, fp8_format format, bool saturate) {
  if ((fp8_bits(value) & FP8_F32_ABS) > FP8_F32_INF) return format.nan_code;
  if (code > format.max_code) {
    if (!saturate && !format.has_inf) return format.nan_code;
    code = saturate ? format.max_code : format.max_code + 1U;
  }
  if (code == 0 && format.unsigned_zero) return 0;
  return (uint8_t)(code | ((fp8_bits(value) >> 24) & 0x80));
}

FP8_INLINE uint8_t fp8_encode(float value, fp8_format format, bool saturate) {
  return fp8_finish_code(value, fp8_round_magnitude(fp8_bits(value) & FP8_F32_ABS, format), format,
                         saturate);
}

FP8_INLINE float fp8_decode(uint8_t code, fp8_format format) {
  const uint32_t sign = (uint32_t)(code & 0x80) << 24;
  const uint32_t magnitude = code & 0x7FU;
  if (format.has_inf && magnitude == format.max_code + 1U) return fp8_from_bits(sign | FP8_F32_INF);
  if (magnitude > format.max_code || code == format.nan_code) return fp8_from_bits(FP8_F32_NAN);
  if (magnitude >> format.mantissa_bits == 0) {
    const float step = fp8_from_bits((uint32_t)(128 - format.bias - format.mantissa_bits) << 23);
    return fp8_from_bits(sign | fp8_bits((float)magnitude * step));
  }
  const uint32_t rebias = (uint32_t)(127 - format.bias) << 23;
  return fp8_from_bits(sign | ((magnitude << (23 - format.mantissa_bits)) + rebias));
}

FP8_INLINE float fp8_decode_e8m0(uint8_t code) {
  if (code == 0xFF) return fp8_from_bits(FP8_F32_NAN);
  return fp8_from_bits(code ? (uint32_t)code << 23 : 1U << 22);
}
