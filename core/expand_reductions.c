/* Reductions as a cleared accumulator, one pass over the data, and a small last step. */
#include "core/expand.h"

fp8d_status fp8_expand_amax(const fp8d_op *op, fp8_expansion *to) {
  if (!(op->options & FP8D_ACCUMULATE)) FP8_TRY(fp8_emit_zero(to, op, op->amax));
  fp8d_op raise = *op;
  raise.options |= FP8D_ACCUMULATE;
  return fp8_emit(to, &raise);
}

static fp8d_status emit_sums(fp8_expansion *to, const fp8d_op *op, uint32_t options,
                             fp8d_list counts) {
  fp8d_op sum = fp8_child_op(op, FP8D_OP_SUM, op->x);
  sum.options = options;
  sum.unscale = op->unscale;
  sum.flag = op->flag;
  FP8_TRY(fp8_new_zeros(to, FP8D_F64, (int64_t)op->x.count, &sum.each));
  FP8_TRY(fp8_emit(to, &sum));

  fp8d_op finish = fp8_child_op(op, FP8D_OP_FINISH_SUMS, sum.each);
  finish.counts = counts;
  finish.total = op->total;
  finish.sum = op->sum;
  if (!counts.count) finish.flag = op->flag;
  if (op->each.count) {
    fp8d_tensor *flat = fp8_new_list(to, 1, &finish.each);
    if (!flat) return fp8_fail_memory(to->error);
    *flat = fp8_vector(FP8D_F32, (int64_t)op->x.count, op->each.tensors->data);
    flat->place = op->each.tensors->place;
  }
  return fp8_emit(to, &finish);
}

fp8d_status fp8_expand_l2norm(const fp8d_op *op, fp8_expansion *to) {
  return emit_sums(to, op, FP8D_SQUARES, (fp8d_list){0});
}

fp8d_status fp8_expand_mean(const fp8d_op *op, fp8_expansion *to) {
  fp8d_list list;
  fp8d_tensor *vector = fp8_new_list(to, 1, &list);
  int64_t *counts = fp8_arena_alloc(to->plan->arena, op->x.count, sizeof *counts);
  if (!vector || !counts) return fp8_fail_memory(to->error);
  for (size_t i = 0; i < op->x.count; i++) counts[i] = fp8_tensor_range(&op->x.tensors[i]).count;
  *vector = fp8_vector(FP8D_I64, (int64_t)op->x.count, counts);
  return emit_sums(to, op, 0, list);
}
