/* Brings bytes to the device as a kernel's parameter. The launch copies its parameter at once, and
 * so does a graph's capture. A captured cudaMemcpyAsync would read its source anew at each replay.
 */
#include <string.h>

#include "cuda/kernels/platform.cuh"
#include "cuda/launch.h"

namespace {

/* A launch copies all of its parameter, so small uploads have a kernel of their own. */
constexpr int small_words = 256, large_words = (KERNEL_PARAMETER_BYTES - 16) / 4;

template <int capacity> struct Parcel {
  uint32_t *to;
  int count;
  uint32_t words[capacity];
};

template <int capacity>
__global__ void __launch_bounds__(KERNEL_THREADS, 1)
    run_upload(const __grid_constant__ Parcel<capacity> parcel) {
  const int index = (int)(blockIdx.x * KERNEL_THREADS + threadIdx.x);
  if (index < parcel.count) *global(parcel.to + index) = parcel.words[index];
}

template <int capacity> int send(uint32_t *to, const uint32_t *from, int count, void *stream) {
  Parcel<capacity> parcel;
  parcel.to = to;
  parcel.count = count;
  memcpy(parcel.words, from, count * sizeof *from);
  const auto blocks = (unsigned)fp8_ceil_div(count, KERNEL_THREADS);
  return start_kernel(run_upload<capacity>, "upload", blocks, parcel, stream);
}

} // namespace

int kernel_upload_load(void) {
  const int error = load_kernel(run_upload<small_words>, "upload");
  return error ? error : load_kernel(run_upload<large_words>, "upload");
}

int kernel_launch_upload(void *to, const void *from, size_t bytes, void *stream) {
  const auto words = (int64_t)(bytes / 4);
  for (int64_t done = 0; done < words; done += large_words) {
    const int count = (int)fp8_min(words - done, large_words);
    const int error =
        (count <= small_words ? send<small_words>
                              : send<large_words>)((uint32_t *)to + done,
                                                   (const uint32_t *)from + done, count, stream);
    if (error) return error;
  }
  return 0;
}
