/* Every kernel in portable C, one element at a time. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/rules.h"
#include "cpu/cpu.h"

#define AT(task, role, index)                                                                      \
  ((char *)(task)->data[role] + (index)*fp8_dtype_bytes((task)->dtype[role]))

static float get(const fp8_task *task, fp8_role role, int64_t index) {
  const fp8d_dtype dtype = task->dtype[role];
  const char *at = AT(task, role, index);
  uint32_t bits = 0;
  if (dtype == FP8D_E8M0) return fp8_decode_e8m0((uint8_t)*at);
  if (fp8_is_fp8(dtype)) return fp8_decode((uint8_t)*at, fp8_format_of(dtype));
  if (dtype == FP8D_F32) return memcpy(&bits, at, 4), fp8_from_bits(bits);
  memcpy(&bits, at, 2);
  if (dtype == FP8D_BF16) return fp8_from_bits(bits << 16);
  const uint32_t rest = (bits & 0x7FFF) << 13;
  const uint32_t wide =
      rest >= 0x0F800000 ? rest | FP8_F32_INF : fp8_bits(fp8_from_bits(rest) * 0x1p112F);
  return fp8_from_bits(wide | (bits & 0x8000) << 16);
}

static void put(const fp8_task *task, fp8_role role, int64_t index, float value) {
  if (!task->data[role]) return;
  const fp8d_dtype dtype = task->dtype[role];
  uint32_t bits = fp8_bits(value);
  if (fp8_is_fp8(dtype)) {
    bits = fp8_encode(value, fp8_format_of(dtype), !(task->op->options & FP8D_NO_SATURATE));
  } else if (dtype == FP8D_BF16) {
    bits = isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  } else if (dtype == FP8D_F16) {
    const fp8_format half = {.mantissa_bits = 10, .bias = 15};
    const uint32_t code = fp8_round_magnitude(bits & FP8_F32_ABS, half);
    bits = isnan(value) ? 0x7E00 : (uint32_t)fp8_min(code, 0x7C00) | (bits >> 16 & 0x8000);
  }
  memcpy(AT(task, role, index), &bits, fp8_dtype_bytes(dtype));
}

static double get_f64(const fp8_task *task, fp8_role role, int64_t index) {
  double value;
  memcpy(&value, AT(task, role, index), sizeof value);
  return value;
}

static int64_t get_i64(const fp8_task *task, fp8_role role, int64_t index) {
  int64_t value;
  memcpy(&value, AT(task, role, index), sizeof value);
  return value;
}

static float get_or(const fp8_task *task, fp8_role role, float otherwise) {
  return task->data[role] ? get(task, role, 0) : otherwise;
}

static void check(const fp8_task *task, float value) {
  if (task->data[FP8_FLAG] && !fp8_is_finite(value)) memcpy(task->data[FP8_FLAG], &(int32_t){1}, 4);
}

static void raise_amax(const fp8_task *task, int64_t index, float value) {
  if (task->data[FP8_AMAX] && value > get(task, FP8_AMAX, index)) put(task, FP8_AMAX, index, value);
}

static float put_scales(const fp8_task *task, int64_t index, float amax, float maximum) {
  const fp8d_op *op = task->op;
  float scale = amax;
  if (task->data[FP8_SCALE_INV] && task->dtype[FP8_SCALE_INV] == FP8D_E8M0) {
    const uint8_t byte = op->options & FP8D_FROM_SCALE
                             ? (uint8_t)(fp8_bits(1.0F / scale) >> 23)
                             : fp8_mx_byte(amax, maximum, op->options & FP8D_MX_FLOOR);
    *AT(task, FP8_SCALE_INV, index) = (char)byte;
    scale = fp8_mx_scale(byte);
  } else {
    if (!(op->options & FP8D_FROM_SCALE))
      scale = fp8_scale_from_amax(amax, maximum, op->epsilon, op->options & FP8D_POW2);
    put(task, FP8_SCALE_INV, index, 1.0F / scale);
  }
  put(task, FP8_SCALE_OUT, index, scale);
  return scale;
}

static void put_transposed(const fp8_task *task, fp8_role from, int64_t i) {
  const fp8_grid *grid = &task->grid;
  const int64_t position = task->range.first + i;
  const int64_t inside = position % (grid->rows * grid->cols);
  const int64_t to = position - inside + inside % grid->cols * grid->rows + inside / grid->cols;
  memcpy(AT(task, FP8_TRANSPOSED, to), AT(task, from, i), fp8_dtype_bytes(task->dtype[from]));
}

static void tally(const fp8_task *task, int64_t i, float scale, fp8d_stats *stats) {
  const fp8_format format = fp8_format_of(task->dtype[FP8_OUT]);
  const float x = get(task, FP8_X, i);
  const float back = get(task, FP8_OUT, i) * (1.0F / scale);
  if (!fp8_is_finite(x) || !fp8_is_finite(back)) {
    stats->nonfinite++;
    return;
  }
  const double error = fabsf(x - back);
  stats->sum_squares += (double)x * x;
  stats->error_squares += error * error;
  stats->max_error = fmax(stats->max_error, error);
  stats->clipped +=
      fp8_round_magnitude(fp8_bits(x * scale) & FP8_F32_ABS, format) > format.max_code;
  stats->flushed += x != 0 && get(task, FP8_OUT, i) == 0;
}

static void add_stats(const fp8_task *task, const fp8d_stats *grain) {
  fp8d_stats all;
  memcpy(&all, task->data[FP8_STATS], sizeof all);
  all.sum_squares += grain->sum_squares;
  all.error_squares += grain->error_squares;
  all.max_error = fmax(all.max_error, grain->max_error);
  all.clipped += grain->clipped;
  all.flushed += grain->flushed;
  all.nonfinite += grain->nonfinite;
  memcpy(task->data[FP8_STATS], &all, sizeof all);
}

static float tile_amax(const fp8_task *task, int64_t i) {
  const fp8_grid *grid = &task->grid;
  const int64_t position = task->range.first + i;
  const bool whole = grid->tiles_down == 0;
  const int64_t height =
      whole ? 1 : fp8_min(grid->tile_rows, grid->rows - position / grid->cols % grid->rows);
  const int64_t width =
      whole ? task->range.count : fp8_min(grid->tile_cols, grid->cols - position % grid->cols);
  float amax = 0;
  for (int64_t row = 0; row < height; row++) {
    for (int64_t col = 0; col < width; col++) {
      const float x = fabsf(get(task, FP8_X, i + row * grid->cols + col));
      if (x > amax) amax = x;
      if (isnan(x) && task->dtype[FP8_SCALE_INV] == FP8D_E8M0) amax = INFINITY;
    }
  }
  return amax;
}

static int64_t grain_end(const fp8_task *task, int64_t i) {
  const bool fused = fp8_task_is_fused(task);
  if (fused && task->grid.tiles_down == 0) return task->range.count;
  return fp8_min(task->range.count,
                 fp8_grain_end(&task->grid, fused, task->range.first + i) - task->range.first);
}

/* The end of the run of elements from `i` on that share a row and a tile. */
static int64_t run_end(const fp8_task *task, int64_t i, int64_t *tile) {
  const fp8_grid *grid = &task->grid;
  const int64_t col = (task->range.first + i) % grid->cols;
  *tile = fp8_tile_of(grid, task->range.first + i) - fp8_tile_span(grid, task->range).first;
  return fp8_min(grain_end(task, i),
                 i + fp8_min(grid->cols - col, grid->tile_cols - col % grid->tile_cols));
}

