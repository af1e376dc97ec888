/* Turns tasks into jobs, and chooses the kernels for each. */
#include "core/swizzle.h"
#include "core/task.h"
#include "cuda/kernels/job.h"
#include "cuda/launch.h"

#define MOST_PASSES 3 /* of a job: a cast, its transpose and its statistics */
/* Several waves of blocks, so that the hardware evens out items of unequal cost. */
#define BLOCKS_PER_MULTIPROCESSOR 32
#define PASS(NAME) ((uint64_t)1 << KERNEL_PASS_##NAME)

_Static_assert(sizeof(kernel_job) + MOST_PASSES * sizeof(kernel_entry) <=
                   KERNEL_LAUNCH_TABLE_BYTES(1),
               "a job must fit its part of the table");
_Static_assert(KERNEL_LAUNCH_TASKS <= 1U << KERNEL_JOB_BITS, "an entry must hold any job's index");
_Static_assert(KERNEL_PASS_COUNT <= sizeof((kernel_launch){0}.counts) / sizeof(uint32_t),
               "a launch must count every pass");

static kernel_divisor divisor_of(int64_t value) {
  if (value == 1) return (uint64_t)1 << 63;
  const int shift = 64 - __builtin_clzll((uint64_t)value - 1);
  const uint64_t reciprocal = (uint64_t)(((__uint128_t)1 << (63 + shift)) / (uint64_t)value);
  return ((reciprocal | 63) + 1) | (uint64_t)shift;
}

/* The elements between the last vector boundary of an operand's memory and its start. */
static uint8_t lead_of(const void *data, fp8d_dtype dtype) {
  const int64_t size = fp8_max(fp8_dtype_bytes(dtype), 1);
  return (uintptr_t)data % fp8_min(16, KERNEL_PACK * size) / size;
}

static kernel_encoding encoding_of(fp8d_dtype dtype, bool saturate) {
  const fp8_format format = fp8_format_of(dtype);
  const int dropped = 23 - format.mantissa_bits;
  const uint32_t max = fp8_bits(format.max);
  const uint32_t step = 1U << dropped;
  const uint32_t last_to_round_down = max + step / 2 - format.max_code % 2;
  return (kernel_encoding){
      .limit = fp8_from_bits(!saturate && format.has_inf ? max + step : max),
      .nan_above = fp8_from_bits(saturate || format.has_inf ? FP8_F32_INF : last_to_round_down),
      .least_normal = fp8_from_bits((uint32_t)(128 - format.bias) << 23),
      .anchor = (float)step,
      .zero_signs = format.unsigned_zero ? 0 : UINT32_MAX,
      .dropped = dropped,
      .nan_code = format.nan_code};
}

static void take_scale(kernel_job *job, const fp8_task *task, fp8_role role) {
  job->scale = task->data[role];
  job->scale_dtype = job->scale ? task->dtype[role] : FP8D_F32;
}

static void take_tiling(kernel_job *job, const fp8_task *task) {
  const fp8_grid *grid = &task->grid;
  kernel_tiling *tiling = &job->tiling;
  *tiling = (kernel_tiling){.grid = *grid,
                            .span = fp8_tile_span(grid, task->range),
                            .scale_out = task->data[FP8_SCALE_OUT],
                            .transposed = task->data[FP8_TRANSPOSED],
                            .epsilon = task->op->epsilon};
  if (tiling->span.count == 1) return;
  const bool equal_runs = grid->tile_rows == 1 && grid->cols % grid->tile_cols == 0;
  job->layout = equal_runs ? KERNEL_EQUAL_RUNS : KERNEL_ANY_GRID;
  job->is_near =
      job->first + job->count <= KERNEL_NEAR && fp8_max(grid->rows, grid->cols) <= KERNEL_NEAR;
  tiling->by_rows = divisor_of(grid->rows);
  tiling->by_cols = divisor_of(grid->cols);
  tiling->by_tile_rows = divisor_of(grid->tile_rows);
  tiling->by_tile_cols = divisor_of(grid->tile_cols);
  tiling->by_tiles_across = divisor_of(grid->tiles_across);
}

