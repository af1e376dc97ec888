/* What the kernels that find amaxes and derive scales share.
 *
 * Without their signs, floats sort as their bits do, with NaN above Inf. So every maximum here is
 * one of integers, and f16 and bf16 are compared as they lie in memory ("packed", two to a lane).
 * Only each tile's result is widened to f32. */
#pragma once

#include "cpu/simd/vector.h"

CPU_SPECIALIZED vi32 load_packed(fp8d_dtype dtype, const char *x) {
  return v_load(x) & v_all(dtype == FP8D_F32 ? FP8_F32_ABS : 0x7FFF7FFF);
}

CPU_SPECIALIZED vi32 max_packed(fp8d_dtype dtype, vi32 a, vi32 b) {
  return dtype == FP8D_F32 ? v_max_i32(a, b) : v_max_u16(a, b);
}

/* The f32 bits of the larger magnitude in each lane. */
CPU_SPECIALIZED vi32 peaks_as_f32(fp8d_dtype dtype, vi32 packed) {
  if (dtype == FP8D_F32) return packed;
  const vi32 peaks = v_max_u16(packed, (vi32)((vu32)packed << 16));
  if (dtype == FP8D_BF16) return peaks & ~0xFFFF;
  /* An f16 that is moved to an f32's mantissa is 2^112 too small, subnormal or not. Inf and NaN
   * need all their exponent bits set besides. */
  const vi32 moved = (peaks & ~0xFFFF) >> 3;
  return (vi32)((vf32)moved * 0x1p112F) | ((moved >= FP8_F16_INF << 13) & (int32_t)FP8_F32_INF);
}

/* fp8_mx_byte, lane by lane. `edge` is the least amax that needs the byte 128: for e4m3 the float
 * after 448, or 512 under the floor rule. The bits of amax less those of `edge`, shifted down,
 * count the whole binades between them. An amax of 448 gives -1 and so the byte 127, and 449 gives
 * 128. */
CPU_SPECIALIZED vi32 mx_bytes(const cpu_scale_rule *rule, vf32 amaxes) {
  const uint32_t maximum = fp8_bits(rule->maximum);
  const int32_t edge = (int32_t)(rule->mx_floor ? maximum | 0x7FFFFF : maximum) + 1;
  const vi32 magnitudes = v_magnitude(amaxes);
  const vi32 bytes = v_max_i32(((magnitudes - edge) >> 23) + 128, v_all(0));
  return (bytes & (magnitudes >= 1 << 23)) | ((magnitudes >= (int32_t)FP8_F32_INF) & 0xFF);
}

/* fp8_mx_scale, lane by lane. */
CPU_SPECIALIZED vi32 mx_scales(vi32 bytes) {
  const vi32 scales = v_max_i32((vi32)((vu32)(254 - bytes) << 23), v_all(1 << 22));
  return v_select(bytes == 0xFF, v_all(FP8_F32_NAN), scales);
}
