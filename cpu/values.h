/* Single elements of arrays at any alignment. */
#pragma once

#include "core/f16.h"
#include "core/formats.h"

/* For a function whose dtype and mode arguments are constants at each call. */
#define FP8_SPECIALIZED static inline __attribute__((always_inline))

/* Calls `function` with the float dtype, as a constant, before its other arguments. */
#define FP8_BY_FLOAT(dtype, function, ...)                                                         \
  ((dtype) == FP8D_BF16  ? function(FP8D_BF16, __VA_ARGS__)                                        \
   : (dtype) == FP8D_F16 ? function(FP8D_F16, __VA_ARGS__)                                         \
                         : function(FP8D_F32, __VA_ARGS__))

#define FP8_ACCESSORS(name, type)                                                                  \
  static inline type fp8_get_##name(const void *array, int64_t index) {                            \
    type value;                                                                                    \
    memcpy(&value, (const char *)array + index * (int64_t)sizeof value, sizeof value);             \
    return value;                                                                                  \
  }                                                                                                \
  static inline void fp8_put_##name(void *array, int64_t index, type value) {                      \
    memcpy((char *)array + index * (int64_t)sizeof value, &value, sizeof value);                   \
  }
FP8_ACCESSORS(u16, uint16_t)
FP8_ACCESSORS(i32, int32_t)
FP8_ACCESSORS(u64, uint64_t)
FP8_ACCESSORS(f32, float)
FP8_ACCESSORS(f64, double)
#undef FP8_ACCESSORS

static inline uint32_t fp8_magnitude(float value) { return fp8_bits(value) & FP8_F32_ABS; }

static inline void fp8_raise_i32(void *array, int64_t index, int32_t value) {
  if (value > fp8_get_i32(array, index)) fp8_put_i32(array, index, value);
}

static inline uint16_t fp8_to_f16(float value) {
  const fp8_format half = {.mantissa_bits = 10, .bias = 15};
  if (fp8_magnitude(value) > FP8_F32_INF) return 0x7E00;
  const int64_t code = fp8_min(fp8_round_magnitude(fp8_magnitude(value), half), FP8_F16_INF);
  return (uint16_t)(code | (fp8_bits(value) >> 16 & 0x8000));
}

static inline uint16_t fp8_to_bf16(float value) {
  if (fp8_magnitude(value) > FP8_F32_INF) return 0x7FC0;
  return (uint16_t)((fp8_bits(value) + 0x7FFF + (fp8_bits(value) >> 16 & 1)) >> 16);
}

FP8_SPECIALIZED float fp8_get_float(fp8d_dtype dtype, const void *array, int64_t index) {
  if (dtype == FP8D_F32) return fp8_get_f32(array, index);
  const uint32_t half = fp8_get_u16(array, index);
  return dtype == FP8D_BF16 ? fp8_from_bits(half << 16) : fp8_from_f16(half);
}

FP8_SPECIALIZED void fp8_put_float(fp8d_dtype dtype, void *array, int64_t index, float value) {
  if (dtype == FP8D_F32) {
    fp8_put_f32(array, index, value);
  } else {
    fp8_put_u16(array, index, dtype == FP8D_BF16 ? fp8_to_bf16(value) : fp8_to_f16(value));
  }
}