static int64_t panel_band(const kernel_job *job, int64_t position) {
  const fp8_grid *grid = &job->tiling.grid;
  const int64_t row = position / grid->cols;
  return row / grid->rows * job->tiling.panels.down + row % grid->rows / job->tiling.panels.rows;
}

static void cut_panels(kernel_job *job, int64_t rows, int64_t cols) {
  const fp8_grid *grid = &job->tiling.grid;
  kernel_panels *panels = &job->tiling.panels;
  const int64_t last = job->first + job->count - 1;
  *panels = (kernel_panels){.rows = (int32_t)rows,
                            .cols = (int32_t)cols,
                            .down = fp8_ceil_div(grid->rows, rows),
                            .across = fp8_ceil_div(grid->cols, cols)};
  panels->first_down = panel_band(job, job->first);
  if (job->first / grid->cols == last / grid->cols) {
    panels->first_across = job->first % grid->cols / cols;
    panels->across = last % grid->cols / cols - panels->first_across + 1;
  }
  panels->by_down = divisor_of(panels->down);
  panels->by_across = divisor_of(panels->across);
}

/* Panels of whole tiles: as many as fit one patch, or else one in that direction. */
static void cut_panels_at_tiles(kernel_job *job, int64_t tile_rows) {
  const int64_t tile_cols = job->tiling.grid.tile_cols;
  const int64_t across = fp8_max(1, KERNEL_PATCH / tile_cols);
  const int64_t down = fp8_min(fp8_max(1, KERNEL_PATCH / tile_rows), KERNEL_PANEL_TILES / across);
  cut_panels(job, down * tile_rows, across * tile_cols);
}

/* What the aligned kernels need: x has 2-byte elements, and all packs of x and of any codes are
 * whole vectors. */
static bool is_aligned(const kernel_job *job) {
  return fp8_dtype_bytes(job->x_dtype) == 2 && (uintptr_t)job->x % 16 == 0 &&
         (uintptr_t)job->out % KERNEL_PACK == 0 && job->count % KERNEL_PACK == 0;
}

static bool is_one_aligned_tile(const kernel_job *job) {
  return job->layout == KERNEL_ONE_TILE && is_aligned(job);
}

/* In two dimensions, each pack must also lie within a row. */
static bool has_aligned_rows(const kernel_job *job) {
  const int64_t cols = job->tiling.grid.cols;
  return is_aligned(job) && (job->first | cols) % KERNEL_PACK == 0 && cols <= KERNEL_NEAR;
}

/* Whether the tiles are columns, in matrices that are high enough to cut into patches. */
static bool has_aligned_columns(const kernel_job *job) {
  const fp8_grid *grid = &job->tiling.grid;
  return has_aligned_rows(job) && grid->tile_cols == 1 && grid->tiles_down == 1 &&
         grid->rows >= KERNEL_PATCH / 4;
}

static uint64_t strips_for(const kernel_job *job) {
  const int64_t length = job->layout == KERNEL_ONE_TILE ? job->count : job->tiling.grid.tile_cols;
  const bool aligned = job->layout == KERNEL_EQUAL_RUNS && is_aligned(job);
  if (length <= KERNEL_SHORT_STRIP) {
    const bool fills_a_team =
        length >= (int64_t)KERNEL_DEPTH * KERNEL_PACK && (length & (length - 1)) == 0;
    return aligned && fills_a_team ? PASS(ALIGNED_GROUPS) : PASS(SHORT_STRIPS);
  }
  const bool fits_a_block = length <= KERNEL_WIDE_STEP_ELEMENTS;
  return aligned && length % KERNEL_PACK == 0 && fits_a_block ? PASS(ALIGNED_ROWS)
                                                              : PASS(LONG_STRIPS);
}

/* Adds a pass for the transpose, if the job has one, to a cast that does not write it. */
static uint64_t then_transpose(kernel_job *job, uint64_t cast) {
  if (!job->tiling.transposed) return cast;
  cut_panels(job, KERNEL_PATCH, KERNEL_PATCH);
  return cast | PASS(TRANSPOSE_BYTES);
}

