/* Amaxes and derived scales of tiles that span rows: blocks, columns and any other shape. The tiles
 * of a panel meet in shared memory. A panel of one patch stays in registers meanwhile, so x is read
 * once; a larger one is read again, backwards, while the L2 cache still has its end. */
#include "cuda/kernels/codes.cuh"
#include "cuda/kernels/patches.cuh"
#include "cuda/kernels/watch.cuh"

namespace {

/* The tiles of 8 neighbouring rows or columns, counted within the panel. */
struct Eight {
  int first;
  uint32_t starts = 0; /* bit i: number i starts a new tile */

  KERNEL_DEVICE Eight(int64_t panel_start, int64_t position, int64_t size, kernel_divisor by_size) {
    const int64_t tile = divide(position, by_size);
    first = (int)(tile - divide(panel_start, by_size));
    KERNEL_ROLLED
    for (int64_t i = (tile + 1) * size - position; i < KERNEL_PACK; i += size) starts |= 1U << i;
  }

  KERNEL_DEVICE int tile(int i) const { return first + __popc(starts & ((2U << i) - 1)); }
  KERNEL_DEVICE bool begins(int i) const { return i == 0 || starts >> i & 1; }
  KERNEL_DEVICE bool ends(int i) const { return i == KERNEL_PACK - 1 || begins(i + 1); }
};

/* The tiles of this thread's square. */
struct SquareTiles {
  Eight down, across;
  int per_band;

