/* The part of CUDA C++ that the kernels use, for a host compiler. */
#pragma once

#include <functional>
#include <math.h>
#include <stddef.h>

#include "cuda/kernels/job.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(threads, resident)
#define KERNEL_DEVICE inline
#define KERNEL_UNROLL
#define KERNEL_ROLLED

struct alignas(8) uint2 {
  uint32_t x, y;
};

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

namespace sim {

struct Index {
  unsigned x;
};

/* Reports a broken rule of the hardware, and aborts. */
[[noreturn]] void fault(const char *what, const char *site = "");

/* The block's instance of the shared variable that `declaration` stands for. */
void *shared(const void *declaration, size_t bytes);

/* These wait for the other threads of the block or warp, which must come to the same `site`. */
void barrier(const char *site);
bool barrier_or(bool value, const char *site);
uint64_t shuffle(unsigned mask, uint64_t value, unsigned from_lane, const char *site);

template <class T> T shuffle_as(unsigned mask, T value, unsigned from_lane, const char *site) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = shuffle(mask, bits, from_lane, site);
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Unlike the C library's, the GPU's pass over a signaling NaN too. */
inline float larger(float a, float b) { return a > b || b != b ? a : b; }
inline float smaller(float a, float b) { return a < b || b != b ? a : b; }

} // namespace sim

extern __thread sim::Index threadIdx __attribute__((tls_model("initial-exec")));
extern __thread sim::Index blockIdx __attribute__((tls_model("initial-exec")));

#define SIM_TEXT(line) #line
#define SIM_SITE_AT(line) __FILE__ ":" SIM_TEXT(line)
#define SIM_SITE SIM_SITE_AT(__LINE__)

#define KERNEL_SHARED(type, name)                                                                  \
  static char name##_declaration;                                                                  \
  auto &name = *static_cast<type *>(sim::shared(&name##_declaration, sizeof(type))) // NOLINT

#define __syncthreads() sim::barrier(SIM_SITE)
#define __syncthreads_or(value) sim::barrier_or(value, SIM_SITE)
#define __shfl_xor_sync(mask, value, bits)                                                         \
  sim::shuffle_as(mask, value, threadIdx.x % 32 ^ (bits), SIM_SITE)
#define __shfl_sync(mask, value, lane, width)                                                      \
  sim::shuffle_as(mask, value, threadIdx.x % 32 / (width) * (width) + (lane), SIM_SITE)
#define __shfl_down_sync(mask, value, distance)                                                    \
  sim::shuffle_as(mask, value, threadIdx.x % 32 + (distance), SIM_SITE)

#define fmaxf sim::larger
#define fminf sim::smaller

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline int __popc(uint32_t bits) { return __builtin_popcount(bits); }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return (uint32_t)((uint64_t)a * b >> 32); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (uint64_t)((__uint128_t)a * b >> 64); }
#define __uint_as_float fp8_from_bits
#define __float_as_uint fp8_bits

inline uint32_t __vmaxu2(uint32_t a, uint32_t b) {
  return (uint32_t)max((int)(a >> 16), (int)(b >> 16)) << 16 |
         (uint32_t)max((int)(a & 0xFFFF), (int)(b & 0xFFFF));
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = (uint64_t)high << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; i++)
    result |= (uint32_t)(bytes >> (8 * (selectors >> (4 * i) & 7)) & 0xFF) << (8 * i);
  return result;
}

template <class T> T *global(T *pointer) {
  if ((uintptr_t)pointer % alignof(T) != 0) sim::fault("misaligned access");
  return pointer;
}

inline uint32_t opaque(uint32_t value) { return value; }

/* Really atomic, as kernels on other threads may raise the same word. */
inline void atomicExch(int *word, int value) { __atomic_store_n(word, value, __ATOMIC_RELAXED); }
inline void atomicMax(int *word, int value) {
  int seen = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}

bool has_hardware_fp8();
inline bool has_hardware_fp4() { return has_hardware_fp8(); }

#define KERNEL_PARAMETER_BYTES 32760

namespace sim {
int load(const char *name);
int start(std::function<void()> thread, const char *name, unsigned blocks, void *stream);
} // namespace sim

template <class Parameter> int load_kernel(void (*)(Parameter), const char *name) {
  return sim::load(name);
}

template <class Parameter>
int start_kernel(void (*kernel)(Parameter), const char *name, unsigned blocks,
                 const Parameter &parameter, void *stream) {
  static_assert(sizeof parameter <= KERNEL_PARAMETER_BYTES, "the limit on a kernel's parameters");
  return sim::start([kernel, parameter] { kernel(parameter); }, name, blocks, stream);
}

/* cuda/kernels/convert.cuh, which is built by itself because CUDA's headers clash with this one. */
float fp8_from_f16(uint32_t bits);
uint32_t kernel_to_f16x2(float first, float second);
uint32_t kernel_to_bf16x2(float first, float second);
uint32_t kernel_to_fp8x2(float first, float second, bool e5m2);
uint32_t kernel_to_fp4x2(float first, float second);
uint32_t kernel_e4m3x2_to_f16x2(uint32_t codes);
