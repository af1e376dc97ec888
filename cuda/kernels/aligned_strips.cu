/* strips.cu for the aligned case: rows, and groups of 32, 64, 128 or 256 elements, such as mx's. */
#include "cuda/kernels/aligned.cuh"
#include "cuda/kernels/tiles.cuh"

/* A team holds a row in registers, with up to KERNEL_WIDE_DEPTH packs in each thread. It is the
 * smallest that can, so each thread has at least four: a row of 5,120 is 128 threads with five. */
KERNEL_KERNEL(aligned_rows, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const int team_bits = kernel_strip_team_bits(&job, KERNEL_WIDE_DEPTH * KERNEL_PACK);
    const int inside = (thread_index() & ((1 << team_bits) - 1)) * KERNEL_PACK;
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const int64_t tile = (item * KERNEL_THREADS + thread_index()) >> team_bits;
      const int length = (int)job.tiling.grid.tile_cols;
      const int left = tile < job.tiling.span.count ? length - inside : 0;
      const AlignedPacks packs =
          packs_within(tile * length + inside, left, KERNEL_PACK << team_bits);
      uint4 raw[KERNEL_WIDE_DEPTH];
      packs.load(job.x, raw);
      const float amax = see_aligned<KERNEL_WIDE_DEPTH>(job, packs, raw, watch);
      const Derived derived = derive(job, team_reduce(amax, 1 << team_bits, Larger()));
      if (inside == 0 && packs.has(0)) store_derived(job, tile, derived);
      cast_aligned(job, packs, raw, derived.scale, watch);
    }
    watch.report(job);
  });
}

/* Two lanes `distance` apart each have an amax of the same two tiles. The lower lane gets the
 * larger of the `first`, and the upper lane that of the `second`, for one shuffle. */
static KERNEL_DEVICE float split_maxima(float first, float second, int distance) {
  const bool is_upper = thread_index() & distance;
  const float other = __shfl_xor_sync(all_lanes, is_upper ? first : second, distance);
  return fmaxf(is_upper ? second : first, other);
}

/* A warp loads 32 neighbouring packs four times. So a team of 4 to 32 lanes has four tiles, with a
 * pack of each in every lane. Deriving a scale costs more than casting a pack, so a lane derives
 * only that of tile number `lane % 4`, and gets the other three from its neighbours. */
KERNEL_KERNEL(aligned_groups, 4) {
  static_assert(KERNEL_DEPTH == 4, "split_maxima halves the tiles twice");
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    constexpr int apart = warp_lanes * KERNEL_PACK;
    const int length = (int)job.tiling.grid.tile_cols;
    const int lane = thread_index() % warp_lanes;
    const int inside = thread_index() / warp_lanes * KERNEL_DEPTH * apart + lane * KERNEL_PACK;
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const int64_t start = item * KERNEL_STEP_ELEMENTS + inside;
      const AlignedPacks packs = packs_within(start, capped(job.count - start), apart);
      uint4 raw[KERNEL_DEPTH];
      packs.load(job.x, raw);
      float amaxes[KERNEL_DEPTH];
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_DEPTH; k++)
        amaxes[k] = see_aligned<1>(job, packs.only(k), raw + k, watch);
      float amax = split_maxima(split_maxima(amaxes[0], amaxes[1], 1),
                                split_maxima(amaxes[2], amaxes[3], 1), 2);
      KERNEL_UNROLL
      for (int distance = KERNEL_DEPTH; distance < warp_lanes; distance *= 2)
        if (distance * KERNEL_PACK < length)
          amax = fmaxf(amax, __shfl_xor_sync(all_lanes, amax, distance));

      const Derived derived = derive(job, amax);
      const int own = lane % KERNEL_DEPTH;
      if ((inside & (length - 1)) < KERNEL_DEPTH * KERNEL_PACK && packs.has(own))
        store_derived(job, (start + own * apart) >> __popc(length - 1), derived);
      float scales[KERNEL_DEPTH];
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_DEPTH; k++)
        scales[k] = __shfl_sync(all_lanes, derived.scale, k, KERNEL_DEPTH);
      with_cast(job, [&](auto cast) {
        packs.store<KERNEL_DEPTH>(job.out, [&](int k) { return cast(raw[k], scales[k]); });
      });
      restore_infinities(job, packs, watch);
    }
    watch.report(job);
  });
}
