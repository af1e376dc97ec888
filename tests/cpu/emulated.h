/* The AVX-512 header over SIMDe, with the intrinsics that SIMDe 0.7 lacks. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/adds.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmpeq.h>
#include <simde/x86/avx512/cmpgt.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/movm.h>
#include <simde/x86/avx512/mullo.h>
#include <simde/x86/avx512/packs.h>
#include <simde/x86/avx512/packus.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/range.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/subs.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>

#include "cpu/values.h"

/* Defines `name`, which turns each of `count` lanes of type `from` into `to` by `convert`. */
#define LANEWISE(name, argument, result, count, from, to, convert)                                 \
  static inline result name(argument v) {                                                          \
    from in[count];                                                                                \
    to out[count];                                                                                 \
    result converted;                                                                              \
    memcpy(in, &v, sizeof in);                                                                     \
    for (int i = 0; i < (count); i++) out[i] = (to)convert(in[i]);                                 \
    memcpy(&converted, out, sizeof converted);                                                     \
    return converted;                                                                              \
  }
LANEWISE(widen_u16, simde__m256i, simde__m512i, 16, uint16_t, uint32_t, +)
LANEWISE(widen_f32, simde__m256, simde__m512d, 8, float, double, +)
LANEWISE(widen_f16, simde__m256i, simde__m512, 16, uint16_t, float, fp8_from_f16)
LANEWISE(round_to_i32, simde__m512, simde__m512i, 16, float, int32_t, __builtin_llrintf)
LANEWISE(narrow_to_f16, simde__m512, simde__m256i, 16, float, uint16_t, cpu_to_f16)

/* Faults on an address that the instruction would fault on. */
static inline void stream_64_bytes(void *to, simde__m512i v) {
  if ((uintptr_t)to % 64 != 0) __builtin_trap();
  memcpy(to, &v, sizeof v);
}

static inline simde__m512i high_products(simde__m512i a, simde__m512i b) {
  typedef uint16_t words __attribute__((vector_size(64)));
  words high;
  for (int i = 0; i < 32; i++) high[i] = (uint32_t)((words)a)[i] * ((words)b)[i] >> 16;
  return (simde__m512i)high;
}

/* SIMDe's own rounds twice. */
static inline simde__m512 fused_multiply_add(simde__m512 a, simde__m512 b, simde__m512 c) {
  for (int i = 0; i < 16; i++) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

#undef _mm512_mulhi_epu16
#undef _mm512_fmadd_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtps_epi32
#undef _mm512_cvtps_pd
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_stream_si512
#define _mm512_mulhi_epu16 high_products
#define _mm512_fmadd_ps fused_multiply_add
#define _mm512_cvtepu16_epi32 widen_u16
#define _mm512_cvtps_epi32 round_to_i32
#define _mm512_cvtps_pd widen_f32
#define _mm512_cvtph_ps widen_f16
#define _mm512_cvtps_ph(v, rounding) narrow_to_f16(v)
#define _mm512_stream_si512 stream_64_bytes

/* Its alias for this one takes the arguments of the masked form. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

#define CPU_EMULATED_INTRINSICS
#include "cpu/simd/avx512.h"
