/* Stochastic rounding, for the CPU and the GPU. An element's noise is a hash of a seed, a step and
 * the element's number, so it is the same however the work is cut. */
#pragma once

#include "core/formats.h"

#define FP8_NOISE_FIRST_FACTOR 0x21F0AAADU
#define FP8_NOISE_SECOND_FACTOR 0x735A2D97U

/* Output number `step` + 1 of SplitMix64. */
FP8_INLINE uint64_t fp8_noise_key(uint64_t seed, uint64_t step) {
  uint64_t key = seed + (step + 1) * 0x9E3779B97F4A7C15U;
  key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9U;
  key = (key ^ key >> 27) * 0x94D049BB133111EBU;
  return key ^ key >> 31;
}

/* It multiplies only 32-bit numbers, which every vector unit can. The key's upper half enters
 * midway, so that the noise of two keys is not one sequence at two offsets. */
FP8_INLINE uint32_t fp8_noise_of_pair(uint64_t key, uint64_t pair) {
  uint32_t bits = (uint32_t)pair + (uint32_t)key;
  bits = (bits ^ bits >> 16) * FP8_NOISE_FIRST_FACTOR;
  bits ^= (uint32_t)(pair >> 32) + (uint32_t)(key >> 32);
  bits = (bits ^ bits >> 15) * FP8_NOISE_SECOND_FACTOR;
  return bits ^ bits >> 15;
}

FP8_INLINE uint16_t fp8_noise(uint64_t key, uint64_t element) {
  return (uint16_t)(fp8_noise_of_pair(key, element / 2) >> element % 2 * 16);
}

/* The element at a position, and how many from there on have consecutive numbers. */
typedef struct fp8_numbered_run {
  uint64_t element, length;
} fp8_numbered_run;

/* A numbering lies in a caller's memory and is never checked, so any bits must do. */
FP8_INLINE fp8_numbered_run fp8_number_at(fp8d_numbering numbering, int64_t position) {
  const uint64_t run = numbering.run ? (uint64_t)numbering.run : UINT64_MAX;
  const uint64_t before = (uint64_t)position < run ? 0 : (uint64_t)position / run;
  const uint64_t inside = (uint64_t)position - before * run;
  const fp8_numbered_run result = {
      (uint64_t)numbering.first + before * (uint64_t)numbering.stride + inside, run - inside};
  return result;
}

/* Subnormal codes are the multiples of one step. This turns a value into 65536ths of that step. */
FP8_INLINE float fp8_subnormal_steps(fp8_format format) {
  return fp8_from_bits((uint32_t)(127 + format.bias - 1 + format.mantissa_bits + 16) << 23);
}

/* Here and below, the noise is added below the last place of the result. */
FP8_INLINE uint8_t fp8_encode_stochastic(float value, uint16_t noise, fp8_format format,
                                         bool saturate) {
  const uint32_t magnitude = fp8_bits(value) & FP8_F32_ABS;
  const uint32_t least_normal = (uint32_t)(128 - format.bias) << 23;
  const uint32_t exact =
      magnitude < least_normal
          ? (uint32_t)(fp8_from_bits(magnitude) * fp8_subnormal_steps(format))
          : (magnitude - least_normal + (1U << 23)) >> (7 - format.mantissa_bits);
  return fp8_finish_code(value, (exact + noise) >> 16, format, saturate);
}

FP8_INLINE uint16_t fp8_bf16_stochastic(float value, uint16_t noise) {
  const uint32_t bits = fp8_bits(value);
  return (uint16_t)(((bits & FP8_F32_ABS) > FP8_F32_INF ? FP8_F32_NAN : bits + noise) >> 16);
}
