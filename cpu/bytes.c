/* Drivers of the tasks that move bytes without reading them as floats. */
#include "core/swizzle.h"
#include "cpu/worker.h"

void cpu_drive_advance(cpu_worker *worker, const fp8_task *task) {
  (void)worker;
  for (int64_t i = 0; i < task->range.count; i++)
    cpu_put_u64(task->data[FP8_X], i, cpu_get_u64(task->data[FP8_X], i) + 1);
}

static size_t bytes_of(const fp8_task *task) {
  return fp8_bytes_of(task->dtype[FP8_X], task->range.count);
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

CPU_SPECIALIZED void move_scales(char *plain, char *swizzled, size_t count, bool to_swizzled) {
  memcpy(to_swizzled ? swizzled : plain, to_swizzled ? plain : swizzled, count);
}

CPU_SPECIALIZED void move_row(char *plain, char *swizzled, int64_t cols, bool to_swizzled) {
  for (; cols >= FP8_SWIZZLE_COLS; cols -= FP8_SWIZZLE_COLS) {
    move_scales(plain, swizzled, FP8_SWIZZLE_COLS, to_swizzled);
    plain += FP8_SWIZZLE_COLS;
    if (cols > FP8_SWIZZLE_COLS) swizzled += FP8_SWIZZLE_BLOCK;
  }
  if (cols) move_scales(plain, swizzled, cols, to_swizzled);
}

/* Either way. Of a row that is repeated, the first copy is read back. */
void cpu_drive_swizzle(cpu_worker *worker, const fp8_task *task) {
  (void)worker;
  const int64_t rows = task->grid.rows, cols = task->grid.cols;
  const int64_t repeat = fp8_max(task->op->repeat, 1);
  const int64_t bytes = fp8_swizzled_bytes(rows * repeat, cols);
  const bool to_swizzled = task->op->kind == FP8D_OP_SWIZZLE;
  for (int64_t matrix = 0; matrix < task->range.count / (rows * cols); matrix++) {
    char *plain = (char *)task->data[FP8_X] + matrix * rows * cols;
    char *swizzled = (char *)task->data[FP8_SWIZZLED] + matrix * bytes;
    if (to_swizzled && bytes > rows * repeat * cols) memset(swizzled, 0, bytes);
    for (int64_t row = 0; row < rows * repeat; row += to_swizzled ? 1 : repeat) {
      char *from = plain + row / repeat * cols;
      char *to = swizzled + fp8_swizzled_place(row, 0, cols);
      if (to_swizzled)
        move_row(from, to, cols, true);
      else
        move_row(from, to, cols, false);
    }
  }
}
