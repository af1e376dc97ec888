#include "tests/simulator/device/checks/broken.h"

#include "tests/simulator/device/platform.h"

namespace {

void misaligned_vector(kernel_work) {
  static uint4 vectors[2];
  global((uint4 *)((char *)vectors + 8))->x = 1;
}

void barrier_of_one_warp(kernel_work) {
  if (threadIdx.x < 32) __syncthreads();
}

void shuffle_of_some_lanes(kernel_work) {
  if (threadIdx.x % 32 != 7) __shfl_xor_sync(0xFFFFFFFFU, 0, 1);
}

void too_much_shared_memory(kernel_work) {
  struct Half {
    char bytes[25 << 10];
  };
  KERNEL_SHARED(Half, first);
  KERNEL_SHARED(Half, second);
  first = second;
}

} // namespace

void run_broken_kernel(int index) {
#define FUNCTION(name, message) name,
  void (*const kernels[])(kernel_work) = {BROKEN_KERNELS(FUNCTION)};
  start_kernel(kernels[index], "broken", 1, kernel_work{}, nullptr);
}

float least_fresh_shared_float(void) {
  static float least = INFINITY;
  const auto kernel = [](kernel_work) {
    KERNEL_SHARED(float, value);
    if (threadIdx.x != 0) return;
    least = fminf(least, value);
    value = 0;
  };
  start_kernel(+kernel, "reader", 2, kernel_work{}, nullptr);
  return least;
}
