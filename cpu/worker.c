#include "cpu/worker.h"

#include "cpu/fpu.h"

enum { TASKS_AHEAD = 6 };

/* Single values wait here, so that threads with many small tasks seldom meet at the lock. An amax
 * is raised as an i32, like a flag: floats that are not negative sort as their bits do. */
typedef struct cpu_raises {
  size_t count;
  struct {
    void *target;
    int32_t value;
  } items[64];
} cpu_raises;

static void flush_raises(cpu_worker *worker) {
  cpu_raises *raises = worker->raises;
  if (raises->count == 0) return;
  pthread_mutex_lock(worker->raising);
  for (size_t i = 0; i < raises->count; i++)
    cpu_raise_i32(raises->items[i].target, 0, raises->items[i].value);
  pthread_mutex_unlock(worker->raising);
  raises->count = 0;
}

static void raise_one(cpu_worker *worker, void *target, int32_t value) {
  if (!worker->raising) {
    cpu_raise_i32(target, 0, value);
    return;
  }
  cpu_raises *raises = worker->raises;
  raises->items[raises->count].target = target;
  raises->items[raises->count].value = value;
  if (++raises->count == sizeof raises->items / sizeof *raises->items) flush_raises(worker);
}

void cpu_worker_report(cpu_worker *worker, const fp8_task *task, cpu_findings findings) {
  if (task->data[FP8_AMAX] && findings.amax)
    raise_one(worker, task->data[FP8_AMAX], (int32_t)findings.amax);
  if (task->data[FP8_FLAG] && findings.nonfinite) raise_one(worker, task->data[FP8_FLAG], 1);
}

void cpu_worker_raise_amaxes(cpu_worker *worker, const fp8_task *task, int64_t first,
                             const uint32_t *amaxes, int64_t count) {
  char *target = (char *)task->data[FP8_AMAX] + first * 4;
  if (count == 1) {
    raise_one(worker, target, (int32_t)amaxes[0]);
    return;
  }
  const cpu_span span = {.x = (const char *)amaxes, .from = FP8D_F32, .count = count, .width = 1};
  if (worker->raising) pthread_mutex_lock(worker->raising);
  worker->kernels->raise_peaks(&span, target);
  if (worker->raising) pthread_mutex_unlock(worker->raising);
}

void cpu_task_add(const fp8_task *task, const fp8d_stats *grain) {
  if (task->op->kind == FP8D_OP_SUM) {
    cpu_put_f64(task->data[FP8_EACH], 0, cpu_get_f64(task->data[FP8_EACH], 0) + grain->sum_squares);
    return;
  }
  fp8d_stats all;
  memcpy(&all, task->data[FP8_STATS], sizeof all);
  fp8_stats_add(&all, grain);
  memcpy(task->data[FP8_STATS], &all, sizeof all);
}

bool cpu_task_is_skipped(const fp8_task *task) {
  return task->data[FP8_SKIP] && cpu_get_i32(task->data[FP8_SKIP], 0) != 0;
}

/* A task may be a slice of a tensor, and the tensor one of a list. The others are taken to be as
 * large as this one. A small one must fill whole cache lines: a part of one costs a read. */
bool cpu_worker_streams(const cpu_worker *worker, const fp8_task *task) {
  const int64_t elements =
      fp8_max(task->grid.rows * task->grid.cols, task->range.first + task->range.count);
  const int64_t bytes =
      elements * (fp8_dtype_bytes(task->dtype[FP8_X]) + fp8_dtype_bytes(task->dtype[FP8_OUT]));
  if (bytes >= worker->stream_bytes) return true;
  const bool whole_lines = ((uintptr_t)task->data[FP8_OUT] | (uint64_t)elements) % 64 == 0;
  return (elements >= 16384 || whole_lines) &&
         bytes * (int64_t)task->op->x.count >= worker->stream_bytes;
}