  KERNEL_DEVICE int slot(int k, int j) const { return down.tile(k) * per_band + across.tile(j); }
};

/* A block's panel, and a slot for each of its tiles: first the amax, then the scale. */
struct Slots {
  Rectangle panel;
  float at[KERNEL_PANEL_TILES];
  int nonfinite; /* whether the panel has Inf or NaN */
};

KERNEL_DEVICE int tiles_between(int64_t start, int length, kernel_divisor by_size) {
  return (int)(divide(start + length - 1, by_size) - divide(start, by_size)) + 1;
}

KERNEL_DEVICE SquareTiles tiles_of(const kernel_job &job, const Rectangle &panel,
                                   const Rectangle &patch) {
  const kernel_tiling &tiling = job.tiling;
  return {Eight(panel.row, patch.row + square_row(), tiling.grid.tile_rows, tiling.by_tile_rows),
          Eight(panel.col, patch.col + square_col(), tiling.grid.tile_cols, tiling.by_tile_cols),
          tiles_between(panel.col, panel.cols, tiling.by_tile_cols)};
}

/* Calls `body(slot, tile)` for this thread's share of the tiles that both panel and job touch. */
template <class Body>
KERNEL_DEVICE void for_each_tile(const kernel_job &job, const Rectangle &panel, Body body) {
  const kernel_tiling &tiling = job.tiling;
  const int across = tiles_between(panel.col, panel.cols, tiling.by_tile_cols);
  const int count = across * tiles_between(panel.row, panel.rows, tiling.by_tile_rows);
  const int64_t band =
      panel.matrix * tiling.grid.tiles_down + divide(panel.row, tiling.by_tile_rows);
  const int64_t first = divide(panel.col, tiling.by_tile_cols) - tiling.span.first;
  KERNEL_ROLLED
  for (int slot = thread_index(); slot < count; slot += KERNEL_THREADS) {
    const int64_t tile = (band + slot / across) * tiling.grid.tiles_across + first + slot % across;
    if (tile >= 0 && tile < tiling.span.count) body(slot, tile);
  }
}

KERNEL_DEVICE bool is_finite(const Floats &values) {
  Watch watch;
  watch.see(values);
  return watch.all_finite();
}

/* Elements that do not exist are 0, so they raise no slot. */
KERNEL_DEVICE void raise_slots(const kernel_job &job, const SquareTiles &tiles,
                               const RawPack (&raw)[KERNEL_PACK], Slots &slots, Watch &watch) {
  Floats high = {};
  KERNEL_UNROLL
  for (int k = 0; k < KERNEL_PACK; k++) {
    Floats values = floats_of(raw[k], job.x_dtype);
    if (job.amax || job.flag) watch.see(values);
    if (!is_finite(values)) {
      atomicExch(&slots.nonfinite, 1);
      values = floats_from([&](int j) { return counted(values.at[j], job.options); });
    }
    high = floats_from([&](int j) { return fmaxf(high.at[j], fabsf(values.at[j])); });
    if (!tiles.down.ends(k)) continue;
    float largest = 0;
    KERNEL_UNROLL
    for (int j = 0; j < KERNEL_PACK; j++) {
      largest = fmaxf(largest, high.at[j]);
      if (!tiles.across.ends(j)) continue;
      if (largest > 0) raise_to(&slots.at[tiles.slot(k, j)], largest);
      largest = 0;
    }
    high = {};
  }
}

/* Leaves an item's panel and amaxes in `slots`, and its last patch in `raw`. */
KERNEL_DEVICE Watch measure(const kernel_job &job, int64_t item, RawPack (&raw)[KERNEL_PACK],
                            Slots &slots) {
  Watch watch;
  const Rectangle &panel = slots.panel;
  if (thread_index() == 0) {
    slots.panel = panel_of(job, item);
    slots.nonfinite = 0;
  }
  KERNEL_UNROLL
  for (int slot = 0; slot < KERNEL_PANEL_TILES; slot += KERNEL_THREADS)
    slots.at[slot + thread_index()] = 0;
  __syncthreads();
  for (int down = 0, across = 0; down < panel.rows;) {
    const Square square = square_of(job, panel.patch(down, across));
    load_x(job, square, raw);
    if (square.masks)
      raise_slots(job, tiles_of(job, panel, panel.patch(down, across)), raw, slots, watch);
    across += KERNEL_PATCH;
    if (across >= panel.cols) across = 0, down += KERNEL_PATCH;
  }
  watch.raise_flag(job);
  __syncthreads();
  return watch;
}

/* Row `k` of a square times its scales. A missing element may lie past the panel's last tile. */
KERNEL_DEVICE Floats scaled(Floats values, const SquareTiles &tiles, int k, const Slots &slots) {
  if (!tiles.across.starts) return times(values, slots.at[tiles.slot(k, 0)]);
  KERNEL_ROLLED
  for (int j = 0; j < KERNEL_PACK; j++)
    values =
        shift_in(values, values.at[0] * slots.at[min(tiles.slot(k, j), KERNEL_PANEL_TILES - 1)]);
  return values;
}

KERNEL_DEVICE void cast_square(const kernel_job &job, const Square &square,
                               const SquareTiles &tiles, const RawPack (&raw)[KERNEL_PACK],
                               const Slots &slots, uint2 (&codes)[KERNEL_PACK]) {
  KERNEL_UNROLL
  for (int k = 0; k < KERNEL_PACK; k++) {
    codes[k] = {};
    if (!square.mask(k)) continue;
    const Floats values = floats_of(raw[k], job.x_dtype);
    codes[k] = encode(values, scaled(values, tiles, k, slots), !slots.nonfinite, job);
    store_bytes(job.out, square.index(k), square.mask(k), codes[k]);
  }
}

KERNEL_DEVICE void cast_panel(const kernel_job &job, RawPack (&raw)[KERNEL_PACK],
                              const Slots &slots) {
  const Rectangle &panel = slots.panel;
  const auto last = [](int length) { return (length - 1) & -KERNEL_PATCH; };
  for (int down = last(panel.rows), across = last(panel.cols);;) {
    const Rectangle patch = panel.patch(down, across);
    const Square square = square_of(job, patch);
    uint2 codes[KERNEL_PACK];
    cast_square(job, square, tiles_of(job, panel, patch), raw, slots, codes);
    forget_job();
    if (job.tiling.transposed) store_transposed(job, panel.patch(down, across), codes);
    across -= KERNEL_PATCH;
    if (across < 0) across = last(panel.cols), down -= KERNEL_PATCH;
    if (down < 0) return;
    load_x(job, square_of(job, panel.patch(down, across)), raw);
  }
}

} // namespace

KERNEL_KERNEL(panels, 2) {
  KERNEL_SHARED(Slots, slots);
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    for (int64_t item = run.begin; item < run.end; item++) {
      RawPack raw[KERNEL_PACK];
      const Watch watch = measure(job, item, raw, slots);
      /* At once and by warps, as no registers are left to keep it in. */
      if (job.amax) {
        const float amax = warp_reduce(watch.amax, warp_lanes, Larger());
        if (thread_index() % warp_lanes == 0) raise_to(global(job.amax), amax);
      }
      for_each_tile(job, slots.panel, [&](int slot, int64_t tile) {
        const Derived derived = derive(job, slots.at[slot]);
        slots.at[slot] = derived.scale;
        store_derived(job, tile, derived);
      });
      __syncthreads();
      cast_panel(job, raw, slots);
      __syncthreads();
    }
  });
}

KERNEL_KERNEL(amax_panels, 2) {
  KERNEL_SHARED(Slots, slots);
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    for (int64_t item = run.begin; item < run.end; item++) {
      RawPack raw[KERNEL_PACK];
      measure(job, item, raw, slots);
      for_each_tile(job, slots.panel, [&](int slot, int64_t tile) {
        raise_to(global(job.amax + tile), slots.at[slot]);
      });
      __syncthreads();
    }
  });
}
