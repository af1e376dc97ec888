/* One thread's run of tasks, and the drivers that turn each kind of task into kernel calls. */
#pragma once

#include <pthread.h>

#include "core/task.h"
#include "cpu/kernels.h"
#include "cpu/values.h"

/* How far ahead of a sequential read its data is asked for, in bytes. */
#define FP8_AHEAD 4096

/* Set the first three fields and zero the rest. */
typedef struct fp8_worker {
  const fp8_kernels *kernels;
  int64_t stream_bytes;
  pthread_mutex_t *raising; /* guards what tasks raise; NULL if no other thread works */

  const fp8_task *next; /* the task after this one, if there is one */
  struct fp8_raises *raises;
} fp8_worker;

/* Runs tasks in the default floating-point mode, whatever the thread's is. When it returns, all
 * their writes are ordered before the thread's next one. */
void fp8_worker_run(fp8_worker *worker, const fp8_task *tasks, size_t count);

/* The role that a task adds to, grain by grain, or FP8_ROLE_COUNT. */
fp8_role fp8_task_adds_to(const fp8_task *task);
/* Adds one grain's sums there. A plain sum travels as `sum_squares`. */
void fp8_task_add(const fp8_task *task, const fp8d_stats *grain);
bool fp8_task_is_skipped(const fp8_task *task);

/* Raises the task's amax and flag, where it has them. */
void fp8_worker_report(fp8_worker *worker, const fp8_task *task, fp8_findings findings);
/* Raises `count` of the task's amaxes, from `first` on. */
void fp8_worker_raise_amaxes(fp8_worker *worker, const fp8_task *task, int64_t first,
                             const uint32_t *amaxes, int64_t count);

/* Whether the task's output would leave the caches before anything reads it. */
bool fp8_worker_streams(const fp8_worker *worker, const fp8_task *task);

/* All of the task's x as one tile, and its out if it has one. */
fp8_span fp8_worker_span(const fp8_worker *worker, const fp8_task *task);

/* The table that can encode or decode with these f32 scales. */
const fp8_kernels *fp8_worker_kernels_for(const fp8_worker *worker, const char *scales,
                                          int64_t count);

static inline float fp8_task_scalar(const fp8_task *task, fp8_role role, float otherwise) {
  return task->data[role] ? fp8_get_f32(task->data[role], 0) : otherwise;
}

fp8_scale_rule fp8_scale_rule_of(const fp8_task *task, float maximum);

/* Writes the transpose of `range`, a part of the task's, of the elements that `source` holds. */
void fp8_transpose_range(const fp8_worker *worker, const fp8_task *task, fp8_role source,
                         fp8_range range);

typedef void fp8_driver(fp8_worker *worker, const fp8_task *task);

fp8_driver fp8_drive_quantize, fp8_drive_dequantize, fp8_drive_amax, fp8_drive_reconcile;
fp8_driver fp8_drive_sum, fp8_drive_scale, fp8_drive_clip, fp8_drive_adam;
fp8_driver fp8_drive_finish_sums, fp8_drive_compute_scale, fp8_drive_update_scales;
fp8_driver fp8_drive_advance, fp8_drive_zero, fp8_drive_copy, fp8_drive_transpose;
