/* What the operation table cannot say: parameters, and rules across lists. */
#include "core/op_rules.h"
#include "core/validate.h"

enum { MAX_MARGIN = 64 };

fp8d_status fp8_check_not_negative(const char *name, double value, fp8d_error *error) {
  if (value >= 0) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s is %g, but must be 0 or more", name, value);
}

fp8d_status fp8_check_format(const char *name, fp8d_dtype format, fp8d_error *error) {
  if (format == FP8D_DTYPE_UNSET || fp8_is_fp8(format)) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s is %s, which is no FP8 format", name,
                  fp8d_dtype_name(format));
}

fp8d_status fp8_check_margin(int32_t margin, fp8d_error *error) {
  if (margin >= -MAX_MARGIN && margin <= MAX_MARGIN) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "margin is %d, but must be from -%d to %d", margin,
                  MAX_MARGIN, MAX_MARGIN);
}

/* The dtype that a list has for x's tensor `index`; unset if it has none. */
static fp8d_dtype dtype_at(fp8d_list list, size_t index) {
  return list.count ? list.tensors[list.count > 1 ? index : 0].dtype : FP8D_DTYPE_UNSET;
}

static fp8d_status check_dtype(const fp8d_op *op, fp8_role role, size_t index, fp8d_dtype wanted,
                               fp8d_error *error) {
  const fp8d_dtype dtype = dtype_at(*fp8_op_list(op, role), index);
  if (dtype == wanted || dtype == FP8D_DTYPE_UNSET) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s[%zu]: its dtype is %s, but must be %s here",
                  fp8_role_name(role), index, fp8d_dtype_name(dtype), fp8d_dtype_name(wanted));
}

static fp8d_status check_scales(const fp8d_op *op, size_t index, fp8d_error *error) {
  const fp8d_dtype inverse = dtype_at(op->scale_inv, index);
  const fp8d_list *lists[] = {&op->scale, &op->scale_inv, &op->scale_out};
  for (size_t i = 0; i < sizeof lists / sizeof(fp8d_list *); i++)
    if (lists[i]->count && !dtype_at(*lists[i], index))
      return fp8_fail(error, FP8D_INVALID, "out[%zu] is FP8, but one of its scales is none", index);
  if (!inverse && dtype_at(op->transposed_scale_inv, index))
    return fp8_fail(error, FP8D_INVALID, "transposed_scale_inv needs scale_inv");
  if (op->scale.count) return check_dtype(op, FP8_SCALE_INV, index, FP8D_F32, error);
  if (!inverse) return fp8_fail(error, FP8D_INVALID, "it needs scale or scale_inv");
  if (fp8_holds_whole_tiles(&op->x.tensors[index], op->tile)) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "x[%zu]: the shard cuts a tile, so it needs a scale from the amax of all shards",
                  index);
}

/* Spares the usual long list the checks that its first tensor has passed. */
static bool is_like_the_first(const fp8d_op *op, size_t index, fp8d_dtype format,
                              fp8d_dtype inverse) {
  return op->kind != FP8D_OP_ADAM && !op->transposed.count && !op->transposed_scale_inv.count &&
         !op->x.tensors[index].is_shard && op->out.tensors[index].dtype == format &&
         dtype_at(op->scale_inv, index) == inverse;
}

fp8d_status fp8_check_quantize(const fp8d_op *op, fp8d_error *error) {
  FP8_TRY(fp8_check_not_negative("epsilon", op->epsilon, error));
  fp8d_dtype format = FP8D_DTYPE_UNSET;
  fp8d_dtype inverse = FP8D_DTYPE_UNSET;
  for (size_t i = 0; i < op->out.count; i++) {
    if (!fp8_is_format(op->out.tensors[i].dtype)) continue;
    if (!format) {
      format = op->out.tensors[i].dtype;
      inverse = dtype_at(op->scale_inv, i);
    } else if (is_like_the_first(op, i, format, inverse)) {
      continue;
    }
    FP8_TRY(check_scales(op, i, error));
    FP8_TRY(check_dtype(op, FP8_OUT, i, format, error));
    FP8_TRY(check_dtype(op, FP8_SCALE_INV, i, inverse, error));
    FP8_TRY(check_dtype(op, FP8_TRANSPOSED, i, format, error));
    FP8_TRY(check_dtype(op, FP8_TRANSPOSED_SCALE_INV, i, inverse, error));
  }
  return format ? fp8_check_block_scales(op, error) : FP8D_OK;
}

fp8d_status fp8_check_compute_scale(const fp8d_op *op, fp8d_error *error) {
  FP8_TRY(fp8_check_not_negative("epsilon", op->epsilon, error));
  if (!fp8_is_fp4(op->format)) FP8_TRY(fp8_check_format("format", op->format, error));
  if (!(op->maximum >= 0) || !fp8_is_finite(op->maximum))
    return fp8_fail(error, FP8D_INVALID, "maximum is %g, but must be finite and positive",
                    op->maximum);
  for (size_t i = 0; i < op->scale_inv.count; i++) {
    if (op->options & FP8D_FROM_SCALE) FP8_TRY(check_dtype(op, FP8_SCALE_INV, i, FP8D_F32, error));
    if (op->scale_inv.tensors[i].dtype == FP8D_E8M0 && op->maximum > 0 && op->maximum < 2)
      return fp8_fail(error, FP8D_INVALID, "mx scales need a maximum of 2 or more");
  }
  return fp8_check_nv_scales(op, error);
}

