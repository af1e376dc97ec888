/* Quantizing with derived scales where each tile is contiguous: rows, groups, mx, small tensors.
 * A team of threads holds a tile while it finds the amax, so x is read once. */
#include "cuda/kernels/codes.cuh"
#include "cuda/kernels/tiles.cuh"
#include "cuda/kernels/watch.cuh"

namespace {

struct Strip {
  int64_t start;
  int length; /* 0 past the job's last tile */

  FP8_DEVICE uint32_t mask(int offset) const { return mask_between(0, length - offset); }
};

FP8_DEVICE Strip strip_of(const fp8_job &job, int64_t tile) {
  const fp8_tiling &tiling = job.tiling;
  const fp8_grid &grid = tiling.grid;
  if (tile >= tiling.span.count) return {0, 0};
  if (job.layout == FP8_ONE_TILE) return {0, (int)job.count};
  if (job.layout == FP8_EQUAL_RUNS) return {tile * grid.tile_cols, (int)grid.tile_cols};
  const int64_t row = divide(tiling.span.first + tile, tiling.by_tiles_across);
  const int64_t col = (tiling.span.first + tile - row * grid.tiles_across) * grid.tile_cols;
  return {row * grid.cols + col - job.first, (int)fp8_min(grid.tile_cols, grid.cols - col)};
}

/* One thread's part of a long strip: rounds of FP8_DEPTH packs. */
struct Rounds {
  const fp8_job &job;
  Strip strip;
  int team;

  FP8_DEVICE int offset(int round, int k) const {
    return ((round * FP8_DEPTH + k) * team + (thread_index() & (team - 1))) * FP8_PACK;
  }

  FP8_DEVICE void load(int round, RawPack (&raw)[FP8_DEPTH]) const {
    FP8_UNROLL
    for (int k = 0; k < FP8_DEPTH; k++) {
      const int at = offset(round, k);
      raw[k] = load_raw(job.x, job.x_dtype, strip.start + at, strip.mask(at));
    }
  }

  FP8_DEVICE void cast(int round, const RawPack (&raw)[FP8_DEPTH], float scale) const {
    FP8_UNROLL
    for (int k = 0; k < FP8_DEPTH && offset(round, k) < strip.length; k++) {
      const int at = offset(round, k);
      store_bytes(job.out, strip.start + at, strip.mask(at),
                  encode(times(floats_of(raw[k], job.x_dtype), scale), job));
    }
  }
};

/* Keeps the first two rounds of 2-byte elements, or one of F32, while registers hold the last.
 * Rounds between those are read again, from the L2 cache. No thread sees another's part. */
struct Stash {
  uint4 slots[2][FP8_DEPTH][FP8_THREADS];

  static FP8_DEVICE bool holds(int round, bool wide) { return round < (wide ? 1 : 2); }

  FP8_DEVICE void put(int round, bool wide, const RawPack (&raw)[FP8_DEPTH]) {
    FP8_UNROLL
    for (int k = 0; k < FP8_DEPTH; k++) {
      slots[round][k][thread_index()] = raw[k].low;
      if (wide) slots[1][k][thread_index()] = raw[k].high;
    }
  }

  FP8_DEVICE void get(int round, bool wide, RawPack (&raw)[FP8_DEPTH]) const {
    FP8_UNROLL
    for (int k = 0; k < FP8_DEPTH; k++) {
      raw[k].low = slots[round][k][thread_index()];
      if (wide) raw[k].high = slots[1][k][thread_index()];
    }
  }
};

FP8_DEVICE void quantize_long(const fp8_job &job, int64_t tile, int team, Stash &stash,
                              Watch &watch) {
  const Rounds rounds = {job, strip_of(job, tile), team};
  const bool wide = job.x_dtype == FP8D_F32;
  const int last = max(rounds.strip.length - 1, 0) / FP8_STEP_ELEMENTS;
  RawPack raw[FP8_DEPTH];
  Watch seen;
  for (int round = 0;; round++) {
    rounds.load(round, raw);
    FP8_UNROLL
    for (const RawPack &pack : raw) seen.see(floats_of(pack, job.x_dtype));
    if (round == last) break;
    if (Stash::holds(round, wide)) stash.put(round, wide, raw);
  }
  watch.see(seen);
  const Derived derived = derive(job, team_reduce(seen.largest(is_mx(job)), team, Larger()));
  if (rounds.offset(0, 0) == 0 && rounds.strip.length) store_derived(job, tile, derived);
  for (int round = last;;) {
    rounds.cast(round, raw, derived.scale);
    if (round-- == 0) break;
    if (Stash::holds(round, wide))
      stash.get(round, wide, raw);
    else
      rounds.load(round, raw);
  }
}

} // namespace

/* A thread has one pack each of FP8_DEPTH tiles, and a team is at most a warp. */
FP8_KERNEL(short_strips, 3) {
  for_each_run(work, [](const fp8_job &job, const Run &run) {
    const int team_bits = fp8_strip_team_bits(&job, FP8_PACK);
    const int teams = FP8_THREADS >> team_bits;
    const int offset = (thread_index() & ((1 << team_bits) - 1)) * FP8_PACK;
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const int64_t first = item * FP8_DEPTH * teams + (thread_index() >> team_bits);
      RawPack raw[FP8_DEPTH];
      Strip strips[FP8_DEPTH];
      FP8_UNROLL
      for (int k = 0; k < FP8_DEPTH; k++) {
        strips[k] = strip_of(job, first + k * teams);
        raw[k] = load_raw(job.x, job.x_dtype, strips[k].start + offset, strips[k].mask(offset));
      }
      FP8_UNROLL
      for (int k = 0; k < FP8_DEPTH; k++) {
        const Floats values = floats_of(raw[k], job.x_dtype);
        Watch seen;
        seen.see(values);
        watch.see(seen);
        const float amax = warp_reduce(seen.largest(is_mx(job)), 1 << team_bits, Larger());
        if (offset >= strips[k].length) continue;
        const Derived derived = derive(job, amax);
        store_bytes(job.out, strips[k].start + offset, strips[k].mask(offset),
                    encode(times(values, derived.scale), job));
        if (offset == 0) store_derived(job, first + k * teams, derived);
      }
    }
    watch.report(job);
  });
}

/* A thread has FP8_DEPTH packs of one tile at a time, and a team is up to a block. */
FP8_KERNEL(long_strips, 3) {
  FP8_SHARED(Stash, stash);
  for_each_run(work, [&](const fp8_job &job, const Run &run) {
    const int team_bits = fp8_strip_team_bits(&job, FP8_DEPTH * FP8_PACK);
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++)
      quantize_long(job, (item * FP8_THREADS + thread_index()) >> team_bits, 1 << team_bits, stash,
                    watch);
    watch.report(job);
  });
}
