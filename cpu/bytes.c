/* Drivers of the tasks that move bytes without reading them as floats. */
#include "cpu/worker.h"

void cpu_drive_advance(cpu_worker *worker, const fp8_task *task) {
  (void)worker;
  for (int64_t i = 0; i < task->range.count; i++)
    cpu_put_u64(task->data[FP8_X], i, cpu_get_u64(task->data[FP8_X], i) + 1);
}

static size_t bytes_of(const fp8_task *task) {
  return task->range.count * fp8_dtype_bytes(task->dtype[FP8_X]);
}

void cpu_drive_zero(cpu_worker *worker, const fp8_task *task) {
  (void)worker;
  memset(task->data[FP8_X], 0, bytes_of(task));
}

void cpu_drive_copy(cpu_worker *worker, const fp8_task *task) {
  (void)worker;
  memmove(task->data[FP8_OUT], task->data[FP8_X], bytes_of(task));
}

void cpu_transpose_range(const cpu_worker *worker, const fp8_task *task, fp8_role source,
                         fp8_range range) {
  const int64_t rows = task->grid.rows;
  const int64_t cols = task->grid.cols;
  const int64_t size = fp8_dtype_bytes(task->dtype[source]);
  cpu_patch patch = {
      .from_stride = cols, .to_stride = rows, .stream = cpu_worker_streams(worker, task)};
  for (int64_t position = range.first, left = range.count; left > 0;) {
    const int64_t inside = position % (rows * cols);
    const int64_t row = inside / cols;
    const int64_t col = inside % cols;
    patch.cols = fp8_min(left, cols - col);
    patch.rows = patch.cols < cols ? 1 : fp8_min(left / cols, rows - row);
    patch.from = (const char *)task->data[source] + (position - task->range.first) * size;
    patch.to = (char *)task->data[FP8_TRANSPOSED] + (position - inside + col * rows + row) * size;
    (size == 1 ? worker->kernels->transpose_bytes : cpu_transpose_words)(&patch);
    position += patch.rows * patch.cols;
    left -= patch.rows * patch.cols;
  }
}

void cpu_drive_transpose(cpu_worker *worker, const fp8_task *task) {
  cpu_transpose_range(worker, task, FP8_X, task->range);
}