static fp8d_status check_dtypes_of_x(const fp8d_op *op, fp8_role role, fp8d_error *error) {
  for (size_t i = 0; i < op->x.count; i++)
    FP8_TRY(check_dtype(op, role, i, op->x.tensors[i].dtype, error));
  return FP8D_OK;
}

fp8d_status fp8_check_transpose(const fp8d_op *op, fp8d_error *error) {
  return check_dtypes_of_x(op, FP8_TRANSPOSED, error);
}

fp8d_status fp8_check_swizzle(const fp8d_op *op, fp8d_error *error) {
  return check_dtypes_of_x(op, FP8_SWIZZLED, error);
}

fp8d_status fp8_check_copy(const fp8d_op *op, fp8d_error *error) {
  return check_dtypes_of_x(op, FP8_OUT, error);
}

static fp8d_status check_beta(const char *name, double beta, fp8d_error *error) {
  if (beta >= 0 && beta < 1) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s is %g, but must be at least 0 and below 1", name, beta);
}

fp8d_status fp8_check_scalars(const fp8d_op *op, fp8d_error *error) {
  FP8_TRY(fp8_check_not_negative("lr", op->lr, error));
  FP8_TRY(fp8_check_not_negative("adam_epsilon", op->adam_epsilon, error));
  FP8_TRY(fp8_check_not_negative("weight_decay", op->weight_decay, error));
  FP8_TRY(fp8_check_not_negative("momentum", op->momentum, error));
  FP8_TRY(fp8_check_not_negative("dampening", op->dampening, error));
  FP8_TRY(check_beta("beta1", op->beta1, error));
  FP8_TRY(check_beta("beta2", op->beta2, error));
  return fp8_check_not_negative("max_norm", op->max_norm, error);
}

static fp8d_status check_master(const fp8d_op *op, size_t index, fp8d_error *error) {
  if (op->remainder.count) FP8_TRY(check_dtype(op, FP8_X, index, FP8D_BF16, error));
  const fp8d_dtype dtype = op->x.tensors[index].dtype;
  if (dtype == FP8D_F32 || !(dtype_at(op->out, index) || dtype_at(op->amax, index))) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "x[%zu] is %s, but out and amax need f32 master weights",
                  index, fp8d_dtype_name(dtype));
}

static fp8d_status check_moments(const fp8d_op *op, size_t index, fp8d_error *error) {
  const fp8d_dtype dtype = op->m.tensors[index].dtype;
  const bool is_fp8 = fp8_is_fp8(dtype);
  FP8_TRY(check_dtype(op, FP8_V, index, is_fp8 ? FP8D_E5M2 : dtype, error));
  if (is_fp8 && !(op->m_scale_inv.count && op->v_scale_inv.count && op->seed.count))
    return fp8_fail(error, FP8D_INVALID, "FP8 moments need m_scale_inv, v_scale_inv and seed");
  if (!is_fp8 && (op->m_scale_inv.count || op->v_scale_inv.count))
    return fp8_fail(error, FP8D_INVALID, "m[%zu] is %s, but only FP8 moments have scales", index,
                    fp8d_dtype_name(dtype));
  if (dtype == FP8D_F32 && op->seed.count)
    return fp8_fail(error, FP8D_INVALID, "seed has no effect on m[%zu], which is f32", index);
  return FP8D_OK;
}

fp8d_status fp8_check_adam(const fp8d_op *op, fp8d_error *error) {
  FP8_TRY(fp8_check_scalars(op, error));
  if (op->numbering.count && !op->seed.count)
    return fp8_fail(error, FP8D_INVALID, "numbering has no effect without seed");
  for (size_t i = 0; i < op->x.count; i++) {
    FP8_TRY(check_master(op, i, error));
    FP8_TRY(check_moments(op, i, error));
  }
  return fp8_check_quantize(op, error);
}

fp8d_status fp8_check_update_scales(const fp8d_op *op, fp8d_error *error) {
  const fp8d_tensor *history = op->x.tensors;
  if (history->rank != 2 || history->is_shard || fp8_tensor_elements(history) == 0)
    return fp8_fail(error, FP8D_INVALID,
                    "x[0]: it has shape %s, but must be a whole history of [length, slots]",
                    fp8_shape_of(history).text);
  FP8_TRY(fp8_check_format("format", op->format, error));
  return fp8_check_margin(op->margin, error);
}

fp8d_status fp8_check_reconcile(const fp8d_op *op, fp8d_error *error) {
  for (size_t i = 0; i < op->x.count; i++)
    if (fp8_is_fp8(op->x.tensors[i].dtype) != (op->scale_inv.count > 0))
      return fp8_fail(error, FP8D_INVALID, "x[%zu] is %s, and scale_inv goes with FP8 codes alone",
                      i, fp8d_dtype_name(op->x.tensors[i].dtype));
  return FP8D_OK;
}
