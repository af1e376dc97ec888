/* One ordered sequence of launches. Its kernels run on one stream; uploads and downloads have a
 * stream each, and a ring of slots lets them overlap with the kernels of other waves.
 *
 * The lane's device must be current, and a lane has one caller at a time. */
#pragma once

#include "cuda/driver.h"
#include "cuda/wave.h"

#define FP8_LANE_SLOTS 4

/* As many bytes of pinned and of device memory. */
typedef struct fp8_mirror {
  void *pinned, *device;
  size_t bytes;
} fp8_mirror;

typedef struct fp8_slot {
  fp8_wave wave;
  fp8_mirror buffer, table;
  cudaEvent_t uploaded, computed, done;
} fp8_slot;

typedef struct fp8_gpu_lane {
  fp8_gpu_pool *pool;
  int multiprocessors;
  cudaStream_t upload, compute, download;
  void *workspace; /* the kernels', followed by the sums that one wave hands to the next */
  fp8_slot slots[FP8_LANE_SLOTS];
  size_t queued, retired;  /* waves since the last finish */
  size_t writing_until;    /* no wave from this one on has host outputs */
  fp8d_error lost_results; /* why an earlier launch's results never arrived */
} fp8_gpu_lane;

/* `lane` starts zeroed, and must be closed also if this fails. */
fp8d_status fp8_gpu_lane_open(fp8_gpu_lane *lane, fp8_gpu_pool *pool, int multiprocessors,
                              int priority, size_t buffer_bytes, fp8d_error *error);
void fp8_gpu_lane_close(fp8_gpu_lane *lane);

/* As `launch` and `finish` of core/backend.h. A launch that fails spoils no earlier one unless
 * `finish` fails too. */
fp8d_status fp8_gpu_lane_launch(fp8_gpu_lane *lane, const fp8_task *tasks, size_t count,
                                fp8d_error *error);
fp8d_status fp8_gpu_lane_finish(fp8_gpu_lane *lane, fp8d_error *error);
