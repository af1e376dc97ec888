/* The operations of the AVX2 tier that vector.h cannot spell by INTRINSIC or by C's operators.
 * Every tier's header defines the same ones, and this one says what they do. */
#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 32
#define INTRINSIC(name) _mm256_##name
typedef __m256i native_int;
typedef __m256 native_float;

#include "cpu/simd/types.h"

CPU_SPECIALIZED __m128i load_16_bytes(const char *from) {
  return _mm_loadu_si128((const __m128i_u *)from);
}

/* The same 16 bytes in every segment. */
CPU_SPECIALIZED vi32 v_load_to_segments(const char *from) {
  return (vi32)_mm256_broadcastsi128_si256(load_16_bytes(from));
}

/* LANES bf16, as f32. Loading to both segments costs nothing, and leaves one shuffle to do. */
CPU_SPECIALIZED vf32 v_load_bf16(const char *from) {
  const vu32 places = {0x0100FFFF, 0x0302FFFF, 0x0504FFFF, 0x0706FFFF,
                       0x0908FFFF, 0x0B0AFFFF, 0x0D0CFFFF, 0x0F0EFFFF};
  return (vf32)_mm256_shuffle_epi8((__m256i)v_load_to_segments(from), (__m256i)places);
}

CPU_SPECIALIZED vf32 v_load_f16(const char *from) {
  return (vf32)_mm256_cvtph_ps(load_16_bytes(from));
}

/* LANES words, each widened to a lane. */
CPU_SPECIALIZED vu32 v_load_u16(const uint16_t *from) {
  return (vu32)_mm256_cvtepu16_epi32(load_16_bytes((const char *)from));
}

/* Half a vector of signed bytes, each widened to a word. */
CPU_SPECIALIZED vi32 v_load_i8(const char *from) {
  return (vi32)_mm256_cvtepi8_epi16(load_16_bytes(from));
}

/* One half of a vector of f16, as f32. */
CPU_SPECIALIZED vf32 v_widen_f16(vi32 words, bool high) {
  return (vf32)_mm256_cvtph_ps(high ? _mm256_extracti128_si256((__m256i)words, 1)
                                    : _mm256_castsi256_si128((__m256i)words));
}

CPU_SPECIALIZED vi32 v_to_f16(vf32 first, vf32 second) {
  return (vi32)_mm256_set_m128i(_mm256_cvtps_ph((__m256)second, _MM_FROUND_TO_NEAREST_INT),
                                _mm256_cvtps_ph((__m256)first, _MM_FROUND_TO_NEAREST_INT));
}

CPU_SPECIALIZED vf64 v_low_to_f64(vf32 v) {
  return (vf64)_mm256_cvtps_pd(_mm256_castps256_ps128((__m256)v));
}

CPU_SPECIALIZED vf64 v_high_to_f64(vf32 v) {
  return (vf64)_mm256_cvtps_pd(_mm256_extractf128_ps((__m256)v, 1));
}

CPU_SPECIALIZED vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) {
  return (vf64)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)c);
}

/* Lane i is v[places[i]], across segments. A tier of one segment does without it. */
CPU_SPECIALIZED vi32 v_pick_lanes(vi32 v, vi32 places) {
  return (vi32)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)places);
}

/* From packed order to that of memory: after one round of packing, and after two. */
CPU_SPECIALIZED vi32 v_order_u16(vi32 v) {
  return (vi32)_mm256_permute4x64_epi64((__m256i)v, 0xD8);
}

/* Sorts the bytes that two rounds of packs have left in packed order. */
CPU_SPECIALIZED vi32 v_order_bytes(vi32 v) {
  return v_pick_lanes(v, (vi32){0, 4, 1, 5, 2, 6, 3, 7});
}

/* The inverse of v_order_u16, for before a round of zips. */
CPU_SPECIALIZED vi32 v_spread_u16(vi32 v) { return v_order_u16(v); }

/* The even or the odd lanes of `a`, and then those of `b`. */
CPU_SPECIALIZED vi32 v_unzip_lanes(vi32 a, vi32 b, bool odd) {
  return v_order_u16((vi32)(odd ? _mm256_shuffle_ps((__m256)a, (__m256)b, 0xDD)
                                : _mm256_shuffle_ps((__m256)a, (__m256)b, 0x88)));
}

/* The upper word of each lane of `a`, and then those of `b`. */
CPU_SPECIALIZED vi32 v_upper_words(vi32 a, vi32 b) {
  return v_order_u16((vi32)_mm256_packus_epi32((__m256i)((vu32)a >> 16), (__m256i)((vu32)b >> 16)));
}

/* In each lane the larger magnitude, of `peaks`, which are magnitudes, and of `values`. A NaN may
 * be left out. */
CPU_SPECIALIZED vi32 v_raise_to_magnitudes(vi32 peaks, vf32 values) {
  return (vi32)_mm256_max_epi32((__m256i)peaks, (__m256i)((vi32)values & INT32_MAX));
}

/* Moves each segment down by one, and the first to the top. */
CPU_SPECIALIZED vi32 v_rotate_segments(vi32 v) {
  return (vi32)_mm256_permute2x128_si256((__m256i)v, (__m256i)v, 1);
}

/* Segment i goes to `to + i * stride`. */
CPU_SPECIALIZED void v_store_segments(char *to, int64_t stride, vi32 v) {
  _mm_storeu_si128((__m128i_u *)to, _mm256_castsi256_si128((__m256i)v));
  _mm_storeu_si128((__m128i_u *)(to + stride), _mm256_extracti128_si256((__m256i)v, 1));
}

/* Non-temporal stores. `to` must be aligned for a vector, or for a segment. */
CPU_SPECIALIZED void v_stream(char *to, vi32 v) { _mm256_stream_si256((__m256i *)to, (__m256i)v); }

CPU_SPECIALIZED void v_stream_segments(char *to, vi32 v) {
  _mm_stream_si128((__m128i *)to, _mm256_castsi256_si128((__m256i)v));
  _mm_stream_si128((__m128i *)to + 1, _mm256_extracti128_si256((__m256i)v, 1));
}

/* FF in each byte where the two are equal, else 0. */
CPU_SPECIALIZED vi32 v_equal_bytes(vi32 a, vi32 b) {
  return (vi32)_mm256_cmpeq_epi8((__m256i)a, (__m256i)b);
}

CPU_SPECIALIZED int v_count_equal_bytes(vi32 a, vi32 b) {
  return __builtin_popcount((unsigned)_mm256_movemask_epi8((__m256i)v_equal_bytes(a, b)));
}

/* Whether any signed byte of `a` is less than that of `b`. */
CPU_SPECIALIZED bool v_any_less_i8(vi32 a, vi32 b) {
  return _mm256_movemask_epi8(_mm256_cmpgt_epi8((__m256i)b, (__m256i)a)) != 0;
}
