/* The operations of the NEON tier, for AArch64. avx2.h says what each does. A vector is one
 * segment, so nothing is ever out of order. */
#pragma once

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define INTRINSIC(name) neon_##name

#include "cpu/simd/types.h"

typedef vi32 native_int;
typedef vf32 native_float;

/* ---- What vector.h asks for by its x86 name -------------------------------------------------- */

/* Each defines a function of two vectors, which it sees as `a` and `b` of that type. */
#define NEON(name, type, result)                                                                   \
  CPU_SPECIALIZED vi32 neon_##name(vi32 first, vi32 second) {                                      \
    const type a = (type)first;                                                                    \
    const type b = (type)second;                                                                   \
    return (vi32)(result);                                                                         \
  }
NEON(max_epi32, int32x4_t, vmaxq_s32(a, b))
NEON(min_epi32, int32x4_t, vminq_s32(a, b))
NEON(max_epu16, uint16x8_t, vmaxq_u16(a, b))
NEON(min_epu16, uint16x8_t, vminq_u16(a, b))
NEON(min_epi8, int8x16_t, vminq_s8(a, b))
NEON(max_epu8, uint8x16_t, vmaxq_u8(a, b))
NEON(min_epu8, uint8x16_t, vminq_u8(a, b))
NEON(subs_epu16, uint16x8_t, vqsubq_u16(a, b))
NEON(subs_epu8, uint8x16_t, vqsubq_u8(a, b))
NEON(adds_epu8, uint8x16_t, vqaddq_u8(a, b))
NEON(mullo_epi16, uint16x8_t, vmulq_u16(a, b))
NEON(mulhi_epu16, uint16x8_t,
     vuzp2q_u16((uint16x8_t)vmull_u16(vget_low_u16(a), vget_low_u16(b)),
                (uint16x8_t)vmull_high_u16(a, b)))
NEON(madd_epi16, int16x8_t,
     vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
NEON(packs_epi32, int32x4_t, vqmovn_high_s32(vqmovn_s32(a), b))
NEON(packus_epi32, int32x4_t, vqmovun_high_s32(vqmovun_s32(a), b))
NEON(packs_epi16, int16x8_t, vqmovn_high_s16(vqmovn_s16(a), b))
NEON(packus_epi16, int16x8_t, vqmovun_high_s16(vqmovun_s16(a), b))
NEON(unpacklo_epi8, uint8x16_t, vzip1q_u8(a, b))
NEON(unpackhi_epi8, uint8x16_t, vzip2q_u8(a, b))
NEON(unpacklo_epi16, uint16x8_t, vzip1q_u16(a, b))
NEON(unpackhi_epi16, uint16x8_t, vzip2q_u16(a, b))
NEON(unpacklo_epi32, uint32x4_t, vzip1q_u32(a, b))
NEON(unpackhi_epi32, uint32x4_t, vzip2q_u32(a, b))
/* x86 ignores bits 4 to 6 of an index, where NEON would give 0. */
NEON(shuffle_epi8, uint8x16_t, vqtbl1q_u8(a, vandq_u8(b, vdupq_n_u8(0x8F))))
#undef NEON

CPU_SPECIALIZED vf32 neon_fmadd_ps(vf32 a, vf32 b, vf32 c) { return vfmaq_f32(c, a, b); }
CPU_SPECIALIZED vf32 neon_sqrt_ps(vf32 v) { return vsqrtq_f32(v); }
CPU_SPECIALIZED vi32 neon_cvtps_epi32(vf32 v) { return vcvtnq_s32_f32(v); }

/* ---- The rest -------------------------------------------------------------------------------- */

CPU_SPECIALIZED uint8x8_t load_8_bytes(const char *from) { return vld1_u8((const uint8_t *)from); }

CPU_SPECIALIZED vi32 v_load_to_segments(const char *from) {
  return (vi32)vld1q_u8((const uint8_t *)from);
}

CPU_SPECIALIZED vf32 v_load_bf16(const char *from) {
  return (vf32)vshll_n_u16((uint16x4_t)load_8_bytes(from), 16);
}

CPU_SPECIALIZED vf32 v_load_f16(const char *from) {
  return vcvt_f32_f16((float16x4_t)load_8_bytes(from));
}

CPU_SPECIALIZED vu32 v_load_u16(const uint16_t *from) {
  return vmovl_u16((uint16x4_t)load_8_bytes((const char *)from));
}

CPU_SPECIALIZED vi32 v_load_i8(const char *from) {
  return (vi32)vmovl_s8((int8x8_t)load_8_bytes(from));
}

CPU_SPECIALIZED vf32 v_widen_f16(vi32 words, bool high) {
  const float16x8_t halves = (float16x8_t)words;
  return high ? vcvt_high_f32_f16(halves) : vcvt_f32_f16(vget_low_f16(halves));
}

CPU_SPECIALIZED vi32 v_to_f16(vf32 first, vf32 second) {
  return (vi32)vcvt_high_f16_f32(vcvt_f16_f32(first), second);
}

CPU_SPECIALIZED vf64 v_low_to_f64(vf32 v) { return vcvt_f64_f32(vget_low_f32(v)); }
CPU_SPECIALIZED vf64 v_high_to_f64(vf32 v) { return vcvt_high_f64_f32(v); }
CPU_SPECIALIZED vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) { return vfmaq_f64(c, a, b); }

CPU_SPECIALIZED vi32 v_order_u16(vi32 v) { return v; }
CPU_SPECIALIZED vi32 v_order_bytes(vi32 v) { return v; }
CPU_SPECIALIZED vi32 v_spread_u16(vi32 v) { return v; }
CPU_SPECIALIZED vi32 v_rotate_segments(vi32 v) { return v; }

CPU_SPECIALIZED vi32 v_unzip_lanes(vi32 a, vi32 b, bool odd) {
  return odd ? vuzp2q_s32(a, b) : vuzp1q_s32(a, b);
}

CPU_SPECIALIZED vi32 v_upper_words(vi32 a, vi32 b) {
  return (vi32)vuzp2q_u16((uint16x8_t)a, (uint16x8_t)b);
}

CPU_SPECIALIZED vi32 v_raise_to_magnitudes(vi32 peaks, vf32 values) {
  return vmaxq_s32(peaks, (vi32)vabsq_f32(values));
}

/* The streaming stores are plain ones. Arm's larger cores notice by themselves that whole lines are
 * written, and then do not read them first. */
CPU_SPECIALIZED void v_stream(char *to, vi32 v) { memcpy(to, &v, sizeof v); }
CPU_SPECIALIZED void v_stream_segments(char *to, vi32 v) { v_stream(to, v); }

CPU_SPECIALIZED void v_store_segments(char *to, int64_t stride, vi32 v) {
  (void)stride;
  memcpy(to, &v, sizeof v);
}

CPU_SPECIALIZED vi32 v_equal_bytes(vi32 a, vi32 b) { return (vi32)((vu8)a == (vu8)b); }

CPU_SPECIALIZED int v_count_equal_bytes(vi32 a, vi32 b) {
  return vaddvq_u8((uint8x16_t)v_equal_bytes(a, b) & 1);
}

CPU_SPECIALIZED bool v_any_less_i8(vi32 a, vi32 b) {
  return vmaxvq_u32((uint32x4_t)vcltq_s8((int8x16_t)a, (int8x16_t)b)) != 0;
}
