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

static float clip_factor(const fp8_task *task) {
  if (!task->data[FP8_TOTAL]) return 1;
  return fp8_clip_factor(cpu_get_f32(task->data[FP8_TOTAL], 0), task->op->max_norm);
}

void cpu_drive_clip(cpu_worker *worker, const fp8_task *task) {
  const float factor = clip_factor(task);
  if (factor == 1) return;
  cpu_span all = cpu_worker_span(worker, task);
  all.out = task->data[FP8_X];
  all.to = all.from;
  worker->kernels->multiply(&all, factor);
}

static cpu_adam_rule adam_rule_of(const fp8_task *task) {
  const fp8d_op *op = task->op;
  const int64_t step = (int64_t)(cpu_get_u64(task->data[FP8_STEP], 0) + 1);
  return (cpu_adam_rule){.first = fp8_moment_at(op->beta1, step),
                         .second = fp8_moment_at(op->beta2, step),
                         .unscale = cpu_task_scalar(task, FP8_UNSCALE, 1),
                         .clip = clip_factor(task),
                         .lr = cpu_task_scalar(task, FP8_LR_TENSOR, op->lr),
                         .epsilon = op->adam_epsilon,
                         .decay = op->weight_decay,
                         .l2_decay = op->options & FP8D_L2_DECAY};
}

/* Writes the copy of new weights and finds their amax, as far as the task asks for either. */
static void publish_weights(const cpu_worker *worker, const fp8_task *task, const cpu_span *weights,
                            cpu_findings *findings) {
  cpu_findings found = {0};
  if (weights->out && fp8_is_fp8(weights->to)) {
    cpu_worker_kernels_for(worker, weights->scales, 1)->encode(weights, &found, NULL);
  } else {
    if (weights->out) worker->kernels->multiply(weights, 1);
    if (task->data[FP8_AMAX]) worker->kernels->raise_peaks(weights, &found.amax);
  }
  const uint32_t limit = cpu_amax_limit(task->op->options);
  if (found.amax > limit)
    found.amax = cpu_amax_up_to(limit, weights->x, FP8D_F32, weights->count, 1);
  if (found.amax > findings->amax) findings->amax = found.amax;
}

void cpu_drive_adam(cpu_worker *worker, const fp8_task *task) {
  /* So short that memory is still busy with one chunk's prefetches while its copy is made. */
  enum { CHUNK = 2048 };
  const cpu_adam_rule rule = adam_rule_of(task);
  const bool reconciles = task->op->options & FP8D_RECONCILE && fp8_is_float(task->dtype[FP8_OUT]);
  const cpu_adam_span state = {.weights = task->data[FP8_X],
                               .m = task->data[FP8_M],
                               .v = task->data[FP8_V],
                               .grad = task->data[FP8_GRAD],
                               .grad_dtype = task->dtype[FP8_GRAD],
                               .copy = reconciles ? task->data[FP8_OUT] : NULL,
                               .copy_dtype = task->dtype[FP8_OUT]};
  const float scale = fp8_is_fp8(task->dtype[FP8_OUT]) ? cpu_task_scalar(task, FP8_SCALE, 1) : 1;
  cpu_span all = cpu_worker_span(worker, task);
  all.scales = (const char *)&scale;
  all.ahead = 0;
  if (reconciles) all.stream = false; /* the copy has just been read into the cache */
  cpu_findings findings = {0};
  for (int64_t done = 0; done < all.count; done += CHUNK) {
    const cpu_span weights = cpu_span_part(&all, done, fp8_min(CHUNK, all.count - done));
    const cpu_adam_span chunk = cpu_adam_part(&state, done, weights.count);
    worker->kernels->adam(&rule, &chunk);
    publish_weights(worker, task, &weights, &findings);
  }
  cpu_worker_report(worker, task, (cpu_findings){.amax = findings.amax});
}
