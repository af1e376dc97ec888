/* The reference's number formats, from their definitions. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "fp8d.h"

typedef struct ref_format {
  float values[256];
  float max;
  uint8_t max_code, nan_code;
  bool has_infinity, has_negative_zero;
  /* By ref_interval: the nearest magnitude's code, or max_code + 1 for overflow. */
  uint8_t nearest[1 << 16];
} ref_format;

typedef struct ref_tables {
  ref_format formats[4];
  float f16[1 << 16], bf16[1 << 16], e8m0[256];
} ref_tables;

extern ref_tables ref_ref;

/* Fills ref_ref, which everything below reads. Any thread may call it, any number of times. */
void ref_prepare(void);

static inline bool ref_is_fp8(fp8d_dtype dtype) {
  return dtype >= FP8D_E5M2 && dtype <= FP8D_E4M3FNUZ;
}

static inline const ref_format *ref_format_of(fp8d_dtype dtype) {
  return &ref_ref.formats[dtype - FP8D_E5M2];
}

static inline uint32_t ref_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float ref_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Every FP8 value, and every midpoint of two, is a bf16 value. So all magnitudes strictly between
 * two neighbouring bf16 values round alike. This numbers those values and the gaps between them. */
static inline uint32_t ref_interval(float value) {
  const uint32_t bits = ref_bits(fabsf(value));
  return 2 * (bits >> 16) + ((bits & 0xFFFF) != 0);
}

static inline bool ref_overflows(const ref_format *format, float value) {
  return !isnan(value) && format->nearest[ref_interval(value)] > format->max_code;
}

static inline uint8_t ref_encode(const ref_format *format, float value, bool saturate) {
  if (isnan(value)) return format->nan_code;
  uint8_t code = format->nearest[ref_interval(value)];
  if (code > format->max_code) {
    if (saturate) code = format->max_code;
    if (!saturate && !format->has_infinity) return format->nan_code;
  }
  if (code == 0 && !format->has_negative_zero) return 0;
  return (uint8_t)(code | ref_bits(value) >> 31 << 7);
}

/* Rounds to f16 or bf16 by counting how many of its binade's steps the value is from zero. */
static inline uint16_t ref_encode_16(float value, int mantissa_bits, int bias) {
  const long infinity = (long)(2 * bias + 1) << mantissa_bits;
  if (isnan(value)) return 0x7FFF;
  int exponent = (int)(ref_bits(fabsf(value)) >> 23) - 127;
  if (exponent < 1 - bias) exponent = 1 - bias;
  long code = infinity;
  if (exponent <= bias) {
    const double steps = (double)fabsf(value) * ref_ref.e8m0[127 - exponent] * (1 << mantissa_bits);
    code = ((long)(exponent + bias - 1) << mantissa_bits) + lrint(steps);
  }
  return (uint16_t)(code | ref_bits(value) >> 31 << 15);
}

/* An element of a float, FP8 or E8M0 tensor. */
static inline float ref_read_float(fp8d_dtype dtype, const void *address) {
  float single;
  uint16_t half;
  switch (dtype) {
  case FP8D_F32: memcpy(&single, address, 4); return single;
  case FP8D_F16: memcpy(&half, address, 2); return ref_ref.f16[half];
  case FP8D_BF16: memcpy(&half, address, 2); return ref_ref.bf16[half];
  case FP8D_E8M0: return ref_ref.e8m0[*(const uint8_t *)address];
  default: return ref_format_of(dtype)->values[*(const uint8_t *)address];
  }
}

/* An element of a float tensor. */
static inline void ref_write_float(fp8d_dtype dtype, void *address, float value) {
  if (dtype == FP8D_F32) {
    memcpy(address, &value, 4);
    return;
  }
  const uint16_t half =
      dtype == FP8D_F16 ? ref_encode_16(value, 10, 15) : ref_encode_16(value, 7, 127);
  memcpy(address, &half, 2);
}

/* These two also take F64, I32 and I64. */
double ref_read(fp8d_dtype dtype, const void *address);
void ref_write(fp8d_dtype dtype, void *address, double value);

/* The multiplier of an mx tile. */
float ref_mx_scale(float maximum, float amax, bool floor_rule);
