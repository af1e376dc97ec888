/* All that differs between a GPU and the simulator, which has a header of its own for this. */
#pragma once

#include "cuda/kernels/job.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>

#include "cuda/kernels/convert.cuh"

#define KERNEL_DEVICE __device__ __forceinline__
#define KERNEL_UNROLL _Pragma("unroll")
#define KERNEL_ROLLED _Pragma("unroll 1")
#define KERNEL_SHARED(type, name) __shared__ type name

static KERNEL_DEVICE bool has_hardware_fp8() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  return true;
#else
  return false;
#endif
}

/* Blackwell has it only in code that is built for a family of GPUs, as sm_100f is. */
static KERNEL_DEVICE bool has_hardware_fp4() {
#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH_FAMILY_SPECIFIC__ >= 1000
  return true;
#else
  return false;
#endif
}

/* Pointers come from a table, so the compiler cannot know that they are to global memory. */
template <class T> static KERNEL_DEVICE T *global(T *pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

/* Returns `value`, but the compiler cannot tell, nor move the call. What follows from the result is
 * worked out here, and not early on to be kept in registers. */
static KERNEL_DEVICE uint32_t opaque(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

#define KERNEL_PARAMETER_BYTES (CUDART_VERSION >= 12010 ? 32760 : 4096)

template <class Parameter> static int load_kernel(void (*kernel)(Parameter), const char *) {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, (const void *)kernel);
}

template <class Parameter>
static int start_kernel(void (*kernel)(Parameter), const char *, unsigned blocks,
                        const Parameter &parameter, void *stream) {
  void *parameters[] = {(void *)&parameter};
  return cudaLaunchKernel((const void *)kernel, dim3(blocks), dim3(KERNEL_THREADS), parameters, 0,
                          (cudaStream_t)stream);
}
#else
#include "tests/simulator/device/platform.h"
#endif

/* `resident` blocks must fit one multiprocessor, which bounds a thread's registers. */
#define KERNEL_KERNEL(name, resident)                                                              \
  __global__ void __launch_bounds__(KERNEL_THREADS, resident)                                      \
      run_##name(const __grid_constant__ kernel_work work)

#define KERNEL_DECLARE_KERNEL(NAME, name)                                                          \
  __global__ void run_##name(const __grid_constant__ kernel_work work);
KERNEL_PASSES(KERNEL_DECLARE_KERNEL)
KERNEL_DECLARE_KERNEL(, add_sums)
KERNEL_DECLARE_KERNEL(, add_stats)

int kernel_upload_load(void);
