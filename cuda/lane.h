/* One ordered sequence of launches. Its kernels run on one stream; uploads and downloads have a
 * stream each, and a ring of slots lets them overlap with the kernels of other staging buffers.
 *
 * The lane's device must be current, and a lane has one caller at a time. */
#pragma once

#include "cuda/driver.h"
#include "cuda/staging.h"

#define CUDA_LANE_SLOTS 4

/* As many bytes of pinned and of device memory. */
typedef struct cuda_mirror {
  void *pinned, *device;
  size_t bytes;
} cuda_mirror;

typedef struct cuda_slot {
  cuda_staging staging;
  cuda_mirror buffer, table;
  cudaEvent_t uploaded, computed, done;
} cuda_slot;

typedef struct cuda_lane {
  cuda_pool *pool;
  int multiprocessors;
  cudaStream_t upload, compute, download;
  void
      *workspace; /* the kernels', followed by the sums that one staging buffer hands to the next */
  cuda_slot slots[CUDA_LANE_SLOTS];
  size_t queued, retired;  /* staging buffers since the last finish */
  size_t writing_until;    /* no staging buffer from this one on has host outputs */
  fp8d_error lost_results; /* why an earlier launch's results never arrived */
} cuda_lane;

/* `lane` starts zeroed, and must be closed also if this fails. */
fp8d_status cuda_lane_open(cuda_lane *lane, cuda_pool *pool, int multiprocessors, int priority,
                           size_t buffer_bytes, fp8d_error *error);
void cuda_lane_close(cuda_lane *lane);

/* As `launch` and `finish` of core/backend.h. A launch that fails spoils no earlier one unless
 * `finish` fails too. */
fp8d_status cuda_lane_launch(cuda_lane *lane, const fp8_task *tasks, size_t count,
                             fp8d_error *error);
fp8d_status cuda_lane_finish(cuda_lane *lane, fp8d_error *error);
