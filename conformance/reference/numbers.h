/* The reference's number formats, from their definitions. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "fp8d.h"

typedef struct fp8_ref_format {
  float values[256];
  float max;
  uint8_t max_code, nan_code;
  bool has_infinity, has_negative_zero;
  /* By fp8_ref_interval: the nearest magnitude's code, or max_code + 1 for overflow. */
  uint8_t nearest[1 << 16];
} fp8_ref_format;

typedef struct fp8_ref_tables {
  fp8_ref_format formats[4];
  float f16[1 << 16], bf16[1 << 16], e8m0[256];
} fp8_ref_tables;

extern fp8_ref_tables fp8_ref;

/* Fills fp8_ref, which everything below reads. Any thread may call it, any number of times. */
void fp8_ref_prepare(void);

static inline bool fp8_ref_is_fp8(fp8d_dtype dtype) {
  return dtype >= FP8D_E5M2 && dtype <= FP8D_E4M3FNUZ;
}

static inline const fp8_ref_format *fp8_ref_format_of(fp8d_dtype dtype) {
  return &fp8_ref.formats[dtype - FP8D_E5M2];
}

static inline uint32_t fp8_ref_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float fp8_ref_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Every FP8 value, and every midpoint of two, is a bf16 value. So all magnitudes strictly between
 * two neighbouring bf16 values round alike. This numbers those values and the gaps between them. */
static inline uint32_t fp8_ref_interval(float value) {
  const uint32_t bits = fp8_ref_bits(fabsf(value));
  return 2 * (bits >> 16) + ((bits & 0xFFFF) != 0);
}

static inline bool fp8_ref_overflows(const fp8_ref_format *format, float value) {
  return !isnan(value) && format->nearest[fp8_ref_interval(value)] > format->max_code;
}

static inline uint8_t fp8_ref_encode(const fp8_ref_format *format, float value, bool saturate) {
  if (isnan(value)) return format->nan_code;
  uint8_t code = format->nearest[fp8_ref_interval(value)];
  if (code > format->max_code) {
    if (saturate) code = format->max_code;
    if (!saturate && !format->has_infinity) return format->nan_code;
  }
  if (code == 0 && !format->has_negative_zero) return 0;
  return (uint8_t)(code | fp8_ref_bits(value) >> 31 << 7);
}

/* Rounds to f16 or bf16 by counting how many of its binade's steps the value is from zero. */
static inline uint16_t fp8_ref_encode_16(float value, int mantissa_bits, int bias) {
  const long infinity = (long)(2 * bias + 1) << mantissa_bits;
  if (isnan(value)) return 0x7FFF;
  int exponent = (int)(fp8_ref_bits(fabsf(value)) >> 23) - 127;
  if (exponent < 1 - bias) exponent = 1 - bias;
  long code = infinity;
  if (exponent <= bias) {
    const double steps = (double)fabsf(value) * fp8_ref.e8m0[127 - exponent] * (1 << mantissa_bits);
    code = ((long)(exponent + bias - 1) << mantissa_bits) + lrint(steps);
  }
  return (uint16_t)(code | fp8_ref_bits(value) >> 31 << 15);
}

/* An element of a float, FP8 or E8M0 tensor. */
static inline float fp8_ref_read_float(fp8d_dtype dtype, const void *address) {
  float single;
  uint16_t half;
  switch (dtype) {
  case FP8D_F32: memcpy(&single, address, 4); return single;
  case FP8D_F16: memcpy(&half, address, 2); return fp8_ref.f16[half];
  case FP8D_BF16: memcpy(&half, address, 2); return fp8_ref.bf16[half];
  case FP8D_E8M0: return fp8_ref.e8m0[*(const uint8_t *)address];
  default: return fp8_ref_format_of(dtype)->values[*(const uint8_t *)address];
  }
}

/* An element of a float tensor. */
static inline void fp8_ref_write_float(fp8d_dtype dtype, void *address, float value) {
  if (dtype == FP8D_F32) {
    memcpy(address, &value, 4);
    return;
  }
  const uint16_t half =
      dtype == FP8D_F16 ? fp8_ref_encode_16(value, 10, 15) : fp8_ref_encode_16(value, 7, 127);
  memcpy(address, &half, 2);
}

/* These two also take F64, I32 and I64. */
double fp8_ref_read(fp8d_dtype dtype, const void *address);
void fp8_ref_write(fp8d_dtype dtype, void *address, double value);
