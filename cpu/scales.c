/* Drivers of the tasks on scales, amaxes and sums: the small tensors beside the data. */
#include <math.h>

#include "cpu/worker.h"

static void compute_nv_scales(const fp8_task *task) {
  const fp8_fp4_rule rule = fp8_fp4_rule_of(true, 0, cpu_task_scalar(task, FP8_GLOBAL_AMAX, 0));
  for (int64_t i = 0; i < task->range.count; i++) {
    const float amax = fabsf(cpu_get_f32(task->data[FP8_X], i));
    const uint32_t byte = fp8_fp4_byte(rule, amax);
    ((uint8_t *)task->data[FP8_SCALE_INV])[i] = (uint8_t)byte;
    if (task->data[FP8_SCALE_OUT])
      cpu_put_f32(task->data[FP8_SCALE_OUT], i, fp8_fp4_scale(rule, byte));
  }
}

void cpu_drive_compute_scale(cpu_worker *worker, const fp8_task *task) {
  const fp8d_op *op = task->op;
  if (task->data[FP8_GLOBAL_AMAX]) {
    compute_nv_scales(task);
    return;
  }
  const cpu_scale_rule rule =
      cpu_scale_rule_of(task, op->maximum != 0 ? op->maximum : fp8_largest_value(op->format));
  char *scales = task->data[FP8_SCALE_OUT];
  char *inverses = task->data[FP8_SCALE_INV];
  if (op->options & FP8_FROM_SLOTS) {
    cpu_put_f32(
        scales, 0,
        fp8_slot_scale(cpu_get_f32(task->data[FP8_X], 0), cpu_task_scalar(task, FP8_MAXIMA, 0)));
    return;
  }
  if (!(op->options & FP8D_FROM_SCALE)) {
    worker->kernels->derive(&rule, task->data[FP8_X], task->range.count, scales, inverses);
    return;
  }
  for (int64_t i = 0; i < task->range.count; i++) {
    const float scale = cpu_get_f32(task->data[FP8_X], i);
    if (scales) cpu_put_f32(scales, i, scale);
    if (rule.mx) {
      inverses[i] = (char)(fp8_bits(1.0F / scale) >> 23);
    } else if (inverses) {
      cpu_put_f32(inverses, i, 1.0F / scale);
    }
  }
}

void cpu_drive_finish_sums(cpu_worker *worker, const fp8_task *task) {
  const void *counts = task->data[FP8_COUNTS];
  const bool means = task->dtype[FP8_COUNTS] != FP8D_DTYPE_UNSET;
  double all = 0;
  double elements = 0;
  for (int64_t i = 0; i < task->range.count; i++) {
    const double sum = cpu_get_f64(task->data[FP8_X], i);
    const double count = means ? (double)(int64_t)cpu_get_u64(counts, i) : 0;
    if (task->data[FP8_EACH])
      cpu_put_f32(task->data[FP8_EACH], i, (float)(means ? sum / count : sqrt(sum)));
    all += sum;
    elements += count;
  }
  const float total = (float)(means ? all / elements : sqrt(all));
  if (task->data[FP8_TOTAL]) cpu_put_f32(task->data[FP8_TOTAL], 0, total);
  if (task->data[FP8_SUM]) cpu_put_f64(task->data[FP8_SUM], 0, all);
  cpu_worker_report(worker, task, (cpu_findings){.nonfinite = !means && !fp8_is_finite(total)});
}

enum { SLOT_GROUP = 1024 };

/* Updates neighbouring slots, none of them idle, a row of the history at a time. */
static void update_slots(const cpu_worker *worker, const fp8_task *task, fp8_range slots) {
  const fp8d_op *op = task->op;
  const int64_t stride = task->grid.cols * 4;
  const size_t bytes = slots.count * 4;
  char *history = (char *)task->data[FP8_X] + slots.first * 4;
  float newest[SLOT_GROUP];
  float amaxes[SLOT_GROUP];
  memcpy(newest, history, bytes);
  memcpy(amaxes, history, bytes);
  for (int64_t row = 1; row < task->grid.rows; row++) {
    const cpu_span old = {.x = history + row * stride,
                          .from = FP8D_F32,
                          .count = slots.count,
                          .width = 1,
                          .ahead = stride};
    if (!(op->options & FP8D_MOST_RECENT)) worker->kernels->raise_peaks(&old, amaxes);
    memcpy(history + (row - 1) * stride, old.x, bytes);
  }
  memcpy(history + (task->grid.rows - 1) * stride, newest, bytes);
  memset(history, 0, bytes);
  for (int64_t i = 0; i < slots.count; i++) {
    const int64_t slot = slots.first + i;
    const float maximum = task->data[FP8_MAXIMA] ? cpu_get_f32(task->data[FP8_MAXIMA], slot)
                                                 : fp8_largest_value(op->format);
    const float scale = cpu_get_f32(task->data[FP8_SCALE], slot);
    cpu_put_f32(task->data[FP8_SCALE], slot,
                fp8_delayed_scale(scale, amaxes[i], maximum, op->margin));
  }
}

static void drop_first_overflows(const fp8_task *task, int64_t slots) {
  char *history = task->data[FP8_X];
  const int64_t last_row = (task->grid.rows - 1) * slots;
  for (int64_t slot = 0; slot < slots; slot++) {
    if (fp8_is_finite(cpu_get_f32(history, slot))) continue;
    const float last_amax = last_row ? cpu_get_f32(history, last_row + slot) : 0;
    if (fp8_slot_scale(cpu_get_f32(task->data[FP8_SCALE], slot), last_amax) == 0)
      cpu_put_f32(history, slot, 0);
  }
}

void cpu_drive_update_scales(cpu_worker *worker, const fp8_task *task) {
  const int64_t slots = task->range.count ? task->grid.cols : 0;
  if (task->op->options & FP8_FROM_SLOTS) drop_first_overflows(task, slots);
  for (int64_t first = 0; first < slots;) {
    const int64_t limit = fp8_min(slots, first + SLOT_GROUP);
    int64_t end = first;
    while (end < limit && cpu_get_f32(task->data[FP8_X], end) != 0) end++;
    if (end > first) update_slots(worker, task, (fp8_range){first, end - first});
    first = fp8_max(end, first + 1);
  }
}
