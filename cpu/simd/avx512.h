/* The operations of the AVX-512 tier (F, BW, DQ, VL). avx2.h says what each does. */
#pragma once

#ifndef CPU_EMULATED_INTRINSICS
#include <immintrin.h>
#endif

#define VECTOR_BYTES 64
#define INTRINSIC(name) _mm512_##name
typedef __m512i native_int;
typedef __m512 native_float;

#include "cpu/simd/types.h"

CPU_SPECIALIZED __m256i load_32_bytes(const char *from) {
  __m256i bytes;
  memcpy(&bytes, from, sizeof bytes);
  return bytes;
}

CPU_SPECIALIZED vi32 v_load_to_segments(const char *from) {
  __m128i bytes;
  memcpy(&bytes, from, sizeof bytes);
  return (vi32)_mm512_broadcast_i32x4(bytes);
}

CPU_SPECIALIZED vu32 v_load_u16(const uint16_t *from) {
  return (vu32)_mm512_cvtepu16_epi32(load_32_bytes((const char *)from));
}

CPU_SPECIALIZED vf32 v_load_bf16(const char *from) {
  return (vf32)((vu32)_mm512_cvtepu16_epi32(load_32_bytes(from)) << 16);
}

CPU_SPECIALIZED vf32 v_load_f16(const char *from) {
  return (vf32)_mm512_cvtph_ps(load_32_bytes(from));
}

CPU_SPECIALIZED vi32 v_load_i8(const char *from) {
  return (vi32)_mm512_cvtepi8_epi16(load_32_bytes(from));
}

CPU_SPECIALIZED vf32 v_widen_f16(vi32 words, bool high) {
  return (vf32)_mm512_cvtph_ps(high ? _mm512_extracti64x4_epi64((__m512i)words, 1)
                                    : _mm512_castsi512_si256((__m512i)words));
}

CPU_SPECIALIZED vi32 v_to_f16(vf32 first, vf32 second) {
  const __m256i low = _mm512_cvtps_ph((__m512)first, _MM_FROUND_TO_NEAREST_INT);
  const __m256i high = _mm512_cvtps_ph((__m512)second, _MM_FROUND_TO_NEAREST_INT);
  return (vi32)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

CPU_SPECIALIZED vf64 v_low_to_f64(vf32 v) {
  return (vf64)_mm512_cvtps_pd(_mm512_castps512_ps256((__m512)v));
}

CPU_SPECIALIZED vf64 v_high_to_f64(vf32 v) {
  return (vf64)_mm512_cvtps_pd((__m256)_mm512_extracti64x4_epi64((__m512i)v, 1));
}

CPU_SPECIALIZED vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) {
  return (vf64)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)c);
}

CPU_SPECIALIZED vi32 v_pick_lanes(vi32 v, vi32 places) {
  return (vi32)_mm512_permutexvar_epi32((__m512i)places, (__m512i)v);
}

CPU_SPECIALIZED vi32 v_order_u16(vi32 v) {
  return v_pick_lanes(v, (vi32){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

/* Sorts the bytes that two rounds of packs have left in packed order. */
CPU_SPECIALIZED vi32 v_order_bytes(vi32 v) {
  return v_pick_lanes(v, (vi32){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
}

CPU_SPECIALIZED vi32 v_spread_u16(vi32 v) {
  return v_pick_lanes(v, (vi32){0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15});
}

CPU_SPECIALIZED vi32 v_unzip_lanes(vi32 a, vi32 b, bool odd) {
  const vi32 evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return (vi32)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(evens + (int)odd), (__m512i)b);
}

CPU_SPECIALIZED vi32 v_upper_words(vi32 a, vi32 b) {
  const vu16 odds = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                     33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
  return (vi32)_mm512_permutex2var_epi16((__m512i)a, (__m512i)odds, (__m512i)b);
}

CPU_SPECIALIZED vi32 v_raise_to_magnitudes(vi32 peaks, vf32 values) {
  enum { LARGER_MAGNITUDE = 3, WITHOUT_SIGN = 8 };
  return (vi32)_mm512_range_ps((__m512)peaks, (__m512)values, LARGER_MAGNITUDE | WITHOUT_SIGN);
}

CPU_SPECIALIZED vi32 v_rotate_segments(vi32 v) {
  return v_pick_lanes(v, (vi32){4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3});
}

#define SEGMENT(v, index) _mm512_extracti32x4_epi32((__m512i)(v), index)

CPU_SPECIALIZED void v_store_segments(char *to, int64_t stride, vi32 v) {
  const __m128i segments[] = {SEGMENT(v, 0), SEGMENT(v, 1), SEGMENT(v, 2), SEGMENT(v, 3)};
#pragma GCC unroll 4
  for (int i = 0; i < 4; i++) memcpy(to + i * stride, &segments[i], 16);
}

CPU_SPECIALIZED void v_stream(char *to, vi32 v) { _mm512_stream_si512((__m512i *)to, (__m512i)v); }

CPU_SPECIALIZED void v_stream_segments(char *to, vi32 v) {
  _mm_stream_si128((__m128i *)to, SEGMENT(v, 0));
  _mm_stream_si128((__m128i *)to + 1, SEGMENT(v, 1));
  _mm_stream_si128((__m128i *)to + 2, SEGMENT(v, 2));
  _mm_stream_si128((__m128i *)to + 3, SEGMENT(v, 3));
}

CPU_SPECIALIZED vi32 v_equal_bytes(vi32 a, vi32 b) {
  return (vi32)_mm512_movm_epi8(_mm512_cmpeq_epi8_mask((__m512i)a, (__m512i)b));
}

CPU_SPECIALIZED int v_count_equal_bytes(vi32 a, vi32 b) {
  return __builtin_popcountll(_mm512_cmpeq_epi8_mask((__m512i)a, (__m512i)b));
}

CPU_SPECIALIZED bool v_any_less_i8(vi32 a, vi32 b) {
  return _mm512_cmpgt_epi8_mask((__m512i)b, (__m512i)a) != 0;
}
