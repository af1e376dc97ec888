/* A thread's floating-point mode. Kernels need the default: round to nearest even, subnormals
 * kept, no traps. The compiler does not know that arithmetic depends on it, so keep the arithmetic
 * behind a call. */
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned fp8_fpu_mode;
#define FP8_MXCSR_DEFAULT 0x1F80U
#define FP8_MXCSR_FLAGS 0x3FU

static inline fp8_fpu_mode fp8_fpu_enter(void) {
  const fp8_fpu_mode mode = _mm_getcsr();
  if ((mode & ~FP8_MXCSR_FLAGS) != FP8_MXCSR_DEFAULT) _mm_setcsr(FP8_MXCSR_DEFAULT);
  return mode;
}

static inline void fp8_fpu_leave(fp8_fpu_mode mode) {
  if (_mm_getcsr() != mode) _mm_setcsr(mode);
  _mm_sfence(); /* non-temporal stores are ordered by nothing else */
}
#else
#include <fenv.h>

/* The default environment also clears flush-to-zero in AArch64's FPCR. */
typedef fenv_t fp8_fpu_mode;

static inline fp8_fpu_mode fp8_fpu_enter(void) {
  fp8_fpu_mode mode;
  fegetenv(&mode);
  fesetenv(FE_DFL_ENV);
  return mode;
}

static inline void fp8_fpu_leave(fp8_fpu_mode mode) { fesetenv(&mode); }
#endif
