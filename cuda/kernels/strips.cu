/* Quantizing with derived scales where each tile is contiguous: rows, groups, mx, small tensors.
 * A team of threads holds a tile while it finds the amax, so x is read once. */
#include "cuda/kernels/codes.cuh"
#include "cuda/kernels/tiles.cuh"
#include "cuda/kernels/watch.cuh"

namespace {

struct Strip {
  int64_t start;
  int length; /* 0 past the job's last tile */
};

KERNEL_DEVICE Strip strip_of(const kernel_job &job, int64_t tile) {
  const kernel_tiling &tiling = job.tiling;
  const fp8_grid &grid = tiling.grid;
  if (tile >= tiling.span.count) return {0, 0};
  if (job.layout == KERNEL_ONE_TILE) return {0, (int)job.count};
  if (job.layout == KERNEL_EQUAL_RUNS) return {tile * grid.tile_cols, (int)grid.tile_cols};
  const int64_t row = divide(tiling.span.first + tile, tiling.by_tiles_across);
  const int64_t col = (tiling.span.first + tile - row * grid.tiles_across) * grid.tile_cols;
  return {row * grid.cols + col - job.first, (int)fp8_min(grid.tile_cols, grid.cols - col)};
}

/* One pack each of KERNEL_DEPTH short strips, `apart` tiles from one another. */
struct ShortPacks {
  int64_t start = 0;
  int offsets[KERNEL_DEPTH] = {};
  uint32_t masks = 0;

  KERNEL_DEVICE ShortPacks(const kernel_job &job, int64_t first_tile, int apart, int inside) {
    KERNEL_UNROLL
    for (int k = 0; k < KERNEL_DEPTH; k++) {
      const Strip strip = strip_of(job, first_tile + (int64_t)k * apart);
      if (k == 0) start = strip.start + inside;
      if (strip.length) offsets[k] = (int)(strip.start + inside - start);
      masks |= mask_between(0, strip.length - inside) << (8 * k);
    }
  }

  KERNEL_DEVICE int64_t index(int k) const { return start + offsets[k]; }
};

/* A team goes through a long strip in rounds of one step. */
KERNEL_DEVICE Step round_of(const Strip &strip, int team, int round) {
  const int inside = (round * KERNEL_DEPTH * team + (thread_index() & (team - 1))) * KERNEL_PACK;
  return {strip.start + inside, team * KERNEL_PACK, 0, strip.length - inside};
}

/* Keeps the first two rounds of 2-byte elements, or one of F32, while registers hold the last.
 * Rounds between those are read again, from the L2 cache. No thread sees another's part. */
struct Stash {
  uint4 slots[2][KERNEL_DEPTH][KERNEL_THREADS];

  static KERNEL_DEVICE bool holds(int round, bool wide) { return round < (wide ? 1 : 2); }

  KERNEL_DEVICE void put(int round, bool wide, const RawPack (&raw)[KERNEL_DEPTH]) {
    KERNEL_UNROLL
    for (int k = 0; k < KERNEL_DEPTH; k++) {
      slots[round][k][thread_index()] = raw[k].low;
      if (wide) slots[1][k][thread_index()] = raw[k].high;
    }
  }

  KERNEL_DEVICE void get(int round, bool wide, RawPack (&raw)[KERNEL_DEPTH]) const {
    KERNEL_UNROLL
    for (int k = 0; k < KERNEL_DEPTH; k++) {
      raw[k].low = slots[round][k][thread_index()];
      if (wide) raw[k].high = slots[1][k][thread_index()];
    }
  }
};

KERNEL_DEVICE void quantize_long(const kernel_job &job, int64_t tile, int team, Stash &stash,
                                 Watch &watch) {
  const Strip strip = strip_of(job, tile);
  const bool wide = job.x_dtype == FP8D_F32;
  const int last = max(strip.length - 1, 0) / KERNEL_STEP_ELEMENTS;
  RawPack raw[KERNEL_DEPTH];
  float amax = 0;
  for (int round = 0;; round++) {
    load_x(job, round_of(strip, team, round), raw);
    KERNEL_UNROLL
    for (const RawPack &pack : raw)
      amax = fmaxf(amax, watch.see_for_tile(floats_of(pack, job.x_dtype), job.options));
    if (round == last) break;
    if (Stash::holds(round, wide)) stash.put(round, wide, raw);
  }
  const Derived derived = derive(job, team_reduce(amax, team, Larger()));
  if ((thread_index() & (team - 1)) == 0 && strip.length) store_derived(job, tile, derived);
  for (int round = last;;) {
    const Step step = round_of(strip, team, round);
    KERNEL_UNROLL
    for (int k = 0; k < KERNEL_DEPTH && step.mask(k); k++) {
      const Floats values = floats_of(raw[k], job.x_dtype);
      store_bytes(job.out, step.index(k), step.mask(k),
                  encode(values, times(values, derived.scale), watch.all_finite(), job));
    }
    if (round-- == 0) break;
    if (Stash::holds(round, wide))
      stash.get(round, wide, raw);
    else
      load_x(job, round_of(strip, team, round), raw);
  }
}

} // namespace

/* A thread has one pack each of KERNEL_DEPTH tiles, and a team is at most a warp. */
KERNEL_KERNEL(short_strips, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const int team_bits = kernel_strip_team_bits(&job, KERNEL_PACK);
    const int teams = KERNEL_THREADS >> team_bits;
    const int offset = (thread_index() & ((1 << team_bits) - 1)) * KERNEL_PACK;
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const int64_t first = item * KERNEL_DEPTH * teams + (thread_index() >> team_bits);
      RawPack raw[KERNEL_DEPTH];
      const ShortPacks packs(job, first, teams, offset);
      load_x(job, packs, raw);
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_DEPTH; k++) {
        const Floats values = floats_of(raw[k], job.x_dtype);
        const float amax =
            warp_reduce(watch.see_for_tile(values, job.options), 1 << team_bits, Larger());
        if (!mask_of(packs, k)) continue;
        const Derived derived = derive(job, amax);
        store_bytes(job.out, packs.index(k), mask_of(packs, k),
                    encode(values, times(values, derived.scale), watch.all_finite(), job));
        if (offset == 0) store_derived(job, first + k * teams, derived);
      }
    }
    watch.report(job);
  });
}

/* A thread has KERNEL_DEPTH packs of one tile at a time, and a team is up to a block. */
KERNEL_KERNEL(long_strips, 3) {
  KERNEL_SHARED(Stash, stash);
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    const int team_bits = kernel_strip_team_bits(&job, KERNEL_DEPTH * KERNEL_PACK);
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++)
      quantize_long(job, (item * KERNEL_THREADS + thread_index()) >> team_bits, 1 << team_bits,
                    stash, watch);
    watch.report(job);
  });
}
