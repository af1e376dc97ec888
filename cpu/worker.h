/* One thread's run of tasks, and the drivers that turn each kind of task into kernel calls. */
#pragma once

#include <pthread.h>

#include "core/task.h"
#include "cpu/kernels.h"
#include "cpu/values.h"

/* How far ahead of a sequential read its data is asked for, in bytes. */
#define CPU_AHEAD 4096

/* Set the first three fields and zero the rest. */
typedef struct cpu_worker {
  const cpu_kernels *kernels;
  int64_t stream_bytes;
  pthread_mutex_t *raising; /* guards what tasks raise; NULL if no other thread works */

  size_t later_tasks; /* how many follow this one in its array */
  struct cpu_raises *raises;
} cpu_worker;

/* Runs tasks in the default floating-point mode, whatever the thread's is. When it returns, all
 * their writes are ordered before the thread's next one. */
void cpu_worker_run(cpu_worker *worker, const fp8_task *tasks, size_t count);

/* Adds one grain's sums to the role fp8_task_sums. A plain sum travels as `sum_squares`. */
void cpu_task_add(const fp8_task *task, const fp8d_stats *grain);
bool cpu_task_is_skipped(const fp8_task *task);

/* Raises the task's amax and flag, where it has them. */
void cpu_worker_report(cpu_worker *worker, const fp8_task *task, cpu_findings findings);
/* Raises `count` of the task's amaxes, from `first` on. */
void cpu_worker_raise_amaxes(cpu_worker *worker, const fp8_task *task, int64_t first,
                             const uint32_t *amaxes, int64_t count);

/* Whether the task's output would leave the caches before anything reads it. */
bool cpu_worker_streams(const cpu_worker *worker, const fp8_task *task);

/* All of the task's x as one tile. */
static inline cpu_span cpu_worker_input(const cpu_worker *worker, const fp8_task *task) {
  cpu_span span = {.x = task->data[FP8_X],
                   .from = task->dtype[FP8_X],
                   .count = task->range.count,
                   .width = task->range.count,
                   .ahead = CPU_AHEAD};
  /* What follows a small tensor in memory is of no use, but the next tensors are. */
  const int64_t bytes = span.count * fp8_dtype_bytes(span.from);
  const size_t ahead = bytes < CPU_AHEAD ? 2 : 1;
  if (worker->later_tasks >= ahead && bytes <= 2 * CPU_AHEAD)
    span.ahead = (int64_t)((uintptr_t)task[ahead].data[FP8_X] - (uintptr_t)span.x);
  return span;
}

/* The same with its out, if it has one. */
CPU_SPECIALIZED cpu_span cpu_worker_span(const cpu_worker *worker, const fp8_task *task) {
  cpu_span span = cpu_worker_input(worker, task);
  span.out = task->data[FP8_OUT];
  span.to = task->dtype[FP8_OUT];
  span.saturate = !(task->op->options & FP8D_NO_SATURATE);
  span.keep_inf = fp8_task_keeps_inf(task);
  span.stream = span.out && span.out != span.x && cpu_worker_streams(worker, task);
  return span;
}

/* The table that can encode or decode with these f32 scales. */
const cpu_kernels *cpu_worker_kernels_for(const cpu_worker *worker, const char *scales,
                                          int64_t count);

static inline float cpu_task_scalar(const fp8_task *task, fp8_role role, float otherwise) {
  return task->data[role] ? cpu_get_f32(task->data[role], 0) : otherwise;
}

static inline float cpu_task_clip_factor(const fp8_task *task) {
  if (!task->data[FP8_TOTAL]) return 1;
  return fp8_clip_factor(cpu_get_f32(task->data[FP8_TOTAL], 0), task->op->max_norm);
}

/* Fills `noise` for some of a task that has a seed. `part` counts from the task's first element. */
void cpu_worker_noise(const cpu_worker *worker, const fp8_task *task, uint64_t step, fp8_range part,
                      uint16_t *noise);

static inline cpu_scale_rule cpu_scale_rule_of(const fp8_task *task, float maximum) {
  return (cpu_scale_rule){.maximum = maximum,
                          .epsilon = task->op->epsilon,
                          .pow2 = task->op->options & FP8D_POW2,
                          .mx =
                              task->data[FP8_SCALE_INV] && task->dtype[FP8_SCALE_INV] == FP8D_E8M0,
                          .mx_floor = task->op->options & FP8D_MX_FLOOR};
}

/* Writes the transpose of `range`, a part of the task's, of the elements that `source` holds. */
void cpu_transpose_range(const cpu_worker *worker, const fp8_task *task, fp8_role source,
                         fp8_range range);

typedef void cpu_driver(cpu_worker *worker, const fp8_task *task);

cpu_driver cpu_drive_quantize, cpu_drive_dequantize, cpu_drive_amax, cpu_drive_reconcile;
cpu_driver cpu_drive_quantize_fp4, cpu_drive_dequantize_fp4, cpu_drive_swizzle;
cpu_driver cpu_drive_sum, cpu_drive_scale, cpu_drive_clip, cpu_drive_adam, cpu_drive_sgd;
cpu_driver cpu_drive_finish_sums, cpu_drive_compute_scale, cpu_drive_update_scales;
cpu_driver cpu_drive_advance, cpu_drive_zero, cpu_drive_copy, cpu_drive_transpose;
