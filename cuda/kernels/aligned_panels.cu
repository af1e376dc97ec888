/* Tiles that span rows, for the aligned case: blocks of 128 x 128, and both passes over columns.
 * All of a thread's square lies in one block, or in the same eight columns. */
#include "cuda/kernels/aligned.cuh"
#include "cuda/kernels/patches.cuh"

namespace {

/* This thread's square. Rows are no longer than KERNEL_NEAR. */
KERNEL_DEVICE AlignedPacks aligned_square(const kernel_job &job, const Rectangle &patch) {
  AlignedPacks square = {
      patch.index(job, square_row(), square_col()), (uint32_t)job.tiling.grid.cols,
      square_col() < patch.cols ? mask_between(0, patch.rows - square_row()) : 0};
  if (patch.is_inside(job)) return square;
  KERNEL_ROLLED
  for (int k = 0; k < KERNEL_PACK; k++)
    if (!holds(job, square.index(k))) square.exist &= ~(1U << k);
  return square;
}

/* Writes the codes of an item's patch, and their transpose if the job has one. */
template <class Scale>
KERNEL_DEVICE void cast_patch(const kernel_job &job, int64_t item, const AlignedPacks &square,
                              const uint4 (&raw)[KERNEL_PACK], const Scale &scale,
                              const Watch &watch) {
  uint2 codes[KERNEL_PACK];
  with_cast(job, [&](auto cast) {
    KERNEL_UNROLL
    for (int k = 0; k < KERNEL_PACK; k++) codes[k] = square.has(k) ? cast(raw[k], scale) : uint2{};
  });
  square.store<KERNEL_PACK>(job.out, [&](int k) { return codes[k]; });
  if (restore_infinities(job, square, watch)) square.load(job.out, codes);
  forget_job();
  if (job.tiling.transposed) store_transposed(job, panel_of(job, item), codes);
}

/* The tile of a panel's column number `across`. */
KERNEL_DEVICE int64_t column_tile(const kernel_job &job, const Rectangle &panel, int across) {
  return panel.matrix * job.tiling.grid.cols + panel.col + across - job.tiling.span.first;
}

/* Raises `amaxes` by each column of a square. */
KERNEL_DEVICE void see_columns(const kernel_job &job, const AlignedPacks &square, Floats &amaxes,
                               Watch &watch) {
  uint4 raw[KERNEL_PACK];
  square.load(job.x, raw);
  const uint4 top = largest_by_place<KERNEL_PACK>(raw);
  if (largest_of(job, top) < infinity()) {
    const Floats largest = floats_of({top, {}}, job.x_dtype);
    amaxes = floats_from([&](int j) { return fmaxf(amaxes.at[j], largest.at[j]); });
    return;
  }
  square.read_again(job, [&](int64_t, const Floats &values) {
    watch.see(values);
    amaxes =
        floats_from([&](int j) { return fmaxf(amaxes.at[j], counted(values.at[j], job.options)); });
  });
}

} // namespace

/* Derives scales. An item, a panel, a patch and a tile are all the same here. */
KERNEL_KERNEL(aligned_blocks, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const AlignedPacks square = aligned_square(job, panel_of(job, item));
      uint4 raw[KERNEL_PACK];
      square.load(job.x, raw);
      const float amax = see_aligned<KERNEL_PACK>(job, square, raw, watch);
      const Derived derived = derive(job, team_reduce(amax, KERNEL_THREADS, Larger()));
      if (thread_index() == 0) store_derived(job, item, derived);
      cast_patch(job, item, square, raw, derived.scale, watch);
    }
    watch.report(job);
  });
}

/* A panel is one patch wide and several high. Each thread keeps the amaxes of its eight columns all
 * the way down, and only then do the threads of a column meet. */
KERNEL_KERNEL(amax_columns, 3) {
  struct Columns {
    Floats of[KERNEL_THREADS];
  };
  KERNEL_SHARED(Columns, columns);
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const Rectangle panel = panel_of(job, item);
      Floats amaxes = {};
      for (int down = 0; down < panel.rows; down += KERNEL_PATCH)
        see_columns(job, aligned_square(job, panel.patch(down, 0)), amaxes, watch);
      columns.of[thread_index()] = amaxes;
      __syncthreads();
      if (const int col = thread_index(); col < panel.cols) {
        float amax = 0;
        KERNEL_UNROLL
        for (int first = 0; first < KERNEL_THREADS; first += patch_packs)
          amax = fmaxf(amax, columns.of[first + col / KERNEL_PACK].at[col % KERNEL_PACK]);
        /* A column that a shard lacks has no tile, but it has no magnitude to raise either. */
        if (amax > 0) raise_to(global(job.amax + column_tile(job, panel, col)), amax);
      }
      __syncthreads();
    }
    watch.raise_flag(job);
  });
}

/* Quantizes with a given scale for each column. Each panel is one patch. */
KERNEL_KERNEL(cast_columns, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const Rectangle patch = panel_of(job, item);
      const AlignedPacks square = aligned_square(job, patch);
      uint4 raw[KERNEL_PACK];
      square.load(job.x, raw);
      const RawPack scales = load_raw(job.scale, FP8D_F32, column_tile(job, patch, square_col()),
                                      square.exist ? whole_pack : 0);
      see_aligned<KERNEL_PACK>(job, square, raw, watch);
      cast_patch(job, item, square, raw, floats_of(scales, FP8D_F32), watch);
    }
    watch.report(job);
  });
}
