/* The upkeep of scales and step counts. */
#include "cuda/kernels/fp4.cuh"

namespace {

/* For the kernels that give each thread one of `count(job)` elements. */
template <class Count, class Body>
KERNEL_DEVICE void for_each_element(const kernel_work &work, Count count, Body body) {
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    const int64_t end = fp8_min(run.end * KERNEL_THREADS, count(job));
    for (int64_t i = run.begin * KERNEL_THREADS + thread_index(); i < end; i += KERNEL_THREADS)
      body(job, i);
  });
}

struct Elements {
  KERNEL_DEVICE int64_t operator()(const kernel_job &job) const { return job.count; }
};

/* Moves a slot's history up by a row, and returns the largest of `amax` and the rows moved. */
KERNEL_DEVICE float shift_history(const kernel_history &history, float *column, float amax) {
  constexpr int batch = 16;
  for (int64_t row = 1; row < history.length; row += batch) {
    float old[batch] = {};
    KERNEL_UNROLL
    for (int i = 0; i < batch; i++)
      if (row + i < history.length) old[i] = *global(column + (row + i) * history.slots);
    KERNEL_UNROLL
    for (int i = 0; i < batch && row + i < history.length; i++) {
      if (old[i] > amax || old[i] != old[i]) amax = old[i];
      *global(column + (row + i - 1) * history.slots) = old[i];
    }
  }
  return amax;
}

KERNEL_DEVICE void compute_nv_scale(const kernel_job &job, int64_t tile, float amax) {
  const fp8_fp4_rule rule = fp4_rule_of(job);
  const uint32_t byte = fp8_fp4_byte(rule, fabsf(amax));
  *global((uint8_t *)job.scale + tile) = (uint8_t)byte;
  if (job.tiling.scale_out) *global(job.tiling.scale_out + tile) = fp8_fp4_scale(rule, byte);
}

} // namespace

KERNEL_KERNEL(advance, 4) {
  for_each_element(work, Elements(),
                   [](const kernel_job &job, int64_t i) { ++*global((uint64_t *)job.x + i); });
}

KERNEL_KERNEL(compute_scale, 4) {
  for_each_element(work, Elements(), [](const kernel_job &job, int64_t i) {
    const float value = *global((const float *)job.x + i);
    if (job.tiling.global) return compute_nv_scale(job, i, value);
    Derived derived = {value, 0};
    if (job.options & FP8_FROM_SLOTS) {
      derived.scale = fp8_slot_scale(value, value_or(job.tiling.last_amax, 0));
    } else if (!(job.options & FP8D_FROM_SCALE)) {
      derived = derive(job, value);
    } else if (is_mx(job)) {
      derived.byte = (uint8_t)(fp8_bits(1.0F / value) >> 23);
      derived.scale = fp8_mx_scale(derived.byte);
    }
    store_derived(job, i, derived);
  });
}

KERNEL_KERNEL(update_scales, 2) {
  const auto slots = [](const kernel_job &job) { return job.history.slots; };
  for_each_element(work, slots, [](const kernel_job &job, int64_t slot) {
    const kernel_history &history = job.history;
    float *column = global((float *)job.x + slot);
    const float newest = *column;
    if (newest == 0) return;
    float *last = column + (history.length - 1) * history.slots;
    float *scale = global((float *)job.scale + slot);
    if (job.options & FP8_FROM_SLOTS && !fp8_is_finite(newest) &&
        fp8_slot_scale(*scale, history.length > 1 ? *last : 0) == 0) {
      *column = 0;
      return;
    }
    const float largest = shift_history(history, column, newest);
    *last = newest;
    *column = 0;
    *scale = fp8_delayed_scale(*scale, job.options & FP8D_MOST_RECENT ? newest : largest,
                               history.maxima ? *global(history.maxima + slot) : history.maximum,
                               history.margin);
  });
}