static uint64_t plan_derived(kernel_job *job) {
  const fp8_grid *grid = &job->tiling.grid;
  const bool transposes = job->tiling.transposed;
  const bool fills_patches = grid->tile_cols <= KERNEL_PATCH && grid->rows >= KERNEL_PATCH / 4;
  if (job->layout != KERNEL_ONE_TILE && (grid->tile_rows > 1 || (transposes && fills_patches))) {
    cut_panels_at_tiles(job, grid->tile_rows);
    const bool is_patch = grid->tile_rows == KERNEL_PATCH && grid->tile_cols == KERNEL_PATCH;
    return is_patch && has_aligned_rows(job) ? PASS(ALIGNED_BLOCKS) : PASS(PANELS);
  }
  return then_transpose(job, strips_for(job));
}

static uint64_t plan_fp4(kernel_job *job, const fp8_task *task, fp8_role global, uint64_t pass) {
  const bool has_tiles = task->grid.tiles_down > 0;
  job->tiling.global = task->data[global];
  cut_panels(job, has_tiles ? task->op->tile.rows : 1,
             has_tiles ? task->op->tile.cols : FP8_FP4_UNIT);
  return pass;
}

static uint64_t plan_swizzle(kernel_job *job, const fp8_task *task) {
  job->out = task->data[FP8_SWIZZLED];
  job->swizzling =
      (kernel_swizzling){task->grid.rows, task->grid.cols, fp8_max(task->op->repeat, 1),
                         task->op->kind == FP8D_OP_UNSWIZZLE};
  return PASS(SWIZZLE);
}

static uint64_t plan_quantize(kernel_job *job, const fp8_task *task) {
  take_tiling(job, task);
  job->derives = fp8_task_is_fused(task);
  take_scale(job, task, job->derives ? FP8_SCALE_INV : FP8_SCALE);
  if (job->derives) job->options |= FP8D_KEEP_INF | fp8_amax_option_for(job->scale_dtype);
  job->tiling.maximum = fp8_largest_value(job->out_dtype);
  job->tiling.sums = task->data[FP8_STATS];
  const uint64_t stats = job->tiling.sums ? PASS(STATS) : 0;
  if (fp8_is_fp4(job->out_dtype)) {
    const uint64_t deriving = job->options & FP8D_SEARCH ? PASS(FP4_SEARCH) : PASS(FP4_DERIVE);
    return plan_fp4(job, task, FP8_GLOBAL_AMAX, job->derives ? deriving : PASS(FP4_CAST)) | stats;
  }
  if (job->derives) return plan_derived(job) | stats;
  job->tiling.seed = task->data[FP8_SEED];
  if (job->tiling.seed) return then_transpose(job, PASS(STOCHASTIC_CAST)) | stats;
  const bool by_column = has_aligned_columns(job) && job->scale_dtype == FP8D_F32;
  if (!by_column && !job->tiling.transposed)
    return (is_one_aligned_tile(job) ? PASS(ALIGNED_CAST) : PASS(CAST)) | stats;
  cut_panels(job, KERNEL_PATCH, KERNEL_PATCH);
  return (by_column ? PASS(CAST_COLUMNS) : PASS(CAST_TRANSPOSE)) | stats;
}

/* Tall, narrow tiles would cost the flat kernel an atomic for nearly every element. */
static uint64_t plan_amax(kernel_job *job, const fp8_task *task) {
  const fp8_grid *grid = &task->grid;
  take_tiling(job, task);
  if (is_one_aligned_tile(job)) return PASS(ALIGNED_AMAX);
  if (job->layout == KERNEL_ONE_TILE || grid->tile_rows == 1 || grid->tile_cols >= KERNEL_PACK)
    return PASS(AMAX);
  const int64_t panel_rows = fp8_min(grid->tile_rows, (int64_t)4 * KERNEL_PATCH);
  if (has_aligned_columns(job)) {
    cut_panels(job, panel_rows, KERNEL_PATCH);
    return PASS(AMAX_COLUMNS);
  }
  cut_panels_at_tiles(job, panel_rows);
  return PASS(AMAX_PANELS);
}

