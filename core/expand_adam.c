/* Adam writes an FP8 weight in its own pass if the weight has one scale that is known by then. Any
 * other is cast from the master weight afterwards. */
#include "core/expand.h"

static bool has_fp8_weight(const fp8d_op *op, size_t index) {
  return op->out.count && fp8_is_fp8(op->out.tensors[index].dtype);
}

static bool has_transpose(const fp8d_op *op, size_t index) {
  return op->transposed.count && !fp8_tensor_is_none(&op->transposed.tensors[index]);
}

static bool has_transposed_scales(const fp8d_op *op, size_t index) {
  const fp8d_list *list = &op->transposed_scale_inv;
  return list->count && !fp8_tensor_is_none(&list->tensors[list->count > 1 ? index : 0]);
}

/* An empty shard touches no tile, so it has nothing to cast and no scale to write. */
static bool needs_cast(const fp8d_op *op, size_t index) {
  const fp8d_tensor *x = &op->x.tensors[index];
  return has_fp8_weight(op, index) && !(x->is_shard && x->count == 0);
}

/* The cast of the FP8 weights, as a quantize of the master weights. */
static fp8d_status select_cast(fp8_expansion *to, const fp8d_op *op, fp8d_op *cast) {
  fp8d_op all = fp8_child_op(op, FP8D_OP_QUANTIZE, op->x);
  const fp8_role shared[] = {FP8_OUT,       FP8_SCALE,      FP8_SCALE_INV,
                             FP8_SCALE_OUT, FP8_TRANSPOSED, FP8_TRANSPOSED_SCALE_INV,
                             FP8_MAXIMA};
  for (size_t i = 0; i < sizeof shared / sizeof *shared; i++)
    *fp8_op_list(&all, shared[i]) = *fp8_op_list(op, shared[i]);
  all.tile = op->tile;
  all.epsilon = op->epsilon;
  all.options = op->options & (FP8D_POW2 | FP8D_NO_SATURATE | FP8D_MX_FLOOR | FP8_FROM_SLOTS);
  return fp8_select(to, &all, needs_cast, true, cast);
}

/* Sets `list` to the operation's entries, with none for the FP8 weights, or for all others. */
static fp8d_status blank(fp8_expansion *to, const fp8d_op *op, fp8_role role, bool fp8_weights,
                         fp8d_list *list) {
  fp8d_tensor *tensors = fp8_new_list(to, op->x.count, list);
  if (!tensors) return fp8_fail_memory(to->error);
  const fp8_operand *operand = fp8_operand_of(op->kind, role);
  const bool given = fp8_op_list(op, role)->count;
  for (size_t i = 0; i < op->x.count; i++)
    tensors[i] = given && has_fp8_weight(op, i) != fp8_weights ? fp8_operand_entry(op, operand, i)
                                                               : (fp8d_tensor){0};
  return FP8D_OK;
}

/* Has the kernel find each FP8 weight's amax, which saves the cast a pass of its own. */
static fp8d_status emit_kernel_with_amax(fp8_expansion *to, const fp8d_op *op, fp8d_op *kernel,
                                         fp8d_op *cast) {
  fp8d_list packed;
  FP8_TRY(fp8_new_zeros(to, FP8D_F32, (int64_t)cast->x.count, &packed));
  FP8_TRY(blank(to, op, FP8_AMAX, true, &kernel->amax));
  fp8d_tensor *targets = (fp8d_tensor *)kernel->amax.tensors;
  fp8d_tensor *found = fp8_new_list(to, cast->x.count, &cast->amax);
  if (!found) return fp8_fail_memory(to->error);
  for (size_t i = 0, next = 0; i < op->x.count; i++) {
    if (!needs_cast(op, i)) continue;
    found[next] = targets[i] = fp8_tensor_narrow(packed.tensors, (fp8_range){(int64_t)next, 1});
    next++;
  }
  kernel->options |= FP8D_FINITE;
  return fp8_emit(to, kernel);
}

/* `cast.amax`, if there is one, holds the amaxes that the kernel found. */
static fp8d_status emit_cast(fp8_expansion *to, fp8d_op cast, bool transposes) {
  if (cast.x.count == 0) return FP8D_OK;
  const fp8d_list amax = cast.amax;
  cast.amax = cast.transposed_scale_inv = (fp8d_list){0};
  if (!transposes) cast.transposed = (fp8d_list){0};
  return amax.count ? fp8_emit_two_passes(to, &cast, amax) : fp8_expand_quantize(&cast, to);
}

static fp8d_status emit_step_then_cast(fp8_expansion *to, const fp8d_op *op, fp8d_op *kernel,
                                       fp8d_op cast) {
  FP8_TRY(blank(to, op, FP8_OUT, true, &kernel->out));
  const bool kernel_finds_amax = fp8_tile_is_tensor(op->tile) && !op->scale.count &&
                                 !op->amax.count && cast.scale_inv.tensors->dtype == FP8D_F32;
  FP8_TRY(kernel_finds_amax ? emit_kernel_with_amax(to, op, kernel, &cast) : fp8_emit(to, kernel));
  for (int transposes = 0; transposes < 2; transposes++) {
    fp8d_op part;
    FP8_TRY(fp8_select(to, &cast, has_transpose, transposes, &part));
    FP8_TRY(emit_cast(to, part, transposes));
  }
  return FP8D_OK;
}

fp8d_status fp8_expand_adam(const fp8d_op *op, fp8_expansion *to) {
  fp8d_op kernel = *op;
  kernel.options |= FP8D_KEEP_STEP;
  kernel.tile = (fp8d_tile)FP8D_TILE_TENSOR;
  kernel.scale = kernel.scale_inv = kernel.scale_out = (fp8d_list){0};
  kernel.transposed = kernel.transposed_scale_inv = (fp8d_list){0};
  fp8_forget_slots(&kernel);
  fp8d_op cast;
  FP8_TRY(select_cast(to, op, &cast));

  if (cast.x.count == 0) {
    FP8_TRY(fp8_emit(to, &kernel));
  } else if (op->scale.count && fp8_tile_is_tensor(op->tile) && !op->transposed.count) {
    FP8_TRY(blank(to, op, FP8_SCALE, false, &kernel.scale));
    FP8_TRY(fp8_emit(to, &kernel));
    FP8_TRY(fp8_emit_given_scales(to, &cast));
    fp8d_op again = cast;
    again.transposed_scale_inv = (fp8d_list){0};
    if (op->options & FP8_FROM_SLOTS) {
      FP8_TRY(fp8_emit_first_scales(to, &again));
      FP8_TRY(fp8_expand_quantize(&again, to));
    }
  } else {
    FP8_TRY(emit_step_then_cast(to, op, &kernel, cast));
  }
  fp8d_op with_scales;
  FP8_TRY(fp8_select(to, &cast, has_transposed_scales, true, &with_scales));
  FP8_TRY(fp8_emit_transposed_scales(to, &with_scales));

  if (op->options & FP8D_KEEP_STEP) return FP8D_OK;
  const fp8d_op advance = fp8_child_op(op, FP8D_OP_ADVANCE, op->step);
  return fp8_emit(to, &advance);
}
