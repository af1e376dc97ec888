/* Kernels that each break one rule of the hardware. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Each kernel, and what the simulator says to it. */
#define BROKEN_KERNELS(X)                                                                          \
  X(misaligned_vector, "misaligned access")                                                        \
  X(barrier_of_one_warp, "a block diverged around a barrier")                                      \
  X(shuffle_of_some_lanes, "a warp diverged around a shuffle")                                     \
  X(too_much_shared_memory, "more than 48 KiB of shared memory")

void run_broken_kernel(int index);

/* Runs two blocks that read a shared float, which each then clears. Returns the least value read.
 */
float least_fresh_shared_float(void);

#ifdef __cplusplus
}
#endif
