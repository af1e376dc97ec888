/* Finding, reading and deriving the scales of elements. Tiles count from the job's first scale. */
#pragma once

#include "core/rules.h"
#include "cuda/kernels/steps.cuh"

static KERNEL_DEVICE int64_t divide(int64_t value, kernel_divisor divisor) {
  return (int64_t)(__umul64hi((uint64_t)value << 1, divisor) >> (divisor & 63));
}

/* A quarter of the instructions, if both numbers are at most KERNEL_NEAR. */
static KERNEL_DEVICE int divide(int value, kernel_divisor divisor) {
  return (int)(__umulhi((uint32_t)value << 1, (uint32_t)(divisor >> 32) + 1) >> (divisor & 31));
}

/* Where an element lies. Its run is the part of its tile that is in its row. The counts stop at
 * KERNEL_NEAR, and the last two include the element itself. */
struct Place {
  int64_t tile;
  int before, run_left, row_left;
};

static KERNEL_DEVICE int capped(int count) { return count; }
static KERNEL_DEVICE int capped(int64_t count) { return (int)fp8_min(count, KERNEL_NEAR); }

template <class Int> static KERNEL_DEVICE Place locate_as(const kernel_job &job, Int index) {
  const kernel_tiling &tiling = job.tiling;
  const fp8_grid &grid = tiling.grid;
  Int col = (Int)job.first + index;
  Int first_tile = -(Int)tiling.span.first;
  int row_left = capped((Int)job.count - index);
  if (job.layout == KERNEL_ANY_GRID) {
    const Int row = divide(col, tiling.by_cols);
    const Int matrix = divide(row, tiling.by_rows);
    const Int band = divide(row - matrix * (Int)grid.rows, tiling.by_tile_rows);
    col -= row * (Int)grid.cols;
    first_tile += (matrix * (Int)grid.tiles_down + band) * (Int)grid.tiles_across;
    row_left = min(row_left, capped((Int)grid.cols - col));
  }
  const Int across = divide(col, tiling.by_tile_cols);
  const Int before = col - across * (Int)grid.tile_cols;
  return {first_tile + across, capped(before), min(capped((Int)grid.tile_cols - before), row_left),
          row_left};
}

/* For a job of several tiles. */
static KERNEL_DEVICE Place locate(const kernel_job &job, int64_t index) {
  if (job.is_near) return locate_as(job, (int)index);
  forget_job();
  return locate_as(job, index);
}

static KERNEL_DEVICE bool is_mx(const kernel_job &job) { return job.scale_dtype == FP8D_E8M0; }

static KERNEL_DEVICE uint32_t load_scale(const kernel_job &job, int64_t tile) {
  if (is_mx(job)) return *global((const uint8_t *)job.scale + tile);
  return *global((const uint32_t *)job.scale + tile);
}

static KERNEL_DEVICE float scale_value(const kernel_job &job, uint32_t bits) {
  return is_mx(job) ? fp8_decode_e8m0((uint8_t)bits) : __uint_as_float(bits);
}

/* The scales of a pack. Made beside the pack's own load, so that both are in flight together. */
struct PackScales {
  uint32_t bits;
  bool is_one = true; /* one scale serves the pack */

  /* `first` is what load_scale gives for tile 0. */
  KERNEL_DEVICE PackScales(const kernel_job &job, uint32_t first, int64_t index, uint32_t mask)
      : bits(first) {
    if (job.layout == KERNEL_ONE_TILE) return;
    is_one = mask == whole_pack && job.tiling.grid.tile_cols >= KERNEL_PACK;
    if (!is_one) return;
    const Place place = locate(job, index);
    is_one = place.run_left >= KERNEL_PACK;
    bits = load_scale(job, place.tile);
  }

  KERNEL_DEVICE Floats apply(const kernel_job &job, int64_t index, uint32_t mask,
                             const Floats &values) const {
    if (is_one) return times(values, scale_value(job, bits));
    return times(values, one_by_one(job, index, mask));
  }

private:
  static KERNEL_DEVICE Floats one_by_one(const kernel_job &job, int64_t index, uint32_t mask) {
    forget_job();
    Floats scales = {};
    KERNEL_ROLLED
    for (int i = 0; mask && i < KERNEL_PACK; i++) {
      float scale = 0;
      if (mask >> i & 1) {
        const Place place = locate(job, index + i);
        /* Scales by column lie side by side, as the elements do. */
        if (i == 0 && job.tiling.grid.tile_cols == 1 && place.row_left >= KERNEL_PACK &&
            !is_mx(job))
          return floats_of(load_raw(job.scale, FP8D_F32, place.tile, mask), FP8D_F32);
        scale = scale_value(job, load_scale(job, place.tile));
      }
      scales = shift_in(scales, scale);
    }
    return scales;
  }
};

struct StepScales {
  PackScales of[KERNEL_DEPTH];

  KERNEL_DEVICE StepScales(const kernel_job &job, uint32_t first, const Step &step)
      : of{{job, first, step.index(0), step.mask(0)},
           {job, first, step.index(1), step.mask(1)},
           {job, first, step.index(2), step.mask(2)},
           {job, first, step.index(3), step.mask(3)}} {}
};

/* A tile's multiplier, and for mx the byte that stands for it. */
struct Derived {
  float scale;
  uint8_t byte;
};

static KERNEL_DEVICE Derived derive(const kernel_job &job, float amax) {
  const kernel_tiling &tiling = job.tiling;
  if (!is_mx(job))
    return {fp8_scale_from_amax(amax, tiling.maximum, tiling.epsilon, job.options & FP8D_POW2), 0};
  const uint8_t byte = fp8_mx_byte(amax, tiling.maximum, job.options & FP8D_MX_FLOOR);
  return {fp8_mx_scale(byte), byte};
}

static KERNEL_DEVICE void store_derived(const kernel_job &job, int64_t tile, Derived derived) {
  if (job.tiling.scale_out) *global(job.tiling.scale_out + tile) = derived.scale;
  if (!job.scale) return;
  if (is_mx(job))
    *global((uint8_t *)job.scale + tile) = derived.byte;
  else
    *global((float *)job.scale + tile) = 1.0F / derived.scale;
}
