/* An open GPU, as the files of this folder see it. */
#pragma once

#include <stdatomic.h>

#include "cuda/gpu.h"
#include "cuda/lane.h"
#include "cuda/pins.h"

typedef struct cuda_backend {
  fp8_backend backend;
  int ordinal, multiprocessors;
  cuda_context context;
  atomic_bool lost;
  cuda_pool pool;
  cuda_pins pins;
  cuda_lane lanes[FP8_MAX_LANES];
} cuda_backend;

static inline cuda_backend *cuda_of(fp8_backend *backend) { return (cuda_backend *)backend; }

/* Runs a few kernels and compares their results with the scalar rules of core/. */
fp8d_status cuda_check_known_answers(fp8_backend *backend, fp8d_error *error);
