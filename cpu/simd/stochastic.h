/* Stochastic rounding to FP8, for casts and for Adam's moments. */
#pragma once

#include "cpu/simd/vector.h"

/* The code of a normal magnitude, with 16 more bits below its last place. */
CPU_SPECIALIZED vi32 v_normal_code(vi32 magnitude, fp8_format format) {
  return (magnitude - ((127 - format.bias) << 23)) >> (7 - format.mantissa_bits);
}

/* The codes of finite magnitudes, with no limit. Below the least normal value, the formula for
 * normal ones falls short of the count of subnormal steps; from there on, that count is held. */
CPU_SPECIALIZED vi32 v_round_stochastic(vi32 magnitude, vu32 noise, fp8_format format) {
  const vf32 small = (vf32)v_min_i32(magnitude, v_all((uint32_t)(128 - format.bias) << 23));
  const vi32 subnormal = __builtin_convertvector(small * fp8_subnormal_steps(format), vi32);
  return (v_max_i32(v_normal_code(magnitude, format), subnormal) + (vi32)noise) >> 16;
}

/* A block of lanes as bytes in packed order. They saturate, and so keep their signs. */
CPU_SPECIALIZED vi32 v_pack_block(const vi32 block[4]) {
  return v_pack_i8(v_pack_i16(block[0], block[1]), v_pack_i16(block[2], block[3]));
}
