/* A task as the kernels see it, and how it is cut into items: the units that blocks share out.
 *
 * A launch's table holds its jobs and then, for each pass (kernel), the list of jobs that need it.
 */
#pragma once

#include "core/fp4.h"
#include "core/grid.h"
#include "core/updates.h"

enum {
  KERNEL_THREADS = 256,  /* in every block */
  KERNEL_PACK = 8,       /* the elements that a thread moves at once */
  KERNEL_DEPTH = 4,      /* the packs that it keeps in flight */
  KERNEL_WIDE_DEPTH = 8, /* and in the aligned kernels, where a pack takes half the registers */
  /* An item of the flat kernels, of the aligned ones among them, and of sums. */
  KERNEL_STEP_ELEMENTS = KERNEL_THREADS * KERNEL_PACK * KERNEL_DEPTH,
  KERNEL_WIDE_STEP_ELEMENTS = KERNEL_THREADS * KERNEL_PACK * KERNEL_WIDE_DEPTH,
  KERNEL_CHUNK = 4 * KERNEL_STEP_ELEMENTS,
  KERNEL_SHORT_STRIP = 32 * KERNEL_PACK, /* the longest tile that a warp loads at once */
  KERNEL_PATCH = 128,                    /* the side of what a block holds in 2D */
  KERNEL_WORD_PATCH = 64,                /* and when it transposes 4-byte elements */
  KERNEL_PANEL_TILES = 1024,             /* the most tiles that a panel touches */
  KERNEL_STATS_SUMS = sizeof(fp8d_stats) / sizeof(double)
};

/* In the order that they run: a pass may read what an earlier one wrote. */
#define KERNEL_PASSES(X)                                                                           \
  X(CAST, cast)                                                                                    \
  X(STOCHASTIC_CAST, stochastic_cast)                                                              \
  X(ALIGNED_CAST, aligned_cast)                                                                    \
  X(CAST_TRANSPOSE, cast_transpose)                                                                \
  X(CAST_COLUMNS, cast_columns)                                                                    \
  X(ALIGNED_GROUPS, aligned_groups)                                                                \
  X(ALIGNED_ROWS, aligned_rows)                                                                    \
  X(ALIGNED_BLOCKS, aligned_blocks)                                                                \
  X(SHORT_STRIPS, short_strips)                                                                    \
  X(LONG_STRIPS, long_strips)                                                                      \
  X(PANELS, panels)                                                                                \
  X(FP4_CAST, fp4_cast)                                                                            \
  X(FP4_DERIVE, fp4_derive)                                                                        \
  X(FP4_SEARCH, fp4_search)                                                                        \
  X(FP4_DEQUANTIZE, fp4_dequantize)                                                                \
  X(SWIZZLE, swizzle)                                                                              \
  X(TRANSPOSE_BYTES, transpose_bytes)                                                              \
  X(TRANSPOSE_WORDS, transpose_words)                                                              \
  X(STATS, stats)                                                                                  \
  X(DEQUANTIZE, dequantize)                                                                        \
  X(AMAX, amax)                                                                                    \
  X(ALIGNED_AMAX, aligned_amax)                                                                    \
  X(AMAX_PANELS, amax_panels)                                                                      \
  X(AMAX_COLUMNS, amax_columns)                                                                    \
  X(SUM, sum)                                                                                      \
  X(FINISH_SUMS, finish_sums)                                                                      \
  X(SCALE, scale)                                                                                  \
  X(COMPUTE_SCALE, compute_scale)                                                                  \
  X(UPDATE_SCALES, update_scales)                                                                  \
  X(ADAM, adam)                                                                                    \
  X(COMPACT_ADAM, compact_adam)                                                                    \
  X(SGD, sgd)                                                                                      \
  X(RECONCILE, reconcile)                                                                          \
  X(ADVANCE, advance)                                                                              \
  X(COPY, copy)

typedef enum kernel_pass {
#define KERNEL_X_PASS(NAME, name) KERNEL_PASS_##NAME,
  KERNEL_PASSES(KERNEL_X_PASS)
#undef KERNEL_X_PASS
      KERNEL_PASS_COUNT
} kernel_pass;

/* Up to here, tiles are found with 32-bit arithmetic. */
#define KERNEL_NEAR ((int64_t)1 << 30)

