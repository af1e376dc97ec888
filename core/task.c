#include "core/task.h"

#include "core/swizzle.h"

#define FOR_EACH_OPERAND(op)                                                                       \
  for (const fp8_operand *operand = fp8_op_info_of((op)->kind)->operands,                          \
                         *end = operand + fp8_op_info_of((op)->kind)->operand_count;               \
       operand < end; operand++)

void fp8_task_maker_init(fp8_task_maker *maker, const fp8d_op *primitive) {
  maker->op = primitive;
  maker->indivisible = fp8_op_info_of(primitive->kind)->indivisible;
  maker->tiled = false;
  maker->count = 0;
  FOR_EACH_OPERAND(primitive) {
    const fp8d_list *list = fp8_op_list(primitive, operand->role);
    if (list->count == 0) continue;
    struct fp8_task_list *next = &maker->lists[maker->count++];
    *next = (struct fp8_task_list){list->tensors, list->count > 1, .role = operand->role};
    if (list->count != primitive->x.count && fp8_tensor_range(list->tensors).count > 1)
      next->stride = fp8_operand_width(operand) * fp8_dtype_bytes(list->tensors->dtype);
    if (operand->form == FP8_FORM_LIKE_X || operand->form == FP8_FORM_TRANSPOSED ||
        operand->form == FP8_FORM_SWIZZLED)
      next->passes = fp8_operand_access_by_options(primitive, operand) == FP8_UPDATE ? 2 : 1;
    next->tiled = operand->form == FP8_FORM_TILED && !fp8_tile_is_tensor(primitive->tile);
    maker->tiled |= next->tiled;
  }
}

static fp8_grid grid_of(const fp8_task_maker *maker, const fp8d_tensor *x) {
  if (maker->tiled) return fp8_grid_of(x, maker->op->tile);
  if (maker->op->transposed.count || maker->op->swizzled.count ||
      maker->op->kind == FP8D_OP_UPDATE_SCALES)
    return fp8_grid_of(x, (fp8d_tile)FP8D_TILE_TENSOR);
  const int64_t cols = fp8_max(fp8_tensor_elements(x), 1);
  return (fp8_grid){1, cols, 1, cols, 0, 1};
}

bool fp8_task_make(const fp8_task_maker *maker, size_t index, fp8_task *task) {
  const fp8d_tensor *x = &maker->op->x.tensors[index];
  const fp8_range range = fp8_tensor_range(x);
  if (range.count == 0 && !maker->indivisible) return false;
    /* As one memset this becomes a string store, which takes longer to start than all the rest. */
#pragma GCC unroll 32
  for (int role = 0; role < FP8_ROLE_COUNT; role++) task->data[role] = NULL;
  memset(task->dtype, 0, sizeof task->dtype);
  task->op = maker->op;
  task->range = range;
  task->grid = grid_of(maker, x);
  uint32_t on_device = 0;
  int64_t traffic = 0;
  for (const struct fp8_task_list *list = maker->lists; list < maker->lists + maker->count;
       list++) {
    const fp8d_tensor *tensor = &list->tensors[index * list->step];
    if (fp8_tensor_is_none(tensor)) continue;
    const int64_t size = fp8_dtype_bytes(tensor->dtype);
    int64_t offset = (int64_t)index * list->stride;
    if (list->tiled && x->is_shard)
      offset = (fp8_tile_span(&task->grid, range).first - fp8_tensor_range(tensor).first) * size;
    task->data[list->role] = offset ? (char *)tensor->data + offset : tensor->data;
    task->dtype[list->role] = tensor->dtype;
    on_device |= (uint32_t)(tensor->place == FP8D_DEVICE) << list->role;
    traffic += size * list->passes;
  }
  task->on_device = on_device;
  task->traffic = (uint32_t)traffic;
  return true;
}

bool fp8_task_of(const fp8d_op *primitive, size_t index, fp8_task *task) {
  fp8_task_maker maker;
  fp8_task_maker_init(&maker, primitive);
  return fp8_task_make(&maker, index, task);
}

void fp8_task_narrow(fp8_task *task, fp8_range range) {
  const int64_t elements = range.first - task->range.first;
  const int64_t tiles =
      fp8_tile_span(&task->grid, range).first - fp8_tile_span(&task->grid, task->range).first;
  FOR_EACH_OPERAND(task->op) {
    char *data = task->data[operand->role];
    if (!data) continue;
    int64_t skipped = 0;
    if (operand->form == FP8_FORM_LIKE_X) skipped = elements;
    if (operand->form == FP8_FORM_TILED) skipped = tiles;
    if (operand->form == FP8_FORM_GROUPS) skipped = elements / FP8_MOMENT_GROUP;
    task->data[operand->role] = data + fp8_bytes_of(task->dtype[operand->role], skipped);
  }
  task->range = range;
}

int64_t fp8_task_next_cut(const fp8_task *task, int64_t position) {
  const int64_t end = task->range.first + task->range.count;
  if (fp8_task_is_one_grain(task) || !fp8_task_may_be_cut(task)) return end;
  return fp8_min(end, fp8_grain_end(&task->grid, fp8_task_is_fused(task), position));
}

static int64_t extent_in_elements(const fp8_task *task, const fp8_operand *operand) {
  const fp8_grid *grid = &task->grid;
  switch (operand->form) {
  case FP8_FORM_LIKE_X: return task->range.count;
  case FP8_FORM_TILED: return fp8_tile_span(grid, task->range).count;
  case FP8_FORM_GROUPS: return task->range.count / FP8_MOMENT_GROUP;
  case FP8_FORM_SLOTS: return grid->cols;
  case FP8_FORM_TRANSPOSED: {
    const int64_t matrix = grid->rows * grid->cols;
    return fp8_ceil_div(task->range.first + task->range.count, matrix) * matrix;
  }
  case FP8_FORM_SWIZZLED:
    return task->range.count / (grid->rows * grid->cols) *
           fp8_swizzled_bytes(grid->rows * fp8_max(task->op->repeat, 1), grid->cols);
  default: return fp8_operand_width(operand);
  }
}

int64_t fp8_task_extent(const fp8_task *task, const fp8_operand *operand) {
  if (!task->data[operand->role]) return 0;
  return fp8_bytes_of(task->dtype[operand->role], extent_in_elements(task, operand));
}
