/* flat.cu for the aligned case: both passes over a tensor that has one scale. */
#include "cuda/kernels/aligned.cuh"
#include "cuda/kernels/tiles.cuh"

KERNEL_KERNEL(aligned_amax, 4) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    Watch watch;
    float amax = 0;
    for (int64_t item = run.begin; item < run.end; item++) {
      const AlignedPacks packs = wide_step(item * KERNEL_WIDE_STEP_ELEMENTS, job.count);
      uint4 raw[KERNEL_WIDE_DEPTH];
      packs.load(job.x, raw);
      amax = fmaxf(amax, see_aligned<KERNEL_WIDE_DEPTH>(job, packs, raw, watch));
    }
    watch.amax = amax; /* by the job's options */
    watch.report(job);
  });
}

KERNEL_KERNEL(aligned_cast, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const uint32_t scale_bits = load_scale(job, 0);
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const AlignedPacks packs = wide_step(item * KERNEL_WIDE_STEP_ELEMENTS, job.count);
      uint4 raw[KERNEL_WIDE_DEPTH];
      packs.load(job.x, raw);
      see_aligned<KERNEL_WIDE_DEPTH>(job, packs, raw, watch);
      cast_aligned(job, packs, raw, scale_value(job, scale_bits), watch);
    }
    watch.report(job);
  });
}