static uint64_t plan_transpose(kernel_job *job, const fp8_task *task) {
  const bool bytes = fp8_dtype_bytes(job->x_dtype) == 1;
  const int64_t side = bytes ? KERNEL_PATCH : KERNEL_WORD_PATCH;
  take_tiling(job, task);
  job->out = job->x;
  cut_panels(job, side, side);
  return bytes ? PASS(TRANSPOSE_BYTES) : PASS(TRANSPOSE_WORDS);
}

/* Moves 2-byte units, whose packs are 16 bytes, wherever the addresses allow. */
static uint64_t plan_copy(kernel_job *job, void *from, void *to) {
  const int64_t bytes = fp8_bytes_of(job->x_dtype, job->count);
  const bool even = (((uintptr_t)from | (uintptr_t)to | (uintptr_t)bytes) & 1) == 0;
  job->x = from;
  job->out = to;
  job->x_dtype = even ? FP8D_U16 : FP8D_U8;
  job->count = even ? bytes / 2 : bytes;
  job->lead = lead_of(to, job->x_dtype);
  return PASS(COPY);
}

static uint64_t plan_adam(kernel_job *job, const fp8_task *task) {
  const fp8d_op *op = task->op;
  void *const *data = task->data;
  take_scale(job, task, FP8_SCALE);
  job->adam = (kernel_adam){.grad = data[FP8_GRAD],
                            .m = data[FP8_M],
                            .v = data[FP8_V],
                            .remainders = data[FP8_REMAINDER],
                            .m_scales = data[FP8_M_SCALE_INV],
                            .v_scales = data[FP8_V_SCALE_INV],
                            .step = data[FP8_STEP],
                            .seed = data[FP8_SEED],
                            .numbering = data[FP8_NUMBERING],
                            .unscale = data[FP8_UNSCALE],
                            .total = data[FP8_TOTAL],
                            .lr_tensor = data[FP8_LR_TENSOR],
                            .beta1 = op->beta1,
                            .beta2 = op->beta2,
                            .lr = op->lr,
                            .epsilon = op->adam_epsilon,
                            .weight_decay = op->weight_decay,
                            .max_norm = op->max_norm,
                            .grad_dtype = task->dtype[FP8_GRAD],
                            .m_dtype = task->dtype[FP8_M]};
  if (job->adam.m_scales) job->lead = 0; /* so that four neighbouring threads hold a group */
  return job->x_dtype == FP8D_F32 && job->adam.m_dtype == FP8D_F32 ? PASS(ADAM)
                                                                   : PASS(COMPACT_ADAM);
}

static uint64_t plan_sgd(kernel_job *job, const fp8_task *task) {
  job->sgd = (kernel_sgd){task->data[FP8_GRAD],    task->data[FP8_M],
                          task->data[FP8_UNSCALE], fp8_sgd_rule_of(task->op, 1, task->data[FP8_M]),
                          task->dtype[FP8_GRAD],   task->dtype[FP8_M]};
  return PASS(SGD);
}

