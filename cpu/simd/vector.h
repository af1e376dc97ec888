/* What the SIMD kernels are written in. Each file of this folder is compiled once for each tier,
 * with CPU_TIER naming it and CPU_TIER_HEADER its header: avx2.h, avx512.h or
 * neon.h. The vector types are in types.h; a vi32 also carries bytes and words.
 *
 *   lane     32 bits of a vector; a word is 16 bits
 *   segment  16 bytes of a vector. Packs, zips and byte shuffles work within each segment
 *   block    the elements whose FP8 codes fill one vector: two vectors of bf16, or four of f32
 *   step     the 64 elements whose codes fill a cache line, and one round of a cast loop. It is
 *            four blocks with 16-byte vectors, two with AVX2 and one with AVX-512
 *
 * With several segments, packing interleaves its arguments. For AVX2, packing the lanes a0..a7 and
 * b0..b7 gives the words a0..a3 b0..b3 a4..a7 b4..b7. Moves between segments are slow, so kernels
 * leave elements in that "packed order" for as long as they can, and call v_order_u16 or
 * v_order_bytes once at the end.
 *
 * Beyond the static assertions below, the kernels assume that:
 * - v_fma rounds once, and nothing else is fused (-ffp-contract=off);
 * - the FPU rounds to nearest even and keeps subnormal numbers, which cpu/fpu.h sees to;
 * - loads and plain stores take any alignment. */
#pragma once

#include CPU_TIER_HEADER

#include "cpu/kernels.h"

#define JOIN_(name, tier) name##_##tier
#define JOIN(name, tier) JOIN_(name, tier)
#define TIERED(name) JOIN(name, CPU_TIER)

void TIERED(cpu_add_kernels)(cpu_kernels *table);
void TIERED(cpu_add_encode)(cpu_kernels *table);
void TIERED(cpu_add_decode)(cpu_kernels *kernels);
void TIERED(cpu_add_scales)(cpu_kernels *table);
void TIERED(cpu_add_arithmetic)(cpu_kernels *table);
void TIERED(cpu_add_optimizers)(cpu_kernels *table);
void TIERED(cpu_add_stochastic)(cpu_kernels *table);
void TIERED(cpu_add_fp4)(cpu_kernels *table);
void TIERED(cpu_add_transpose)(cpu_kernels *table);

enum {
  SEGMENT_BYTES = 16,
  LINE = 64, /* bytes of a cache line */
  LANES = VECTOR_BYTES / 4,
  BLOCK = VECTOR_BYTES, /* elements */
  STEP = LINE,          /* elements */
  BLOCKS = STEP / BLOCK /* in a step */
};

_Static_assert(VECTOR_BYTES % SEGMENT_BYTES == 0, "a vector is whole segments");
_Static_assert(LINE % VECTOR_BYTES == 0, "a cache line is whole vectors, of 16, 32 or 64 bytes");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a lane's low word and byte come first");
_Static_assert(FLT_EVAL_METHOD == 0, "arithmetic on floats rounds to f32 at every operation");

/* What a fast path needs of its caller. The tiers that are built for tests/cpu check it. The
 * shipped ones do not, since the library never aborts. */
#ifdef CPU_CHECK_PRECONDITIONS
#include <assert.h>
#define PRECONDITION(condition) assert(condition)
#else
#define PRECONDITION(condition) ((void)sizeof(condition))
#endif

/* Unrolled, so that arrays of vectors stay in registers. */
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++) /* NOLINT */

#define ON_INTEGERS(name, intrinsic)                                                               \
  CPU_SPECIALIZED vi32 name(vi32 a, vi32 b) {                                                      \
    return (vi32)INTRINSIC(intrinsic)((native_int)a, (native_int)b);                               \
  }
ON_INTEGERS(v_max_i32, max_epi32)
ON_INTEGERS(v_min_i32, min_epi32)
ON_INTEGERS(v_max_u16, max_epu16)
ON_INTEGERS(v_min_u16, min_epu16)
ON_INTEGERS(v_min_i8, min_epi8)
ON_INTEGERS(v_max_u8, max_epu8)
ON_INTEGERS(v_min_u8, min_epu8)
ON_INTEGERS(v_minus_u16, subs_epu16) /* saturating: a - b, or 0 */
ON_INTEGERS(v_minus_u8, subs_epu8)
ON_INTEGERS(v_plus_u8, adds_epu8) /* saturating: a + b, or 255 */
ON_INTEGERS(v_high_product_u16, mulhi_epu16)
ON_INTEGERS(v_low_product_u16, mullo_epi16)
ON_INTEGERS(v_dot_i16, madd_epi16) /* in each lane, low * low + high * high word */
/* These work within each segment. A pack narrows a and then b, and saturates. A zip interleaves the
 * low or the high half of a with that of b. */
