/* The rules for scales, written once for the CPU and the GPU. */
#pragma once

#include <float.h>

#include "core/formats.h"

FP8_INLINE float fp8_scale_from_amax(float amax, float maximum, float epsilon, bool pow2) {
  if (amax < epsilon) amax = epsilon;
  if (amax == 0 || !fp8_is_finite(amax)) return 1.0F;
  float scale = maximum / amax;
  if (scale > FLT_MAX) scale = FLT_MAX;
  return pow2 ? fp8_from_bits(fp8_bits(scale) & 0xFF800000U) : scale;
}

/* The E8M0 byte of an mx tile. `maximum` is a normal number of at least 2. */
FP8_INLINE uint8_t fp8_mx_byte(float amax, float maximum, bool floor_rule) {
  const uint32_t bits = fp8_bits(amax) & FP8_F32_ABS;
  if (bits >= FP8_F32_INF) return 0xFF;
  int32_t byte = (int32_t)(bits >> 23) - (int32_t)(fp8_bits(maximum) >> 23) + 127;
  if (!floor_rule && (bits & 0x7FFFFF) > (fp8_bits(maximum) & 0x7FFFFF)) byte++;
  return bits >> 23 == 0 || byte < 0 ? 0 : (uint8_t)byte;
}

/* The multiplier for that byte. NaN for FF, which turns every code of the tile into NaN. */
FP8_INLINE float fp8_mx_scale(uint8_t byte) {
  return fp8_decode_e8m0(byte == 0xFF ? byte : (uint8_t)(254 - byte));
}

/* The next scale of a delayed-scaling slot whose history gave `amax`. |margin| is at most 64. */
FP8_INLINE float fp8_delayed_scale(float scale, float amax, float maximum, int32_t margin) {
  if (!fp8_is_finite(amax)) return scale;
  const float next = maximum * fp8_from_bits((uint32_t)(127 - margin) << 23) / amax;
  return next > FLT_MAX ? FLT_MAX : next;
}

/* An option that only the engine sets. On a cast: `scale` is that of delayed-scaling slots, and
 * [maxima] has the last amax that entered their histories. On a compute-scale primitive: x is such
 * scales, and scale_out takes fp8_slot_scale of them. On an update: an infinite amax does not start
 * a history, since the slot would keep its scale of 1 for as long as that amax stays in it. */
#define FP8_FROM_SLOTS (1U << 31)

/* A slot's scale, or 0 if no history and no caller has set it yet. */
FP8_INLINE float fp8_slot_scale(float scale, float last_amax) {
  return scale == 1.0F && last_amax == 0 ? 0 : scale;
}