static uint64_t plan(kernel_job *job, const fp8_task *task) {
  const fp8d_op *op = task->op;
  void *const *data = task->data;
  if (job->count == 0 && op->kind != FP8D_OP_FINISH_SUMS) return 0;
  switch (op->kind) {
  case FP8D_OP_QUANTIZE: return plan_quantize(job, task);
  case FP8D_OP_DEQUANTIZE:
    take_tiling(job, task);
    take_scale(job, task, FP8_SCALE_INV);
    if (!fp8_is_fp4(job->x_dtype)) return PASS(DEQUANTIZE);
    return plan_fp4(job, task, FP8_GLOBAL_SCALE_INV, PASS(FP4_DEQUANTIZE));
  case FP8D_OP_AMAX: return plan_amax(job, task);
  case FP8D_OP_SUM:
    take_scale(job, task, FP8_UNSCALE);
    job->tiling = (kernel_tiling){.grid = task->grid, .sums = data[FP8_EACH]};
    return PASS(SUM);
  case FP8D_OP_FINISH_SUMS:
    job->finish = (kernel_finish){data[FP8_COUNTS], data[FP8_EACH], data[FP8_TOTAL], data[FP8_SUM]};
    return PASS(FINISH_SUMS);
  case FP8D_OP_SCALE:
    take_scale(job, task, FP8_SCALE);
    job->scaling = (kernel_scaling){.factor = op->factor};
    return PASS(SCALE);
  case FP8D_OP_CLIP:
    job->out = job->x;
    job->out_dtype = job->x_dtype;
    job->scaling = (kernel_scaling){.total = data[FP8_TOTAL], .max_norm = op->max_norm};
    return PASS(SCALE);
  case FP8D_OP_COMPUTE_SCALE:
    take_scale(job, task, FP8_SCALE_INV);
    job->tiling.scale_out = data[FP8_SCALE_OUT];
    job->tiling.epsilon = op->epsilon;
    job->tiling.last_amax = data[FP8_MAXIMA];
    job->tiling.global = data[FP8_GLOBAL_AMAX];
    job->tiling.maximum = op->maximum != 0 ? op->maximum : fp8_largest_value(op->format);
    return PASS(COMPUTE_SCALE);
  case FP8D_OP_UPDATE_SCALES:
    take_scale(job, task, FP8_SCALE);
    job->history = (kernel_history){task->grid.rows, task->grid.cols, data[FP8_MAXIMA],
                                    fp8_largest_value(op->format), op->margin};
    return PASS(UPDATE_SCALES);
  case FP8D_OP_ADAM: return plan_adam(job, task);
  case FP8D_OP_SGD: return plan_sgd(job, task);
  case FP8D_OP_RECONCILE:
    take_tiling(job, task);
    take_scale(job, task, FP8_SCALE_INV);
    job->tiling.weight = data[FP8_WEIGHT];
    job->weight_dtype = task->dtype[FP8_WEIGHT];
    return PASS(RECONCILE);
  case FP8D_OP_ADVANCE: return PASS(ADVANCE);
  case FP8D_OP_ZERO: return plan_copy(job, NULL, job->x);
  case FP8D_OP_COPY: return plan_copy(job, job->x, job->out);
  case FP8D_OP_TRANSPOSE: return plan_transpose(job, task);
  case FP8D_OP_SWIZZLE:
  case FP8D_OP_UNSWIZZLE: return plan_swizzle(job, task);
  default: return 0;
  }
}

static int64_t panels_of(const kernel_job *job) {
  const kernel_panels *panels = &job->tiling.panels;
  return (panel_band(job, job->first + job->count - 1) - panels->first_down + 1) * panels->across;
}

/* A thread moves the four scales that a row has in a block. */
static int64_t swizzle_items(const kernel_job *job) {
  const kernel_swizzling *s = &job->swizzling;
  const int64_t bytes =
      job->count / (s->rows * s->cols) * fp8_swizzled_bytes(s->rows * s->repeat, s->cols);
  return fp8_ceil_div(bytes / FP8_SWIZZLE_COLS, KERNEL_THREADS);
}

static void describe(const fp8_task *task, kernel_job *job) {
  *job = (kernel_job){.first = task->range.first,
                      .count = task->range.count,
                      .x = task->data[FP8_X],
                      .out = task->data[FP8_OUT],
                      .amax = task->data[FP8_AMAX],
                      .flag = task->data[FP8_FLAG],
                      .skip = task->data[FP8_SKIP],
                      .options = task->op->options,
                      .x_dtype = task->dtype[FP8_X],
                      .out_dtype = task->dtype[FP8_OUT]};
  /* The narrower operand decides: its packs allow the fewest choices. */
  const bool by_out = job->out && fp8_dtype_bytes(job->out_dtype) < fp8_dtype_bytes(job->x_dtype);
  job->lead = by_out ? lead_of(job->out, job->out_dtype) : lead_of(job->x, job->x_dtype);
  if (fp8_is_fp8(job->out_dtype))
    job->encoding = encoding_of(job->out_dtype, !(job->options & FP8D_NO_SATURATE));
  job->passes = plan(job, task);
}

