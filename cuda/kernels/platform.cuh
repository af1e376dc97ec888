/* All that differs between a GPU and the simulator, which has a header of its own for this. */
#pragma once

#include "cuda/kernels/job.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>

#include "cuda/kernels/convert.cuh"

#define FP8_DEVICE __device__ __forceinline__
#define FP8_UNROLL _Pragma("unroll")
#define FP8_ROLLED _Pragma("unroll 1")
#define FP8_SHARED(type, name) __shared__ type name

static FP8_DEVICE bool has_hardware_fp8() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  return true;
#else
  return false;
#endif
}

/* Pointers come from a table, so the compiler cannot know that they are to global memory. */
template <class T> static FP8_DEVICE T *global(T *pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

static inline int load_kernel(void (*kernel)(fp8_work), const char *) {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, (const void *)kernel);
}

static inline int start_kernel(void (*kernel)(fp8_work), const char *, unsigned blocks,
                               fp8_work work, void *stream) {
  void *parameters[] = {&work};
  return cudaLaunchKernel((const void *)kernel, dim3(blocks), dim3(FP8_THREADS), parameters, 0,
                          (cudaStream_t)stream);
}
#else
#include "tests/simulator/device/platform.h"
#endif

/* `resident` blocks must fit one multiprocessor, which bounds a thread's registers. */
#define FP8_KERNEL(name, resident)                                                                 \
  __global__ void __launch_bounds__(FP8_THREADS, resident)                                         \
      fp8_kernel_##name(const __grid_constant__ fp8_work work)

#define FP8_DECLARE_KERNEL(NAME, name)                                                             \
  __global__ void fp8_kernel_##name(const __grid_constant__ fp8_work work);
FP8_PASSES(FP8_DECLARE_KERNEL)
FP8_DECLARE_KERNEL(, add_sums)
FP8_DECLARE_KERNEL(, add_stats)