static fp8d_status quantize(const fp8_task *task) {
  const int64_t across = task->grid.tiles_across;
  const bool fused = fp8_task_is_fused(task);
  float *scales = malloc(across * sizeof *scales);
  if (!scales) return FP8D_NO_MEMORY;
  fp8d_stats stats = {0};
  for (int64_t i = 0, tile, known = 0; i < task->range.count;) {
    const int64_t grain = grain_end(task, i);
    const int64_t end = run_end(task, i, &tile);
    if (fused && tile == known)
      scales[known++ % across] =
          put_scales(task, tile, tile_amax(task, i), fp8_format_of(task->dtype[FP8_OUT]).max);
    const float scale = fused ? scales[tile % across] : get(task, FP8_SCALE, tile);
    for (; i < end; i++) {
      const float x = get(task, FP8_X, i);
      check(task, x);
      raise_amax(task, 0, fabsf(x));
      put(task, FP8_OUT, i, x * scale);
      if (task->data[FP8_TRANSPOSED]) put_transposed(task, FP8_OUT, i);
      if (task->data[FP8_STATS]) tally(task, i, scale, &stats);
    }
    if (i < grain || !task->data[FP8_STATS]) continue;
    add_stats(task, &stats);
    stats = (fp8d_stats){0};
  }
  free(scales);
  return FP8D_OK;
}