ON_INTEGERS(v_pack_i16, packs_epi32)
ON_INTEGERS(v_pack_u16, packus_epi32)
ON_INTEGERS(v_pack_i8, packs_epi16)
ON_INTEGERS(v_pack_u8, packus_epi16)
ON_INTEGERS(v_zip_low_bytes, unpacklo_epi8)
ON_INTEGERS(v_zip_high_bytes, unpackhi_epi8)
ON_INTEGERS(v_zip_low_u16, unpacklo_epi16)
ON_INTEGERS(v_zip_high_u16, unpackhi_epi16)
ON_INTEGERS(v_look_up, shuffle_epi8) /* byte i is a[b[i]], or 0 if b[i]'s top bit is set */
ON_INTEGERS(v_zip_low_lanes, unpacklo_epi32)
ON_INTEGERS(v_zip_high_lanes, unpackhi_epi32)

CPU_SPECIALIZED vf32 v_fma(vf32 a, vf32 b, vf32 c) {
  return (vf32)INTRINSIC(fmadd_ps)((native_float)a, (native_float)b, (native_float)c);
}

CPU_SPECIALIZED vf32 v_sqrt(vf32 v) { return (vf32)INTRINSIC(sqrt_ps)((native_float)v); }

/* To the nearest integer, ties to even. */
CPU_SPECIALIZED vi32 v_round_to_i32(vf32 v) {
  return (vi32)INTRINSIC(cvtps_epi32)((native_float)v);
}

CPU_SPECIALIZED vi32 v_all(uint32_t bits) { return (vi32){0} + (int32_t)bits; }
CPU_SPECIALIZED vf32 v_all_f32(float value) { return (vf32)v_all(fp8_bits(value)); }
CPU_SPECIALIZED vi32 v_all_bytes(uint32_t byte) { return v_all(byte * 0x01010101U); }
CPU_SPECIALIZED vi32 v_all_u16(uint32_t word) { return v_all(word * 0x00010001U); }

CPU_SPECIALIZED vi32 v_all_segments(int32_t a, int32_t b, int32_t c, int32_t d) {
  const int32_t segment[] = {a, b, c, d};
  vi32 v = {0};
  EACH(i, LANES) v[i] = segment[i % 4];
  return v;
}

CPU_SPECIALIZED vi32 v_lane_numbers(void) {
  vi32 v = {0};
  EACH(i, LANES) v[i] = i;
  return v;
}

/* The bf16 of one half of each segment, as f32. Packing two such vectors restores the order. */
CPU_SPECIALIZED vf32 v_widen_bf16(vi32 words, bool high) {
  return (vf32)(high ? v_zip_high_u16(v_all(0), words) : v_zip_low_u16(v_all(0), words));
}

CPU_SPECIALIZED vi32 v_magnitude(vf32 v) { return (vi32)v & (int32_t)FP8_F32_ABS; }
CPU_SPECIALIZED bool v_any(vi32 mask) { return v_any_less_i8(mask, v_all(0)); }
CPU_SPECIALIZED vi32 v_select(vi32 mask, vi32 yes, vi32 no) { return (mask & yes) | (~mask & no); }

/* The low byte of each lane, or 255 for a larger one; within segments, like the other packs. */
CPU_SPECIALIZED vi32 v_pack_lanes(vi32 v) { return v_pack_u8(v_pack_i16(v, v), v_pack_i16(v, v)); }

/* In the first segment, the lane-wise maximum of all segments. */
CPU_SPECIALIZED vi32 v_max_of_segments(vi32 v) {
  vi32 most = v;
  EACH(i, VECTOR_BYTES / SEGMENT_BYTES - 1) most = v_max_i32(v, v_rotate_segments(most));
  return most;
}

/* The largest lane of lanes that are not negative. */
CPU_SPECIALIZED uint32_t v_highest(vi32 v) {
  v = v_max_of_segments(v);
  EACH(i, 2) v = v_max_i32(v_zip_low_lanes(v, v), v_zip_high_lanes(v, v));
  return (uint32_t)v[0];
}

/* The largest of a vector of f16 or bf16 magnitudes, as the bits of an f32. */
CPU_SPECIALIZED uint32_t v_highest_16_bit(fp8d_dtype dtype, vi32 v) {
  const uint32_t highest = v_highest(v_max_u16(v, (vi32)((vu32)v << 16)));
  return dtype == FP8D_BF16 ? highest & 0xFFFF0000 : fp8_bits(fp8_from_f16(highest >> 16));
}

CPU_SPECIALIZED vf64 v_add_widened(vf64 sums, vf32 terms) {
  return sums + (v_low_to_f64(terms) + v_high_to_f64(terms));
}

CPU_SPECIALIZED double v_total(vf64 v) {
  double total = 0;
  EACH(i, LANES / 2) total += v[i];
  return total;
}

