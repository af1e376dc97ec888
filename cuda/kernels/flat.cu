/* The kernels that stream a tensor from end to end, whatever its shape. */
#include "cuda/kernels/noise.cuh"
#include "cuda/kernels/tiles.cuh"
#include "cuda/kernels/watch.cuh"

/* Quantizes with given scales. */
KERNEL_KERNEL(cast, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const uint32_t first_scale = load_scale(job, 0);
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const Step step = step_of(job, item);
      RawPack raw[KERNEL_DEPTH];
      load_x(job, step, raw);
      const StepScales scales(job, first_scale, step);
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_DEPTH; k++) {
        if (!step.mask(k)) continue;
        const Floats values = floats_of(raw[k], job.x_dtype);
        watch.see(values);
        const Floats scaled = scales.of[k].apply(job, step.index(k), step.mask(k), values);
        store_bytes(job.out, step.index(k), step.mask(k),
                    encode(values, scaled, watch.all_finite(), job));
      }
    }
    watch.report(job);
  });
}

KERNEL_KERNEL(stochastic_cast, 2) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const uint32_t first_scale = load_scale(job, 0);
    const uint64_t key = fp8_noise_key(*global(job.tiling.seed), 0);
    const fp8_format format = fp8_format_of((fp8d_dtype)job.out_dtype);
    Watch watch;
    for_each_own_pack(job, run, [&](int64_t index, uint32_t mask) {
      const Floats values = floats_of(load_raw(job.x, job.x_dtype, index, mask), job.x_dtype);
      const Floats scaled =
          PackScales(job, first_scale, index, mask).apply(job, index, mask, values);
      const Noise noise(key, {}, job.first + index, job.first);
      watch.see(values);
      store_bytes(job.out, index, mask, bytes_from([&](int i) {
                    const bool kept =
                        job.options & FP8D_KEEP_INF && fabsf(values.at[i]) == infinity();
                    return fp8_encode_stochastic(scaled.at[i], noise.at[i], format,
                                                 !kept && !(job.options & FP8D_NO_SATURATE));
                  }));
    });
    watch.report(job);
  });
}

KERNEL_KERNEL(dequantize, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const uint32_t first_scale = load_scale(job, 0);
    for (int64_t item = run.begin; item < run.end; item++) {
      const Step step = step_of(job, item);
      uint2 codes[KERNEL_DEPTH];
      load_codes(job.x, step, codes);
      const StepScales scales(job, first_scale, step);
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_DEPTH; k++) {
        if (!step.mask(k)) continue;
        const Floats values = decode(codes[k], job.x_dtype);
        store_floats(job.out, job.out_dtype, step.index(k), step.mask(k),
                     scales.of[k].apply(job, step.index(k), step.mask(k), values));
      }
    }
  });
}

/* Calls `body(index, mask, raw)` for this thread's packs of x, also for those that are missing. */
template <class Body>
static KERNEL_DEVICE void for_each_pack(const kernel_job &job, const Run &run, Body body) {
  for (int64_t item = run.begin; item < run.end; item++) {
    const Step step = step_of(job, item);
    RawPack raw[KERNEL_DEPTH];
    load_x(job, step, raw);
    KERNEL_UNROLL
    for (int k = 0; k < KERNEL_DEPTH; k++) body(step.index(k), step.mask(k), raw[k]);
  }
}

/* Raises the tiles of a pack that lies in several, or that is not whole. */
static KERNEL_DEVICE void raise_one_by_one(const kernel_job &job, int64_t index, uint32_t mask,
                                           Floats values) {
  KERNEL_ROLLED
  for (int i = 0; mask >> i; i++) {
    if (mask >> i & 1)
      raise_to(global(job.amax + locate(job, index + i).tile), counted(values.at[0], job.options));
    values = shift_in(values, 0);
  }
}

/* The lanes whose packs lie in one run pool their maxima, and the first of them raises the tile. */
static KERNEL_DEVICE void raise_tiles(const kernel_job &job, int64_t index, uint32_t mask,
                                      const Floats &values, float largest) {
  Place place = {};
  if (mask == whole_pack) place = locate(job, index);
  const int packs_left = place.run_left / KERNEL_PACK;
  KERNEL_UNROLL
  for (int distance = 1; distance < warp_lanes; distance *= 2) {
    const float later = __shfl_down_sync(all_lanes, largest, distance);
    if (distance < packs_left) largest = fmaxf(largest, later);
  }
  if (packs_left == 0)
    raise_one_by_one(job, index, mask, values);
  else if (thread_index() % warp_lanes == 0 || fp8_min(place.before, index) < KERNEL_PACK)
    raise_to(global(job.amax + place.tile), largest);
}

KERNEL_KERNEL(amax, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const bool one_tile = job.layout == KERNEL_ONE_TILE;
    Watch watch;
    for_each_pack(job, run, [&](int64_t index, uint32_t mask, const RawPack &raw) {
      const Floats values = floats_of(raw, job.x_dtype);
      const float largest = watch.see(values, job.options);
      if (!one_tile) raise_tiles(job, index, mask, values, largest);
    });
    if (one_tile)
      watch.report(job);
    else
      watch.raise_flag(job);
  });
}

/* Also clips. */
KERNEL_KERNEL(scale, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    float factor = value_or((const float *)job.scale, job.scaling.factor);
    if (job.scaling.total) {
      factor = fp8_clip_factor(*global(job.scaling.total), job.scaling.max_norm);
      if (factor == 1) return;
    }
    Watch watch;
    for_each_pack(job, run, [&](int64_t index, uint32_t mask, const RawPack &raw) {
      if (!mask) return;
      const Floats values = floats_of(raw, job.x_dtype);
      watch.see(values);
      store_floats(job.out, job.out_dtype, index, mask, times(values, factor));
    });
    watch.raise_flag(job);
  });
}

/* Writes zeros if there is no x. */
KERNEL_KERNEL(copy, 4) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    for (int64_t item = run.begin; item < run.end; item++) {
      const Step step = step_of(job, item);
      if (job.x_dtype == FP8D_U16) {
        RawPack raw[KERNEL_DEPTH] = {};
        if (job.x) load_x(job, step, raw);
        KERNEL_UNROLL
        for (int k = 0; k < KERNEL_DEPTH; k++)
          store_raw(job.out, FP8D_U16, step.index(k), step.mask(k), raw[k]);
      } else {
        uint2 bytes[KERNEL_DEPTH] = {};
        if (job.x) load_codes(job.x, step, bytes);
        KERNEL_UNROLL
        for (int k = 0; k < KERNEL_DEPTH; k++)
          store_bytes(job.out, step.index(k), step.mask(k), bytes[k]);
      }
    }
  });
}
