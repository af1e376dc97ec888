/* Drivers of the tasks that treat a tensor as one row of floats. */
#include <math.h>

#include "cpu/worker.h"

/* Returns whether the sum is finite. */
static inline bool add_grain(const cpu_worker *worker, const fp8_task *task,
                             const cpu_span *grain) {
  const double sum = worker->kernels->sum(grain, cpu_task_scalar(task, FP8_UNSCALE, 1),
                                          task->op->options & FP8D_SQUARES);
  cpu_put_f64(task->data[FP8_EACH], 0, cpu_get_f64(task->data[FP8_EACH], 0) + sum);
  return isfinite(sum);
}

void cpu_drive_sum(cpu_worker *worker, const fp8_task *task) {
  const cpu_span all = cpu_worker_input(worker, task);
  const int64_t first = task->range.first;
  bool is_finite = true;
  if (fp8_task_is_one_grain(task)) {
    is_finite = add_grain(worker, task, &all);
  } else {
    for (int64_t done = 0, end; done < all.count; done = end) {
      end = fp8_task_next_cut(task, first + done) - first;
      const cpu_span grain = cpu_span_part(&all, done, end - done);
      is_finite &= add_grain(worker, task, &grain);
    }
  }
  if (!is_finite) cpu_worker_report(worker, task, (cpu_findings){.nonfinite = true});
}

void cpu_drive_scale(cpu_worker *worker, const fp8_task *task) {
  const cpu_span all = cpu_worker_span(worker, task);
  const float factor = cpu_task_scalar(task, FP8_SCALE, task->op->factor);
  cpu_worker_report(worker, task,
                    (cpu_findings){.nonfinite = worker->kernels->multiply(&all, factor)});
}

void cpu_drive_clip(cpu_worker *worker, const fp8_task *task) {
  const float factor = cpu_task_clip_factor(task);
  if (factor == 1) return;
  cpu_span all = cpu_worker_span(worker, task);
  all.out = task->data[FP8_X];
  all.to = all.from;
  worker->kernels->multiply(&all, factor);
}
