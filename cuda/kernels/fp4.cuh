/* The scales of e2m1 tiles, as a job has them. */
#pragma once

#include "cuda/kernels/tiles.cuh"

/* Of a job that quantizes, or computes scales. */
static KERNEL_DEVICE fp8_fp4_rule fp4_rule_of(const kernel_job &job) {
  return fp8_fp4_rule_of(job.tiling.global != nullptr, job.options, value_or(job.tiling.global, 0));
}

static KERNEL_DEVICE uint32_t load_scale_byte(const kernel_job &job, int64_t tile) {
  return *global((const uint8_t *)job.scale + tile);
}

static KERNEL_DEVICE float load_given_scale(const kernel_job &job, int64_t tile) {
  return *global((const float *)job.scale + tile);
}