CPU_SPECIALIZED vi32 v_load(const void *from) {
  vi32 v;
  memcpy(&v, from, sizeof v);
  return v;
}

CPU_SPECIALIZED void v_store(void *to, vi32 v) { memcpy(to, &v, sizeof v); }

/* Large outputs are streamed: written with non-temporal stores, which spare the read of each line
 * but need alignment. Memory from malloc is aligned for segments only. */
typedef enum store_mode { CACHED, STREAMED, STREAMED_BY_SEGMENTS } store_mode;

CPU_SPECIALIZED store_mode store_mode_of(const cpu_span *span) {
  if (!span->stream || (uintptr_t)span->out % SEGMENT_BYTES != 0) return CACHED;
  return (uintptr_t)span->out % VECTOR_BYTES == 0 ? STREAMED : STREAMED_BY_SEGMENTS;
}

CPU_SPECIALIZED void v_write(char *to, const vi32 *vectors, int count, store_mode stores) {
  if (__builtin_expect(stores == STREAMED, true)) {
    EACH(i, count) v_stream(to + i * VECTOR_BYTES, vectors[i]);
  } else if (stores == CACHED) {
    EACH(i, count) v_store(to + i * VECTOR_BYTES, vectors[i]);
  } else {
    EACH(i, count) v_stream_segments(to + i * VECTOR_BYTES, vectors[i]);
  }
}

CPU_SPECIALIZED int64_t float_bytes(fp8d_dtype dtype) { return dtype == FP8D_F32 ? 4 : 2; }

CPU_SPECIALIZED vf32 v_load_floats(fp8d_dtype dtype, const char *array, int64_t index) {
  const char *from = array + index * float_bytes(dtype);
  if (dtype == FP8D_F32) return (vf32)v_load(from);
  return dtype == FP8D_BF16 ? v_load_bf16(from) : v_load_f16(from);
}

/* Rounds to nearest even, in packed order. A NaN's low word must be 0, or the carry out of it could
 * turn the NaN into a zero. */
CPU_SPECIALIZED vi32 v_pack_bf16(vf32 first, vf32 second) {
  vu32 bits[] = {(vu32)first, (vu32)second};
  EACH(i, 2) {
    /* Bit 16, by a minimum: fewer of the processor's ports can shift. */
    const vi32 odd = v_min_i32((vi32)bits[i] & 0x10000, v_all(1));
    bits[i] = (bits[i] + 0x7FFF + (vu32)odd) >> 16;
  }
  return v_pack_u16((vi32)bits[0], (vi32)bits[1]);
}

CPU_SPECIALIZED vi32 v_to_bf16(vf32 first, vf32 second) {
  return v_order_u16(v_pack_bf16(first, second));
}

/* Sets the `float_bytes(dtype)` vectors that a block becomes. */
CPU_SPECIALIZED void v_round_block(fp8d_dtype dtype, const vf32 block[4], vi32 *out) {
  if (dtype == FP8D_F32) {
    EACH(i, 4) out[i] = (vi32)block[i];
    return;
  }
  EACH(i, 2) {
    const vf32 *pair = block + 2 * i;
    out[i] = dtype == FP8D_F16 ? v_to_f16(pair[0], pair[1]) : v_to_bf16(pair[0], pair[1]);
  }
}

/* A mask of the lanes in which `values`, rounded to `dtype`, do not equal `copies`. */
CPU_SPECIALIZED vi32 v_differ(fp8d_dtype dtype, vf32 values, vf32 copies) {
  if (dtype == FP8D_F32) return values != copies;
  if (dtype == FP8D_F16) return v_widen_f16(v_to_f16(values, values), false) != copies;
  const vu32 bits = (vu32)values;
  const vf32 rounded = (vf32)((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
  /* Rounding can turn a NaN into a zero, so NaN is tested apart. */
  return (rounded != copies) | (values != values); /* NOLINT(misc-redundant-expression) */
}

/* Prefetches `bytes` at a distance from `near`. That never faults, so they may lie anywhere. */
CPU_SPECIALIZED void prefetch(const char *near, int64_t distance, int bytes) {
  const uintptr_t far = (uintptr_t)near + (uintptr_t)distance;
  EACH(i, (bytes + LINE - 1) / LINE)
  __builtin_prefetch((const void *)(far + i * LINE), 0, 3); /* NOLINT(performance-no-int-to-ptr) */
}

/* Whether a sum that was taken in f32 can be trusted: nothing overflowed, and terms that
 * underflowed (below 2^-126) are too small against it to matter. */
CPU_SPECIALIZED bool is_safe_in_f32(double sum) {
  return __builtin_fabs(sum) >= 0x1p-100 && __builtin_fabs(sum) <= DBL_MAX;
}