const cpu_kernels *cpu_worker_kernels_for(const cpu_worker *worker, const char *scales,
                                          int64_t count) {
  /* Adding one to the exponent carries into the sign bit only from Inf and NaN. */
  uint32_t signs = 0;
  for (int64_t i = 0; i < count; i++) {
    const uint32_t bits = cpu_get_i32(scales, i);
    signs |= bits | (bits + (1U << 23));
  }
  return signs >> 31 ? &cpu_portable : worker->kernels;
}

void cpu_worker_noise(const cpu_worker *worker, const fp8_task *task, uint64_t step, fp8_range part,
                      uint16_t *noise) {
  const uint64_t key = fp8_noise_key(cpu_get_u64(task->data[FP8_SEED], 0), step);
  fp8d_numbering numbering = {0};
  if (task->data[FP8_NUMBERING]) memcpy(&numbering, task->data[FP8_NUMBERING], sizeof numbering);
  for (int64_t done = 0, count; done < part.count; done += count) {
    const fp8_numbered_run run = fp8_number_at(numbering, task->range.first + part.first + done);
    count = fp8_min(part.count - done, ((int64_t)1 << 32) - (uint32_t)run.element);
    if (run.length < (uint64_t)count) count = (int64_t)run.length;
    worker->kernels->noise(key, run.element, count, noise + done);
  }
}

static cpu_driver *driver_of(const fp8_task *task) {
  static cpu_driver *const drivers[FP8_KIND_LIMIT] = {
      [FP8D_OP_QUANTIZE] = cpu_drive_quantize,
      [FP8D_OP_DEQUANTIZE] = cpu_drive_dequantize,
      [FP8D_OP_AMAX] = cpu_drive_amax,
      [FP8D_OP_SUM] = cpu_drive_sum,
      [FP8D_OP_FINISH_SUMS] = cpu_drive_finish_sums,
      [FP8D_OP_SCALE] = cpu_drive_scale,
      [FP8D_OP_CLIP] = cpu_drive_clip,
      [FP8D_OP_COMPUTE_SCALE] = cpu_drive_compute_scale,
      [FP8D_OP_ADAM] = cpu_drive_adam,
      [FP8D_OP_SGD] = cpu_drive_sgd,
      [FP8D_OP_RECONCILE] = cpu_drive_reconcile,
      [FP8D_OP_ADVANCE] = cpu_drive_advance,
      [FP8D_OP_ZERO] = cpu_drive_zero,
      [FP8D_OP_COPY] = cpu_drive_copy,
      [FP8D_OP_TRANSPOSE] = cpu_drive_transpose,
      [FP8D_OP_SWIZZLE] = cpu_drive_swizzle,
      [FP8D_OP_UNSWIZZLE] = cpu_drive_swizzle,
      [FP8D_OP_UPDATE_SCALES] = cpu_drive_update_scales};
  const fp8d_op_kind kind = task->op->kind;
  if (kind == FP8D_OP_QUANTIZE && fp8_is_fp4(task->dtype[FP8_OUT])) return cpu_drive_quantize_fp4;
  if (kind == FP8D_OP_DEQUANTIZE && fp8_is_fp4(task->dtype[FP8_X])) return cpu_drive_dequantize_fp4;
  return drivers[kind];
}

void cpu_worker_run(cpu_worker *worker, const fp8_task *tasks, size_t count) {
  cpu_raises raises;
  raises.count = 0;
  worker->raises = &raises;
  const cpu_fpu_mode mode = cpu_fpu_enter();
  for (size_t i = 0; i < count; i++) {
    /* A kept plan's tasks come from memory, like their data. */
    for (size_t line = 0; i + TASKS_AHEAD < count && line < sizeof *tasks; line += 64)
      __builtin_prefetch((const char *)&tasks[i + TASKS_AHEAD] + line);
    worker->later_tasks = count - 1 - i;
    if (!cpu_task_is_skipped(&tasks[i])) driver_of (&tasks[i])(worker, &tasks[i]);
  }
  flush_raises(worker);
  cpu_fpu_leave(mode);
  worker->raises = NULL;
}
