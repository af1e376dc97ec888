/* The amax and the overflow flag, which any number of blocks and jobs may raise at once. */
#pragma once

#include "cuda/kernels/packs.cuh"

static KERNEL_DEVICE float infinity() { return __uint_as_float(FP8_F32_INF); }

/* Magnitudes order as their bits do. */
static KERNEL_DEVICE void raise_to(float *amax, float magnitude) {
  if (magnitude > 0) atomicMax((int *)amax, (int)__float_as_uint(magnitude));
}

/* A magnitude as an amax with these options counts it. The maximum of floats skips NaN. */
static KERNEL_DEVICE float counted(float value, uint32_t options) {
  if (value != value && options & FP8D_NAN_IS_INF) return infinity();
  return fabsf(value) == infinity() && options & FP8D_FINITE ? 0 : fabsf(value);
}

/* What a thread has seen. */
struct Watch {
  float amax = 0;  /* without NaN */
  float taint = 0; /* 0 times every value: NaN once one was not finite */

  KERNEL_DEVICE void see(const Floats &values) {
    KERNEL_UNROLL
    for (const float value : values.at) {
      amax = fmaxf(amax, fabsf(value));
      taint = fmaf(value, 0.0F, taint);
    }
  }

  KERNEL_DEVICE void see(const Watch &other) {
    amax = fmaxf(amax, other.amax);
    taint += other.taint;
  }

  KERNEL_DEVICE bool all_finite() const { return taint == 0; }

  /* For a watch that has seen just `values`: their amax by these options. */
  KERNEL_DEVICE float largest(const Floats &values, uint32_t options) const {
    if (all_finite()) return amax;
    float found = 0;
    KERNEL_UNROLL
    for (const float value : values.at) found = fmaxf(found, counted(value, options));
    return found;
  }

  /* Like `see`, but the amax follows these options. Returns that of `values`. */
  KERNEL_DEVICE float see(const Floats &values, uint32_t options) {
    Watch pack;
    pack.see(values);
    pack.amax = pack.largest(values, options);
    see(pack);
    return pack.amax;
  }

  /* Like `see`, so the watch's amax counts Inf. Returns the amax of `values` by these options. */
  KERNEL_DEVICE float see_for_tile(const Floats &values, uint32_t options) {
    Watch pack;
    pack.see(values);
    see(pack);
    return pack.largest(values, options);
  }

  KERNEL_DEVICE void raise_flag(const kernel_job &job) const {
    if (job.flag && !all_finite()) atomicExch(global(job.flag), 1);
  }

  /* Every thread of the block must call this. */
  KERNEL_DEVICE void report(const kernel_job &job) const {
    raise_flag(job);
    if (!job.amax) return;
    const float all = team_reduce(amax, KERNEL_THREADS, Larger());
    if (thread_index() == 0) raise_to(global(job.amax), all);
  }
};
