/* Drivers of Adam and SGD. */
#include "cpu/worker.h"

static cpu_state_span state_of(const fp8_task *task) {
  return (cpu_state_span){.weights = task->data[FP8_X],
                          .m = task->data[FP8_M],
                          .v = task->data[FP8_V],
                          .grad = task->data[FP8_GRAD],
                          .grad_dtype = task->dtype[FP8_GRAD],
                          .weight_dtype = task->dtype[FP8_X],
                          .m_dtype = task->dtype[FP8_M],
                          .remainders = task->data[FP8_REMAINDER],
                          .m_scales = task->data[FP8_M_SCALE_INV],
                          .v_scales = task->data[FP8_V_SCALE_INV],
                          .count = task->range.count};
}

static fp8_adam_rule adam_rule_of(const fp8_task *task, uint64_t step) {
  const fp8d_op *op = task->op;
  return (fp8_adam_rule){.first = fp8_moment_at(op->beta1, (int64_t)step),
                         .second = fp8_moment_at(op->beta2, (int64_t)step),
                         .unscale = cpu_task_scalar(task, FP8_UNSCALE, 1),
                         .clip = cpu_task_clip_factor(task),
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
  /* So short that memory is still busy with one chunk's prefetches while its copy is made, and the
   * next one's noise. */
  enum { CHUNK = 2048 };
  _Alignas(64) uint16_t noise[CHUNK];
  const uint64_t step = cpu_get_u64(task->data[FP8_STEP], 0) + 1;
  const fp8_adam_rule rule = adam_rule_of(task, step);
  const float scale = fp8_is_fp8(task->dtype[FP8_OUT]) ? cpu_task_scalar(task, FP8_SCALE, 1) : 1;
  cpu_state_span state = state_of(task);
  cpu_span all = cpu_worker_span(worker, task);
  all.scales = (const char *)&scale;
  all.ahead = 0;
  if (task->op->options & FP8D_RECONCILE && fp8_is_float(all.to)) {
    state.copy = all.out;
    state.copy_dtype = all.to;
    all.stream = false; /* the copy has just been read into the cache */
  }
  cpu_findings findings = {0};
  for (int64_t done = 0; done < all.count; done += CHUNK) {
    const cpu_span weights = cpu_span_part(&all, done, fp8_min(CHUNK, all.count - done));
    cpu_state_span chunk = cpu_state_part(&state, done, weights.count);
    if (task->data[FP8_SEED]) {
      cpu_worker_noise(worker, task, step, (fp8_range){done, chunk.count}, noise);
      chunk.noise = noise;
    }
    worker->kernels->adam(&rule, &chunk);
    publish_weights(worker, task, &weights, &findings);
  }
  cpu_worker_report(worker, task, (cpu_findings){.amax = findings.amax});
}

void cpu_drive_sgd(cpu_worker *worker, const fp8_task *task) {
  const cpu_state_span state = state_of(task);
  const fp8_sgd_rule rule =
      fp8_sgd_rule_of(task->op, cpu_task_scalar(task, FP8_UNSCALE, 1), state.m);
  worker->kernels->sgd(&rule, &state);
}
