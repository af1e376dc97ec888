/* Adam, and the upkeep of scales and step counts. */
#include "cuda/kernels/codes.cuh"
#include "cuda/kernels/tiles.cuh"
#include "cuda/kernels/watch.cuh"

namespace {

/* A weight, and the elements in which it is not what `source` rounds to. */
struct Edits {
  Floats weight;
  uint32_t mask = 0;

  KERNEL_DEVICE Edits(const Floats &source, const void *data, int dtype, int64_t index,
                      uint32_t exists)
      : weight(floats_of(load_raw(data, dtype, index, exists), dtype)) {
    const Floats rounded = floats_of(raw_of(source, dtype), dtype);
    KERNEL_UNROLL
    for (int i = 0; i < KERNEL_PACK; i++) mask |= (uint32_t)(rounded.at[i] != weight.at[i]) << i;
    mask &= exists;
  }
};

struct Adam {
  fp8_moment first, second;
  float unscale, clip, lr;

  KERNEL_DEVICE explicit Adam(const kernel_adam &adam)
      : first(fp8_moment_at(adam.beta1, next_step(adam))),
        second(fp8_moment_at(adam.beta2, next_step(adam))), unscale(value_or(adam.unscale, 1)),
        clip(adam.total ? fp8_clip_factor(*global(adam.total), adam.max_norm) : 1),
        lr(value_or(adam.lr_tensor, adam.lr)) {}

  static KERNEL_DEVICE int64_t next_step(const kernel_adam &adam) {
    return (int64_t)((uint64_t)*global(adam.step) + 1);
  }

  KERNEL_DEVICE void update(const kernel_job &job, float grad, float &p, float &m, float &v) const {
    const bool l2 = job.options & FP8D_L2_DECAY;
    const float decay = fabsf(p) == INFINITY ? 0 : job.adam.weight_decay * p;
    float g = grad * unscale * clip;
    if (l2) g += decay;
    m = first.keep * m + first.take * g;
    v = second.keep * v + second.take * g * g;
    float u = m / first.correction / (sqrtf(v / second.correction) + job.adam.epsilon);
    if (!l2) u += decay;
    p -= lr * u;
  }

  /* Returns the new weights. Its four operands put enough loads in flight. */
  KERNEL_DEVICE Floats update_pack(const kernel_job &job, int64_t index, uint32_t mask) const {
    const kernel_adam &adam = job.adam;
    Floats p = floats_of(load_raw(job.x, FP8D_F32, index, mask), FP8D_F32);
    Floats m = floats_of(load_raw(adam.m, FP8D_F32, index, mask), FP8D_F32);
    Floats v = floats_of(load_raw(adam.v, FP8D_F32, index, mask), FP8D_F32);
    const Floats grad =
        floats_of(load_raw(adam.grad, adam.grad_dtype, index, mask), adam.grad_dtype);
    if (job.options & FP8D_RECONCILE && job.out && fp8_is_float((fp8d_dtype)job.out_dtype)) {
      const Edits edits(p, job.out, job.out_dtype, index, mask);
      p = floats_from([&](int i) { return edits.mask >> i & 1 ? edits.weight.at[i] : p.at[i]; });
    }
    KERNEL_UNROLL
    for (int i = 0; i < KERNEL_PACK; i++) update(job, grad.at[i], p.at[i], m.at[i], v.at[i]);
    store_floats(job.x, FP8D_F32, index, mask, p);
    store_floats(adam.m, FP8D_F32, index, mask, m);
    store_floats(adam.v, FP8D_F32, index, mask, v);
    return masked(p, mask);
  }
};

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

} // namespace

KERNEL_KERNEL(adam, 2) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const Adam adam(job.adam);
    const bool casts = job.out && fp8_is_fp8((fp8d_dtype)job.out_dtype);
    const float scale = casts ? value_or((const float *)job.scale, 1) : 1;
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const Step step = step_of(job, item);
      KERNEL_ROLLED
      for (int k = 0; k < KERNEL_DEPTH; k++) {
        if (!step.mask(k)) continue;
        const Floats weights = adam.update_pack(job, step.index(k), step.mask(k));
        watch.see(weights, job.options);
        if (casts)
          store_bytes(job.out, step.index(k), step.mask(k), encode(times(weights, scale), job));
        else if (job.out)
          store_floats(job.out, job.out_dtype, step.index(k), step.mask(k), weights);
      }
    }
    watch.report(job);
  });
}

KERNEL_KERNEL(reconcile, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const uint32_t first_scale = job.scale ? load_scale(job, 0) : 0;
    const auto source = [&](int64_t index, uint32_t mask) {
      if (!job.scale) return floats_of(load_raw(job.x, FP8D_F32, index, mask), FP8D_F32);
      const PackScales scales(job, first_scale, index, mask);
      return scales.apply(job, index, mask, decode(load_bytes(job.x, index, mask), job.x_dtype));
    };
    for (int64_t item = run.begin; item < run.end; item++) {
      const Step step = step_of(job, item);
      KERNEL_ROLLED
      for (int k = 0; k < KERNEL_DEPTH; k++) {
        if (!step.mask(k)) continue;
        const Edits edits(source(step.index(k), step.mask(k)), job.tiling.weight, job.weight_dtype,
                          step.index(k), step.mask(k));
        store_floats(job.out, FP8D_F32, step.index(k), edits.mask, edits.weight);
      }
    }
  });
}

KERNEL_KERNEL(advance, 4) {
  for_each_element(work, Elements(),
                   [](const kernel_job &job, int64_t i) { ++*global((uint64_t *)job.x + i); });
}

KERNEL_KERNEL(compute_scale, 4) {
  for_each_element(work, Elements(), [](const kernel_job &job, int64_t i) {
    const float value = *global((const float *)job.x + i);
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
