/* The conversions that the GPU has instructions for. Of a pair, the first is in the low bits. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#if __has_include(<cuda_fp4.h>)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter" /* in the header itself */
#include <cuda_fp4.h>
#pragma GCC diagnostic pop
#endif
#include <stdint.h>
#include <string.h>

#include "core/fp4.h"

/* The simulator builds these for the host, where the toolkit emulates them. */
#ifdef __CUDACC__
#define KERNEL_CONVERSION static __device__ __forceinline__
#else
#define KERNEL_CONVERSION
#endif

template <class Pair> KERNEL_CONVERSION uint32_t kernel_pair_bits(Pair pair) {
  return (uint32_t)pair.x | (uint32_t)pair.y << 16;
}

KERNEL_CONVERSION float fp8_from_f16(uint32_t bits) {
  __half_raw raw;
  raw.x = (unsigned short)bits;
  return __half2float(raw);
}

KERNEL_CONVERSION uint32_t kernel_to_f16x2(float first, float second) {
  return kernel_pair_bits<__half2_raw>(__floats2half2_rn(first, second));
}

KERNEL_CONVERSION uint32_t kernel_to_bf16x2(float first, float second) {
  return kernel_pair_bits<__nv_bfloat162_raw>(__floats2bfloat162_rn(first, second));
}

/* Saturates, and turns NaN into 7F. */
KERNEL_CONVERSION uint32_t kernel_to_fp8x2(float first, float second, bool e5m2) {
  const float2 pair = {first, second};
  return __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, e5m2 ? __NV_E5M2 : __NV_E4M3);
}

KERNEL_CONVERSION uint32_t kernel_e4m3x2_to_f16x2(uint32_t codes) {
  return kernel_pair_bits(__nv_cvt_fp8x2_to_halfraw2((__nv_fp8x2_storage_t)codes, __NV_E4M3));
}

/* Saturates. A toolkit before 12.8 has neither this conversion nor a GPU that could do it. */
KERNEL_CONVERSION uint32_t kernel_to_fp4x2(float first, float second) {
#if __has_include(<cuda_fp4.h>)
  const float2 pair = {first, second};
  return __nv_cvt_float2_to_fp4x2(pair, __NV_E2M1, cudaRoundNearest);
#else
  return fp8_encode_e2m1(first) | fp8_encode_e2m1(second) << 4;
#endif
}
