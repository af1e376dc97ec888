/* The steps around a cast that nv scales and swizzling need. */
#include "core/expand.h"
#include "core/fp4.h"

/* A list of scalars, with one vector of one element for each tensor of x. */
static fp8d_status each_scalar(fp8_expansion *to, const fp8d_op *op, fp8_role role,
                               fp8d_list *list) {
  fp8d_tensor *tensors = fp8_new_list(to, op->x.count, list);
  if (!tensors) return fp8_fail_memory(to->error);
  for (size_t i = 0; i < op->x.count; i++) {
    const fp8d_tensor entry = fp8_operand_entry(op, fp8_operand_of(op->kind, role), i);
    tensors[i] = fp8_vector(entry.dtype, 1, entry.data);
    tensors[i].place = entry.place;
  }
  return FP8D_OK;
}

fp8d_status fp8_emit_global_scales(fp8_expansion *to, fp8d_op *quantize) {
  if (!quantize->global_amax.count) {
    fp8d_op find = fp8_child_op(quantize, FP8D_OP_AMAX, quantize->x);
    find.options = FP8D_ACCUMULATE | FP8D_FINITE;
    FP8_TRY(fp8_new_zeros(to, FP8D_F32, (int64_t)quantize->x.count, &find.amax));
    FP8_TRY(fp8_emit(to, &find));
    quantize->global_amax = find.amax;
  }
  if (!quantize->global_scale_inv.count) return FP8D_OK;
  fp8d_op invert = fp8_child_op(quantize, FP8D_OP_COMPUTE_SCALE, (fp8d_list){0});
  invert.maximum = fp8_nv_maximum(quantize->options & FP8D_SEARCH);
  FP8_TRY(each_scalar(to, quantize, FP8_GLOBAL_AMAX, &invert.x));
  FP8_TRY(each_scalar(to, quantize, FP8_GLOBAL_SCALE_INV, &invert.scale_inv));
  quantize->global_scale_inv = (fp8d_list){0};
  return fp8_emit(to, &invert);
}

fp8d_status fp8_expand_compute_scale(const fp8d_op *op, fp8_expansion *to) {
  fp8d_op tiles = *op;
  if (op->global_amax.count) FP8_TRY(fp8_emit_global_scales(to, &tiles));
  return fp8_emit(to, &tiles);
}

fp8d_status fp8_use_scratch_scales(fp8_expansion *to, fp8d_op *op, fp8d_op *move) {
  move->swizzled = op->scale_inv;
  move->repeat = op->tile.rows;
  int64_t total = 0;
  for (size_t i = 0; i < op->x.count; i++)
    total = fp8_min(total + fp8_tensor_tiles(&op->x.tensors[i], op->tile).count, FP8_MAX_ELEMENTS);
  fp8d_tensor memory = fp8_vector(op->scale_inv.tensors->dtype, total, NULL);
  FP8_TRY(fp8_plan_scratch(to->plan, &memory, to->error));
  fp8d_tensor *tensors = fp8_new_list(to, op->x.count, &op->scale_inv);
  if (!tensors) return fp8_fail_memory(to->error);
  for (size_t i = 0; i < op->x.count; i++) {
    tensors[i] = memory;
    fp8_scale_shape(&op->x.tensors[i], op->tile, &tensors[i]);
    memory.data = (char *)memory.data + fp8_tensor_bytes(&tensors[i]);
  }
  move->x = op->scale_inv;
  op->options &= ~(uint32_t)FP8D_SWIZZLE;
  /* A cast that is skipped leaves its scratch as it finds it. */
  return op->skip.count ? fp8_emit(to, &FP8D_OP(FP8D_OP_ZERO, .x = move->x)) : FP8D_OK;
}

fp8d_status fp8_expand_dequantize(const fp8d_op *op, fp8_expansion *to) {
  if (!(op->options & FP8D_SWIZZLE) || !op->x.count) return fp8_emit(to, op);
  fp8d_op plain = *op;
  fp8d_op move = FP8D_OP(FP8D_OP_UNSWIZZLE);
  FP8_TRY(fp8_use_scratch_scales(to, &plain, &move));
  FP8_TRY(fp8_emit(to, &move));
  return fp8_emit(to, &plain);
}
