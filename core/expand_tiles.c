/* Lists that hold a scale or an amax for each tile of an operation's tensors. */
#include "core/expand.h"

/* `tensor` as the shard of x's scale shape that holds just the tiles that x touches. */
static fp8d_tensor as_tiles_of(fp8d_tensor tensor, const fp8d_tensor *x, fp8d_tile tile) {
  fp8_scale_shape(x, tile, &tensor);
  const fp8_range tiles = fp8_tensor_tiles(x, tile);
  tensor.is_shard = true;
  tensor.first = tiles.first;
  tensor.count = tiles.count;
  return tensor;
}

fp8d_status fp8_tiles_of(fp8_expansion *to, const fp8d_op *op, fp8_role role, fp8d_list *list) {
  *list = (fp8d_list){0};
  if (!fp8_op_list(op, role)->count) return FP8D_OK;
  fp8d_tensor *tensors = fp8_new_list(to, op->x.count, list);
  if (!tensors) return fp8_fail_memory(to->error);
  const fp8_operand *operand = fp8_operand_of(op->kind, role);
  for (size_t i = 0; i < op->x.count; i++) {
    const fp8d_tensor *x = &op->x.tensors[i];
    fp8d_tensor entry = fp8_operand_entry(op, operand, i);
    if (!fp8_tile_is_tensor(op->tile))
      entry = fp8_tensor_narrow(&entry, fp8_tensor_tiles(x, op->tile));
    tensors[i] = as_tiles_of(entry, x, op->tile);
  }
  return FP8D_OK;
}

fp8d_status fp8_new_tiles(fp8_expansion *to, const fp8d_op *op, bool zeroed, fp8d_list *list) {
  int64_t total = 0;
  for (size_t i = 0; i < op->x.count; i++)
    total = fp8_min(total + fp8_tensor_tiles(&op->x.tensors[i], op->tile).count, FP8_MAX_ELEMENTS);
  fp8d_tensor memory = fp8_vector(FP8D_F32, total, NULL);
  if (zeroed) {
    FP8_TRY(fp8_new_zeros(to, FP8D_F32, total, list));
    memory = list->tensors[0];
  } else {
    FP8_TRY(fp8_plan_scratch(to->plan, &memory, to->error));
  }
  fp8d_tensor *tensors = fp8_new_list(to, op->x.count, list);
  if (!tensors) return fp8_fail_memory(to->error);
  for (size_t i = 0; i < op->x.count; i++) {
    tensors[i] = as_tiles_of(memory, &op->x.tensors[i], op->tile);
    memory.data = (float *)memory.data + tensors[i].count;
  }
  return FP8D_OK;
}
