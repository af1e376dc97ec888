/* Single elements of arrays at any alignment. */
#pragma once

#include "core/f16.h"
#include "core/formats.h"

/* For a function whose dtype and mode arguments are constants at each call. */
#define CPU_SPECIALIZED static inline __attribute__((always_inline))

/* Calls `function` with the float dtype, as a constant, before its other arguments. */
#define CPU_BY_FLOAT(dtype, function, ...)                                                         \
  ((dtype) == FP8D_BF16  ? function(FP8D_BF16, __VA_ARGS__)                                        \
   : (dtype) == FP8D_F16 ? function(FP8D_F16, __VA_ARGS__)                                         \
                         : function(FP8D_F32, __VA_ARGS__))

#define CPU_ACCESSORS(name, type)                                                                  \
  static inline type cpu_get_##name(const void *array, int64_t index) {                            \
    type value;                                                                                    \
    memcpy(&value, (const char *)array + index * (int64_t)sizeof value, sizeof value);             \
    return value;                                                                                  \
  }                                                                                                \
  static inline void cpu_put_##name(void *array, int64_t index, type value) {                      \
    memcpy((char *)array + index * (int64_t)sizeof value, &value, sizeof value);                   \
  }
CPU_ACCESSORS(u16, uint16_t)
CPU_ACCESSORS(i32, int32_t)
CPU_ACCESSORS(u64, uint64_t)
CPU_ACCESSORS(f32, float)
CPU_ACCESSORS(f64, double)
#undef CPU_ACCESSORS

static inline uint32_t cpu_magnitude(float value) { return fp8_bits(value) & FP8_F32_ABS; }

static inline void cpu_raise_i32(void *array, int64_t index, int32_t value) {
  if (value > cpu_get_i32(array, index)) cpu_put_i32(array, index, value);
}

static inline uint16_t cpu_to_f16(float value) {
  const fp8_format half = {.mantissa_bits = 10, .bias = 15};
  if (cpu_magnitude(value) > FP8_F32_INF) return 0x7E00;
  const int64_t code = fp8_min(fp8_round_magnitude(cpu_magnitude(value), half), FP8_F16_INF);
  return (uint16_t)(code | (fp8_bits(value) >> 16 & 0x8000));
}

static inline uint16_t cpu_to_bf16(float value) {
  if (cpu_magnitude(value) > FP8_F32_INF) return 0x7FC0;
  return (uint16_t)((fp8_bits(value) + 0x7FFF + (fp8_bits(value) >> 16 & 1)) >> 16);
}

CPU_SPECIALIZED float cpu_get_float(fp8d_dtype dtype, const void *array, int64_t index) {
  if (dtype == FP8D_F32) return cpu_get_f32(array, index);
  const uint32_t half = cpu_get_u16(array, index);
  return dtype == FP8D_BF16 ? fp8_from_bits(half << 16) : fp8_from_f16(half);
}

CPU_SPECIALIZED void cpu_put_float(fp8d_dtype dtype, void *array, int64_t index, float value) {
  if (dtype == FP8D_F32) {
    cpu_put_f32(array, index, value);
  } else {
    cpu_put_u16(array, index, dtype == FP8D_BF16 ? cpu_to_bf16(value) : cpu_to_f16(value));
  }
}

CPU_SPECIALIZED bool cpu_rounds_to(fp8d_dtype dtype, float value, float copy) {
  char rounded[4];
  cpu_put_float(dtype, rounded, 0, value);
  return cpu_get_float(dtype, rounded, 0) == copy;
}
