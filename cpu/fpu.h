/* A thread's floating-point mode. Kernels need the default: round to nearest even, subnormals
 * kept, no traps. The compiler does not know that arithmetic depends on it, so keep the arithmetic
 * behind a call. */
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned cpu_fpu_mode;
#define CPU_MXCSR_DEFAULT 0x1F80U
#define CPU_MXCSR_FLAGS 0x3FU

static inline cpu_fpu_mode cpu_fpu_enter(void) {
  const cpu_fpu_mode mode = _mm_getcsr();
  if ((mode & ~CPU_MXCSR_FLAGS) != CPU_MXCSR_DEFAULT) _mm_setcsr(CPU_MXCSR_DEFAULT);
  return mode;
}

static inline void cpu_fpu_leave(cpu_fpu_mode mode) {
  if (_mm_getcsr() != mode) _mm_setcsr(mode);
  _mm_sfence(); /* non-temporal stores are ordered by nothing else */
}
#else
#include <fenv.h>

/* The default environment also clears flush-to-zero in AArch64's FPCR. */
typedef fenv_t cpu_fpu_mode;

static inline cpu_fpu_mode cpu_fpu_enter(void) {
  cpu_fpu_mode mode;
  fegetenv(&mode);
  fesetenv(FE_DFL_ENV);
  return mode;
}

static inline void cpu_fpu_leave(cpu_fpu_mode mode) { fesetenv(&mode); }
#endif
