/* For headers that both C and CUDA kernels include. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define FP8_INLINE static inline __host__ __device__
#else
#define FP8_INLINE static inline
#endif

FP8_INLINE int64_t fp8_min(int64_t a, int64_t b) { return a < b ? a : b; }
FP8_INLINE int64_t fp8_max(int64_t a, int64_t b) { return a > b ? a : b; }
FP8_INLINE int64_t fp8_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
