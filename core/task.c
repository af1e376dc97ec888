#include "core/task.h"

#define FOR_EACH_OPERAND(operand, op)                                                              \
  for (const fp8_operand *operand = fp8_op_info_of((op)->kind)->operands,                          \
                         *end_ = (operand) + fp8_op_info_of((op)->kind)->operand_count;            \
       (operand) < end_; (operand)++)

static fp8_grid one_row(const fp8d_tensor *x) {
  const int64_t cols = fp8_max(fp8_tensor_elements(x), 1);
  return (fp8_grid){1, cols, 1, cols, 0, 1};
}

/* The elements before the task's first in the one tensor or `index`th tensor of a list. */
static int64_t offset_in(const fp8d_op *op, const fp8_operand *operand, const fp8d_tensor *tensor,
                         size_t index) {
  if (fp8_op_list(op, operand->role)->count == op->x.count) return 0;
  return fp8_tensor_range(tensor).count == 1 ? 0 : (int64_t)index * fp8_operand_width(operand);
}

bool fp8_task_of(const fp8d_op *primitive, size_t index, fp8_task *task) {
  const fp8d_tensor *x = &primitive->x.tensors[index];
  const fp8_range range = fp8_tensor_range(x);
  const bool indivisible = fp8_op_info_of(primitive->kind)->indivisible;
  if (range.count == 0 && !indivisible) return false;
  *task = (fp8_task){.op = primitive, .range = range};

  const bool has_tiles = !fp8_tile_is_tensor(primitive->tile);
  bool tiled = false;
  FOR_EACH_OPERAND(operand, primitive) {
    const fp8d_list *list = fp8_op_list(primitive, operand->role);
    if (list->count == 0) continue;
    const fp8d_tensor *tensor = &list->tensors[list->count > 1 ? index : 0];
    if (fp8_tensor_is_none(tensor)) continue;
    int64_t offset = offset_in(primitive, operand, tensor, index);
    if (has_tiles && operand->form == FP8_FORM_TILED) {
      tiled = true;
      if (x->is_shard)
        offset = fp8_tensor_tiles(x, primitive->tile).first - fp8_tensor_range(tensor).first;
    }
    task->data[operand->role] =
        offset ? (char *)tensor->data + offset * fp8_dtype_bytes(tensor->dtype) : tensor->data;
    task->dtype[operand->role] = tensor->dtype;
    if (tensor->place == FP8D_DEVICE) task->on_device |= 1U << operand->role;
  }

  if (tiled)
    task->grid = fp8_grid_of(x, primitive->tile);
  else if (task->data[FP8_TRANSPOSED] || primitive->kind == FP8D_OP_UPDATE_SCALES)
    task->grid = fp8_grid_of(x, (fp8d_tile)FP8D_TILE_TENSOR);
  else
    task->grid = one_row(x);
  return true;
}

void fp8_task_narrow(fp8_task *task, fp8_range range) {
  const int64_t elements = range.first - task->range.first;
  const int64_t tiles =
      fp8_tile_span(&task->grid, range).first - fp8_tile_span(&task->grid, task->range).first;
  FOR_EACH_OPERAND(operand, task->op) {
    char *data = task->data[operand->role];
    if (!data || (operand->form != FP8_FORM_LIKE_X && operand->form != FP8_FORM_TILED)) continue;
    const int64_t skipped = operand->form == FP8_FORM_TILED ? tiles : elements;
    task->data[operand->role] = data + skipped * fp8_dtype_bytes(task->dtype[operand->role]);
  }
  task->range = range;
}

int64_t fp8_task_next_cut(const fp8_task *task, int64_t position) {
  const int64_t end = task->range.first + task->range.count;
  if (fp8_op_info_of(task->op->kind)->indivisible) return end;
  return fp8_min(end, fp8_grain_end(&task->grid, fp8_task_is_fused(task), position));
}

static int64_t extent_in_elements(const fp8_task *task, const fp8_operand *operand) {
  const fp8_grid *grid = &task->grid;
  switch (operand->form) {
  case FP8_FORM_LIKE_X: return task->range.count;
  case FP8_FORM_TILED: return fp8_tile_span(grid, task->range).count;
  case FP8_FORM_SLOTS: return grid->cols;
  case FP8_FORM_TRANSPOSED: {
    const int64_t matrix = grid->rows * grid->cols;
    return fp8_ceil_div(task->range.first + task->range.count, matrix) * matrix;
  }
  default: return fp8_operand_width(operand);
  }
}

int64_t fp8_task_extent(const fp8_task *task, const fp8_operand *operand) {
  if (!task->data[operand->role]) return 0;
  return extent_in_elements(task, operand) * fp8_dtype_bytes(task->dtype[operand->role]);
}

int64_t fp8_task_traffic(const fp8_task *task) {
  int64_t bytes = 0;
  FOR_EACH_OPERAND(operand, task->op) {
    if (operand->form != FP8_FORM_LIKE_X && operand->form != FP8_FORM_TRANSPOSED) continue;
    bytes += fp8_dtype_bytes(task->dtype[operand->role]) * (operand->access == FP8_UPDATE ? 2 : 1);
  }
  return bytes;
}