/* Divides numbers below 2^56 by a multiplication. The low 6 bits double as the shift. */
typedef uint64_t kernel_divisor;

/* How much arithmetic it takes to find an element's tile. */
typedef enum kernel_layout {
  KERNEL_ONE_TILE,
  KERNEL_EQUAL_RUNS, /* position / tile_cols */
  KERNEL_ANY_GRID
} kernel_layout;

/* The rectangles that the 2D kernels cut each matrix into. Bands of them count through all
 * matrices, and a job has `across` of them in each of its bands. */
typedef struct kernel_panels {
  int32_t rows, cols;
  int64_t down; /* per matrix */
  int64_t across, first_down, first_across;
  kernel_divisor by_down, by_across;
} kernel_panels;

typedef struct kernel_tiling {
  fp8_grid grid;
  fp8_range span; /* of the scales */
  kernel_divisor by_rows, by_cols, by_tile_rows, by_tile_cols, by_tiles_across;
  kernel_panels panels;
  float *scale_out;
  void *transposed;
  union {
    double *sums;           /* `each`, or fp8d_stats */
    const void *weight;     /* to reconcile with */
    const float *last_amax; /* of the slot whose scale x is */
  };
  union {
    const int64_t *seed;
    const float *global; /* of nv scales: the tensor's amax, or to dequantize its inverse scale */
  };
  float epsilon, maximum;
} kernel_tiling;

typedef struct kernel_scaling {
  const float *total; /* if it clips */
  float factor, max_norm;
} kernel_scaling;

typedef struct kernel_adam {
  const void *grad;
  void *m, *v, *remainders;
  uint8_t *m_scales, *v_scales;
  const int64_t *step, *seed;
  const fp8d_numbering *numbering;
  const float *unscale, *total, *lr_tensor;
  double beta1, beta2;
  float lr, epsilon, weight_decay, max_norm;
  uint8_t grad_dtype, m_dtype;
} kernel_adam;

typedef struct kernel_sgd {
  const void *grad;
  void *m;
  const float *unscale;
  fp8_sgd_rule rule; /* but for its unscale */
  uint8_t grad_dtype, m_dtype;
} kernel_sgd;

/* Of the matrices of scales that `x` holds row by row, and `out` in swizzled order. */
typedef struct kernel_swizzling {
  int64_t rows, cols, repeat;
  bool is_undone;
} kernel_swizzling;

typedef struct kernel_finish {
  const int64_t *counts;
  float *each, *total;
  double *sum;
} kernel_finish;

typedef struct kernel_history {
  int64_t length, slots;
  const float *maxima;
  float maximum;
  int32_t margin;
} kernel_history;

/* An FP8 `out`'s format and saturation, as the software cast uses them. */
typedef struct kernel_encoding {
  float limit, nan_above; /* magnitudes stop at the one, and become NaN past the other */
  float least_normal;
  float anchor;        /* 2^dropped */
  uint32_t zero_signs; /* all bits if there is a -0 */
  uint8_t dropped;     /* of an f32's mantissa bits */
  uint8_t nan_code;
} kernel_encoding;

typedef struct kernel_job {
  int64_t first, count;
  void *x, *out;
  void *scale; /* what x is multiplied by; or scale_inv, if the job derives it */
  float *amax;
  int32_t *flag;
  const int32_t *skip;
  uint32_t options; /* enum fp8d_option */
  uint8_t x_dtype, out_dtype, scale_dtype, weight_dtype;
  uint8_t layout; /* kernel_layout */
  uint8_t lead;   /* flat kernels start this far before the first element, to align their packs */
  bool derives;
  bool is_near; /* its positions and its grid are within KERNEL_NEAR */
  kernel_encoding encoding;
  union {
    kernel_tiling tiling;
    kernel_scaling scaling;
    kernel_adam adam;
    kernel_sgd sgd;
    kernel_swizzling swizzling;
    kernel_finish finish;
    kernel_history history;
  };
  uint64_t passes; /* bit per kernel_pass */
} kernel_job;

/* A job in a pass's list: its index, below the number of items up to and including its own. */
typedef uint64_t kernel_entry;
#define KERNEL_JOB_BITS 17