static void by_tiles(const fp8_task *task) {
  for (int64_t i = 0, tile; i < task->range.count;) {
    for (const int64_t end = run_end(task, i, &tile); i < end; i++) {
      const float x = get(task, FP8_X, i);
      if (task->op->kind == FP8D_OP_DEQUANTIZE) {
        put(task, FP8_OUT, i, x * get(task, FP8_SCALE_INV, tile));
        continue;
      }
      check(task, x);
      raise_amax(task, tile, isnan(x) && task->op->options & FP8D_NAN_IS_INF ? INFINITY : fabsf(x));
    }
  }
}

static void sum(const fp8_task *task) {
  const float unscale = get_or(task, FP8_UNSCALE, 1);
  for (int64_t i = 0; i < task->range.count;) {
    double grain = 0;
    for (const int64_t end = grain_end(task, i); i < end; i++) {
      const float x = get(task, FP8_X, i) * unscale;
      check(task, x);
      grain += task->op->options & FP8D_SQUARES ? (double)x * x : x;
    }
    grain += get_f64(task, FP8_EACH, 0);
    memcpy(task->data[FP8_EACH], &grain, sizeof grain);
  }
}

static void finish_sums(const fp8_task *task) {
  const bool means = task->data[FP8_COUNTS];
  double all = 0;
  double elements = 0;
  for (int64_t i = 0; i < task->range.count; i++) {
    const double one = get_f64(task, FP8_X, i);
    const double count = means ? (double)get_i64(task, FP8_COUNTS, i) : 0;
    put(task, FP8_EACH, i, (float)(means ? one / count : sqrt(one)));
    all += one;
    elements += count;
  }
  put(task, FP8_TOTAL, 0, (float)(means ? all / elements : sqrt(all)));
  if (task->data[FP8_SUM]) memcpy(task->data[FP8_SUM], &all, sizeof all);
  if (!means) check(task, (float)sqrt(all));
}

static void multiply(const fp8_task *task, fp8_role to, float factor) {
  for (int64_t i = 0; i < task->range.count; i++) {
    const float x = get(task, FP8_X, i);
    check(task, x);
    put(task, to, i, x * factor);
  }
}

static void adam(const fp8_task *task) {
  const fp8d_op *op = task->op;
  const fp8_moment first = fp8_moment_at(op->beta1, get_i64(task, FP8_STEP, 0) + 1);
  const fp8_moment second = fp8_moment_at(op->beta2, get_i64(task, FP8_STEP, 0) + 1);
  const float unscale = get_or(task, FP8_UNSCALE, 1);
  const float clip =
      task->data[FP8_TOTAL] ? fp8_clip_factor(get(task, FP8_TOTAL, 0), op->max_norm) : 1;
  const float scale = fp8_is_fp8(task->dtype[FP8_OUT]) ? get_or(task, FP8_SCALE, 1) : 1;
  for (int64_t i = 0; i < task->range.count; i++) {
    float p = get(task, FP8_X, i);
    float g = get(task, FP8_GRAD, i) * unscale * clip;
    if (op->options & FP8D_L2_DECAY) g += op->weight_decay * p;
    const float m = first.keep * get(task, FP8_M, i) + first.take * g;
    const float v = second.keep * get(task, FP8_V, i) + second.take * g * g;
    float u = m / first.correction / (sqrtf(v / second.correction) + op->adam_epsilon);
    if (!(op->options & FP8D_L2_DECAY)) u += op->weight_decay * p;
    p -= op->lr * u;
    put(task, FP8_M, i, m);
    put(task, FP8_V, i, v);
    put(task, FP8_X, i, p);
    put(task, FP8_OUT, i, p * scale);
    raise_amax(task, 0, fabsf(p));
  }
}

static void update_scales(const fp8_task *task) {
  const int64_t length = task->grid.rows;
  const int64_t slots = task->grid.cols;
  for (int64_t slot = 0; slot < slots && task->range.count; slot++) {
    const float newest = get(task, FP8_X, slot);
    if (newest == 0) continue;
    float amax = newest;
    for (int64_t row = 1; row < length; row++) {
      const float old = get(task, FP8_X, row * slots + slot);
      if (!(task->op->options & FP8D_MOST_RECENT) && (old > amax || isnan(old))) amax = old;
      put(task, FP8_X, (row - 1) * slots + slot, old);
    }
    put(task, FP8_X, (length - 1) * slots + slot, newest);
    put(task, FP8_X, slot, 0);
    const float maximum =
        task->data[FP8_MAXIMA] ? get(task, FP8_MAXIMA, slot) : fp8_format_of(task->op->format).max;
    put(task, FP8_SCALE, slot,
        fp8_delayed_scale(get(task, FP8_SCALE, slot), amax, maximum, task->op->margin));
  }
}

