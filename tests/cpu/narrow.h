/* A tier of 16-byte vectors (SSE4.2, FMA, F16C), which tests cpu/simd at NEON's width on x86-64.
 * It is not shipped, since nearly every processor that can run it has AVX2. cpu/simd/avx2.h says
 * what each operation does. A vector is one segment, so nothing is ever out of order. */
#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 16
#define INTRINSIC(name) _mm_##name
typedef __m128i native_int;
typedef __m128 native_float;

#include "cpu/simd/types.h"

CPU_SPECIALIZED __m128i load_8_bytes(const char *from) {
  return _mm_cvtsi64_si128((long long)cpu_get_u64(from, 0));
}

CPU_SPECIALIZED vi32 v_load_to_segments(const char *from) {
  return (vi32)_mm_loadu_si128((const __m128i_u *)from);
}

CPU_SPECIALIZED vf32 v_load_bf16(const char *from) {
  return (vf32)_mm_unpacklo_epi16(_mm_setzero_si128(), load_8_bytes(from));
}

CPU_SPECIALIZED vf32 v_load_f16(const char *from) { return (vf32)_mm_cvtph_ps(load_8_bytes(from)); }

CPU_SPECIALIZED vu32 v_load_u16(const uint16_t *from) {
  return (vu32)_mm_cvtepu16_epi32(load_8_bytes((const char *)from));
}

CPU_SPECIALIZED vi32 v_load_i8(const char *from) {
  return (vi32)_mm_cvtepi8_epi16(load_8_bytes(from));
}

CPU_SPECIALIZED vf32 v_widen_f16(vi32 words, bool high) {
  return (vf32)_mm_cvtph_ps(high ? _mm_srli_si128((__m128i)words, 8) : (__m128i)words);
}

CPU_SPECIALIZED vi32 v_to_f16(vf32 first, vf32 second) {
  return (vi32)_mm_unpacklo_epi64(_mm_cvtps_ph((__m128)first, _MM_FROUND_TO_NEAREST_INT),
                                  _mm_cvtps_ph((__m128)second, _MM_FROUND_TO_NEAREST_INT));
}

CPU_SPECIALIZED vf64 v_low_to_f64(vf32 v) { return (vf64){v[0], v[1]}; }
CPU_SPECIALIZED vf64 v_high_to_f64(vf32 v) { return (vf64){v[2], v[3]}; }

CPU_SPECIALIZED vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) {
  return (vf64)_mm_fmadd_pd((__m128d)a, (__m128d)b, (__m128d)c);
}

CPU_SPECIALIZED vi32 v_order_u16(vi32 v) { return v; }
CPU_SPECIALIZED vi32 v_order_bytes(vi32 v) { return v; }
CPU_SPECIALIZED vi32 v_spread_u16(vi32 v) { return v; }
CPU_SPECIALIZED vi32 v_rotate_segments(vi32 v) { return v; }

CPU_SPECIALIZED vi32 v_unzip_lanes(vi32 a, vi32 b, bool odd) {
  return (vi32)(odd ? _mm_shuffle_ps((__m128)a, (__m128)b, 0xDD)
                    : _mm_shuffle_ps((__m128)a, (__m128)b, 0x88));
}

CPU_SPECIALIZED vi32 v_upper_words(vi32 a, vi32 b) {
  return (vi32)_mm_packus_epi32((__m128i)((vu32)a >> 16), (__m128i)((vu32)b >> 16));
}

CPU_SPECIALIZED vi32 v_raise_to_magnitudes(vi32 peaks, vf32 values) {
  return (vi32)_mm_max_epi32((__m128i)peaks, (__m128i)((vi32)values & INT32_MAX));
}

CPU_SPECIALIZED void v_store_segments(char *to, int64_t stride, vi32 v) {
  (void)stride;
  memcpy(to, &v, sizeof v);
}

CPU_SPECIALIZED void v_stream(char *to, vi32 v) { _mm_stream_si128((__m128i *)to, (__m128i)v); }
CPU_SPECIALIZED void v_stream_segments(char *to, vi32 v) { v_stream(to, v); }

CPU_SPECIALIZED vi32 v_equal_bytes(vi32 a, vi32 b) { return (vi32)((vu8)a == (vu8)b); }

CPU_SPECIALIZED int v_count_equal_bytes(vi32 a, vi32 b) {
  return __builtin_popcount((unsigned)_mm_movemask_epi8((__m128i)v_equal_bytes(a, b)));
}

CPU_SPECIALIZED bool v_any_less_i8(vi32 a, vi32 b) {
  return _mm_movemask_epi8(_mm_cmpgt_epi8((__m128i)b, (__m128i)a)) != 0;
}