FP8_INLINE int64_t kernel_entry_end(kernel_entry entry) {
  return (int64_t)(entry >> KERNEL_JOB_BITS);
}
FP8_INLINE uint32_t kernel_entry_job(kernel_entry entry) {
  return entry & ((1U << KERNEL_JOB_BITS) - 1);
}
FP8_INLINE int64_t kernel_entry_begin(const kernel_entry *entries, uint32_t index) {
  return index ? kernel_entry_end(entries[index - 1]) : 0;
}

/* The entry whose job holds `item`. */
FP8_INLINE uint32_t kernel_entry_of(const kernel_entry *entries, uint32_t count, int64_t item) {
  uint32_t low = 0;
  for (uint32_t high = count - 1; low < high;) {
    const uint32_t middle = (low + high) / 2;
    if (kernel_entry_end(entries[middle]) > item)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

/* The parameter of every kernel: the items [begin, end) of one pass. */
typedef struct kernel_work {
  const kernel_job *jobs; /* NULL if there is `only` */
  const kernel_entry *entries;
  uint32_t entry_count;
  int64_t begin, end;
  int64_t share;    /* items per block */
  double *partials; /* the sums of each item from `begin` on */
  kernel_job only;
} kernel_work;

/* A strip is a tile whose elements are contiguous. A team of 2^result threads quantizes it. */
FP8_INLINE int kernel_strip_team_bits(const kernel_job *job, int per_thread) {
  const int length =
      (int)(job->layout == KERNEL_ONE_TILE ? job->count : job->tiling.grid.tile_cols);
  int bits = 0;
  while (1 << bits < KERNEL_THREADS && per_thread << bits < length) bits++;
  return bits;
}

/* The panels of an e2m1 job are its tiles. A team of 2^result threads takes one, a unit each. */
FP8_INLINE int kernel_fp4_team_bits(const kernel_job *job) {
  return job->tiling.panels.rows > 1 ? 4 : job->tiling.panels.cols > FP8_FP4_UNIT;
}

/* The grains of fp8_grain_end in closed form. Grain g starts at unit g * units; a period has
 * `per_period` units, `stride` elements apart. Each grain is `chunks` items, some perhaps empty. */
typedef struct kernel_grains {
  int64_t units, per_period, period, stride;
  int64_t first, count; /* the grains that the job touches */
  int64_t chunk, chunks;
} kernel_grains;

FP8_INLINE int64_t kernel_grain_at(const kernel_grains *grains, int64_t position) {
  const int64_t inside = position % grains->period / grains->stride;
  return (position / grains->period * grains->per_period + inside) / grains->units;
}

FP8_INLINE int64_t kernel_grain_start(const kernel_grains *grains, int64_t grain) {
  const int64_t unit = grain * grains->units;
  if (grains->per_period == 1) return unit * grains->period;
  return unit / grains->per_period * grains->period + unit % grains->per_period * grains->stride;
}

FP8_INLINE kernel_grains kernel_grains_of(const kernel_job *job) {
  const fp8_grid *grid = &job->tiling.grid;
  kernel_grains grains = {1, 1, 0, 0, 0, 0, 0, 0};
  if (job->derives && grid->tiles_down == 0) {
    grains.period = grains.stride = job->first + job->count;
  } else if (job->derives && grid->tile_rows > 1) {
    grains.period = grid->rows * grid->cols;
    grains.stride = grid->tile_rows * grid->cols;
    grains.units = fp8_max(1, FP8_GRAIN / grains.stride);
    grains.per_period = grid->tiles_down;
  } else if (grid->cols <= FP8_GRAIN) {
    grains.period = grains.stride = FP8_GRAIN / grid->cols * grid->cols;
  } else {
    grains.period = grid->cols;
    grains.stride = FP8_GRAIN - (grid->tile_cols < FP8_GRAIN ? FP8_GRAIN % grid->tile_cols : 0);
    grains.per_period = fp8_ceil_div(grid->cols, grains.stride);
  }
  grains.first = kernel_grain_at(&grains, job->first);
  grains.count = kernel_grain_at(&grains, job->first + job->count - 1) - grains.first + 1;
  /* Chunks grow with a giant grain, so that the sums of one always fit the workspace. */
  const int64_t longest = grains.units * grains.stride;
  grains.chunk = (int64_t)KERNEL_CHUNK * ((longest >> 31) + 1);
  grains.chunks = fp8_ceil_div(fp8_min(longest, job->count), grains.chunk);
  return grains;
}