static fp8d_status run(const fp8_task *task) {
  const fp8d_op *op = task->op;
  const int64_t count = task->range.count;
  const int64_t bytes = count * fp8_dtype_bytes(task->dtype[FP8_X]);
  if (task->data[FP8_SKIP] && memcmp(task->data[FP8_SKIP], &(int32_t){0}, 4) != 0) return FP8D_OK;
  switch (op->kind) {
  case FP8D_OP_QUANTIZE: return quantize(task);
  case FP8D_OP_DEQUANTIZE:
  case FP8D_OP_AMAX: by_tiles(task); break;
  case FP8D_OP_SUM: sum(task); break;
  case FP8D_OP_FINISH_SUMS: finish_sums(task); break;
  case FP8D_OP_SCALE: multiply(task, FP8_OUT, get_or(task, FP8_SCALE, op->factor)); break;
  case FP8D_OP_CLIP:
    multiply(task, FP8_X, fp8_clip_factor(get(task, FP8_TOTAL, 0), op->max_norm));
    break;
  case FP8D_OP_COMPUTE_SCALE:
    for (int64_t i = 0; i < count; i++)
      put_scales(task, i, get(task, FP8_X, i),
                 op->maximum != 0 ? op->maximum : fp8_format_of(op->format).max);
    break;
  case FP8D_OP_ADAM: adam(task); break;
  case FP8D_OP_ADVANCE:
    for (int64_t i = 0; i < count; i++)
      memcpy(AT(task, FP8_X, i), &(uint64_t){(uint64_t)get_i64(task, FP8_X, i) + 1}, 8);
    break;
  case FP8D_OP_ZERO: memset(task->data[FP8_X], 0, bytes); break;
  case FP8D_OP_COPY: memmove(task->data[FP8_OUT], task->data[FP8_X], bytes); break;
  case FP8D_OP_TRANSPOSE:
    for (int64_t i = 0; i < count; i++) put_transposed(task, FP8_X, i);
    break;
  case FP8D_OP_UPDATE_SCALES: update_scales(task); break;
  default: break;
  }
  return FP8D_OK;
}

typedef struct cpu_backend {
  fp8_backend base;
  _Atomic int64_t used;
} cpu_backend;

static fp8d_status launch(fp8_backend *backend, int lane, const fp8_task *tasks, size_t count,
                          fp8d_error *error) {
  (void)backend, (void)lane;
  for (size_t i = 0; i < count; i++)
    if (run(&tasks[i]) != FP8D_OK) return fp8_fail_memory(error);
  return FP8D_OK;
}

static void run_here(fp8_backend *backend, const fp8_task *tasks, size_t count) {
  launch(backend, 0, tasks, count, NULL);
}

static fp8d_status alloc(fp8_backend *backend, size_t bytes, void **data, fp8d_error *error) {
  if (posix_memalign(data, 64, bytes ? bytes : 1)) return fp8_fail_memory(error);
  ((cpu_backend *)backend)->used += (int64_t)bytes;
  return FP8D_OK;
}

static void release(fp8_backend *backend, void *data, size_t bytes) {
  free(data);
  ((cpu_backend *)backend)->used -= (int64_t)bytes;
}

static fp8_memory_use memory_use(fp8_backend *backend) {
  return (fp8_memory_use){.used = ((cpu_backend *)backend)->used};
}

static void close_backend(fp8_backend *backend) { free(backend); }

fp8d_status fp8_cpu_open(int threads, fp8_backend **backend, fp8d_error *error) {
  static const fp8_backend_methods methods = {.launch = launch,
                                              .run_here = run_here,
                                              .alloc = alloc,
                                              .free = release,
                                              .memory_use = memory_use,
                                              .close = close_backend};
  (void)threads;
  cpu_backend *cpu = calloc(1, sizeof *cpu);
  if (!cpu) return fp8_fail_memory(error);
  cpu->base = (fp8_backend){.methods = &methods,
                            .name = "cpu",
                            .description = "scalar, 1 thread",
                            .place = FP8D_HOST,
                            .lanes = 1,
                            .launch_tasks = 4096,
                            .round_bytes = 4 << 20};
  *backend = &cpu->base;
  return FP8D_OK;
}