static int64_t items_of(const kernel_job *job, kernel_pass pass) {
  const kernel_tiling *tiling = &job->tiling;
  switch (pass) {
  case KERNEL_PASS_SHORT_STRIPS:
    return fp8_ceil_div(tiling->span.count,
                        KERNEL_DEPTH * KERNEL_THREADS >> kernel_strip_team_bits(job, KERNEL_PACK));
  case KERNEL_PASS_LONG_STRIPS:
    return fp8_ceil_div(tiling->span.count,
                        KERNEL_THREADS >> kernel_strip_team_bits(job, KERNEL_DEPTH * KERNEL_PACK));
  case KERNEL_PASS_ALIGNED_AMAX:
  case KERNEL_PASS_ALIGNED_CAST: return fp8_ceil_div(job->count, KERNEL_WIDE_STEP_ELEMENTS);
  case KERNEL_PASS_ALIGNED_GROUPS: return fp8_ceil_div(job->count, KERNEL_STEP_ELEMENTS);
  case KERNEL_PASS_ALIGNED_ROWS:
    return fp8_ceil_div(tiling->span.count,
                        KERNEL_THREADS >>
                            kernel_strip_team_bits(job, KERNEL_WIDE_DEPTH * KERNEL_PACK));
  case KERNEL_PASS_ALIGNED_BLOCKS:
  case KERNEL_PASS_AMAX_COLUMNS:
  case KERNEL_PASS_CAST_COLUMNS:
  case KERNEL_PASS_CAST_TRANSPOSE:
  case KERNEL_PASS_PANELS:
  case KERNEL_PASS_TRANSPOSE_BYTES:
  case KERNEL_PASS_TRANSPOSE_WORDS:
  case KERNEL_PASS_AMAX_PANELS: return panels_of(job);
  case KERNEL_PASS_FP4_CAST:
  case KERNEL_PASS_FP4_DERIVE:
  case KERNEL_PASS_FP4_SEARCH:
  case KERNEL_PASS_FP4_DEQUANTIZE:
    return fp8_ceil_div(panels_of(job), KERNEL_THREADS >> kernel_fp4_team_bits(job));
  case KERNEL_PASS_SWIZZLE: return swizzle_items(job);
  case KERNEL_PASS_STATS:
  case KERNEL_PASS_SUM: {
    const kernel_grains grains = kernel_grains_of(job);
    return grains.count * grains.chunks;
  }
  case KERNEL_PASS_FINISH_SUMS: return 1;
  case KERNEL_PASS_COMPUTE_SCALE:
  case KERNEL_PASS_ADVANCE: return fp8_ceil_div(job->count, KERNEL_THREADS);
  case KERNEL_PASS_UPDATE_SCALES: return fp8_ceil_div(job->history.slots, KERNEL_THREADS);
  default: return fp8_ceil_div(job->lead + job->count, KERNEL_STEP_ELEMENTS);
  }
}

void kernel_launch_pack(const fp8_task *tasks, size_t count, void *table, kernel_launch *launch) {
  kernel_job *jobs = table;
  uint64_t passes = 0;
  for (size_t i = 0; i < count; i++) {
    describe(&tasks[i], &jobs[i]);
    passes |= jobs[i].passes;
  }
  *launch = (kernel_launch){.table = table,
                            .jobs = (uint32_t)count,
                            .blocks_per_multiprocessor = BLOCKS_PER_MULTIPROCESSOR};
  kernel_entry *entry = (kernel_entry *)(jobs + count);
  for (kernel_pass pass = 0; pass < KERNEL_PASS_COUNT; pass++) {
    if (!(passes >> pass & 1)) continue;
    uint64_t items = 0;
    for (size_t i = 0; i < count; i++) {
      if (!(jobs[i].passes >> pass & 1)) continue;
      items += items_of(&jobs[i], pass);
      *entry++ = items << KERNEL_JOB_BITS | i;
      launch->counts[pass]++;
    }
    const int64_t sum_bytes = pass == KERNEL_PASS_STATS ? sizeof(fp8d_stats) : sizeof(double);
    if (pass == KERNEL_PASS_STATS || pass == KERNEL_PASS_SUM)
      launch->partial_bytes = fp8_min((int64_t)items * sum_bytes, KERNEL_LAUNCH_WORKSPACE_BYTES);
  }
  if (count > 1) launch->upload_bytes = (char *)entry - (char *)table;
}
