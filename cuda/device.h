/* An open GPU, as the files of this folder see it. */
#pragma once

#include <stdatomic.h>

#include "cuda/gpu.h"
#include "cuda/lane.h"
#include "cuda/pins.h"

typedef struct fp8_gpu {
  fp8_backend backend;
  int ordinal;
  atomic_bool lost;
  fp8_gpu_pool pool;
  fp8_pins pins;
  fp8_gpu_lane lanes[FP8_MAX_LANES];
} fp8_gpu;

static inline fp8_gpu *fp8_gpu_of(fp8_backend *backend) { return (fp8_gpu *)backend; }

/* Runs a few kernels and compares their results with the scalar rules of core/. */
fp8d_status fp8_check_known_answers(fp8_backend *backend, fp8d_error *error);
