/* The rules across lists that e2m1, nv scales and swizzling bring. */
#include "core/op_rules.h"
#include "core/scheme.h"
#include "core/validate.h"

static bool has_nv_scales(const fp8d_op *op) {
  return op->scale_inv.count && op->scale_inv.tensors->dtype == FP8D_E4M3FN;
}

static fp8d_status refuse_lists(const fp8d_op *op, uint32_t roles, const char *when,
                                fp8d_error *error) {
  for (; roles; roles &= roles - 1) {
    const fp8_role role = (fp8_role)__builtin_ctz(roles);
    if (fp8_op_list(op, role)->count)
      return fp8_fail(error, FP8D_INVALID, "it takes no list %s %s", fp8_role_name(role), when);
  }
  return FP8D_OK;
}

static fp8d_status check_global_lists(const fp8d_op *op, fp8d_error *error) {
  if (has_nv_scales(op) || !op->x.count) return FP8D_OK;
  return refuse_lists(op, 1U << FP8_GLOBAL_AMAX | 1U << FP8_GLOBAL_SCALE_INV, "without nv scales",
                      error);
}

/* Scales that are F32 were given by a caller. */
static fp8d_status check_scheme(const fp8d_op *op, const fp8d_tensor *codes, fp8d_error *error) {
  const fp8_scheme scheme = fp8_scheme_of_op(op, codes);
  const bool is_given = op->scale.count || op->kind == FP8D_OP_DEQUANTIZE;
  if (op->options & FP8D_SWIZZLE && scheme.scale_dtype == FP8D_F32)
    return fp8_fail(error, FP8D_INVALID, "only mx and nv scales can be swizzled");
  if (!is_given || scheme.scale_dtype != FP8D_F32) return fp8_scheme_check(&scheme, error);
  if (!fp8_is_fp4(scheme.format) || fp8_tile_is_tensor(op->tile) || fp8_is_fp4_tile(op->tile))
    return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "e2m1 takes one f32 scale for the tensor, or for each tile of nv, nv2d or mx");
}

/* A flat `out` may have an even length where x's rows have not. */
static fp8d_status check_rows(const fp8d_op *op, fp8d_error *error) {
  for (size_t i = 0; i < op->x.count; i++) {
    const fp8d_tensor *x = &op->x.tensors[i];
    fp8d_status status = fp8_check_pairs(x, error);
    if (!status && x->is_shard && has_nv_scales(op) && !op->global_amax.count)
      status = fp8_fail(error, FP8D_INVALID, "a shard needs global_amax, from all shards");
    if (status) fp8_error_name_tensor(error, op, FP8_X, i);
    FP8_TRY(status);
  }
  return FP8D_OK;
}

fp8d_status fp8_check_block_scales(const fp8d_op *op, fp8d_error *error) {
  if (op->kind == FP8D_OP_ADAM) return FP8D_OK;
  FP8_TRY(check_scheme(op, op->out.tensors, error));
  FP8_TRY(check_global_lists(op, error));
  if (op->options & FP8D_SWIZZLE)
    FP8_TRY(refuse_lists(op, 1U << FP8_TRANSPOSED_SCALE_INV, "with swizzle", error));
  if (!fp8_is_fp4(op->out.tensors->dtype)) return FP8D_OK;
  if (has_nv_scales(op) && !op->global_amax.count && !op->global_scale_inv.count)
    return fp8_fail(error, FP8D_INVALID, "nv scales need global_scale_inv");
  FP8_TRY(refuse_lists(op,
                       1U << FP8_SCALE_OUT | 1U << FP8_TRANSPOSED | 1U << FP8_TRANSPOSED_SCALE_INV |
                           1U << FP8_SEED,
                       "for e2m1", error));
  return check_rows(op, error);
}

/* FP8 codes may be of several formats, under F32 and E8M0 scales. */
static bool is_special(fp8d_dtype codes, fp8d_dtype scales) {
  return fp8_is_fp4(codes) || scales == FP8D_E4M3FN;
}

fp8d_status fp8_check_dequantize(const fp8d_op *op, fp8d_error *error) {
  if (!op->x.count) return FP8D_OK;
  const fp8d_dtype codes = op->x.tensors->dtype, scales = op->scale_inv.tensors->dtype;
  for (size_t i = 1; i < op->x.count; i++) {
    const fp8d_dtype other_codes = op->x.tensors[i].dtype;
    const fp8d_dtype other_scales = op->scale_inv.tensors[op->scale_inv.count > 1 ? i : 0].dtype;
    if ((other_codes != codes || other_scales != scales) &&
        (is_special(codes, scales) || is_special(other_codes, other_scales) ||
         op->options & FP8D_SWIZZLE))
      return fp8_fail(error, FP8D_INVALID,
                      "x[%zu]: with e2m1 or swizzle, all codes share a dtype, and so do all scales",
                      i);
  }
  FP8_TRY(check_scheme(op, op->x.tensors, error));
  if (has_nv_scales(op) && !op->global_scale_inv.count)
    return fp8_fail(error, FP8D_INVALID, "nv scales need global_scale_inv");
  return check_global_lists(op, error);
}

fp8d_status fp8_check_nv_scales(const fp8d_op *op, fp8d_error *error) {
  for (size_t i = 1; i < op->scale_inv.count; i++)
    if ((op->scale_inv.tensors[i].dtype == FP8D_E4M3FN) != has_nv_scales(op))
      return fp8_fail(error, FP8D_INVALID, "scale_inv mixes nv scales with others");
  if (has_nv_scales(op) && (!fp8_is_fp4(op->format) || !op->global_amax.count))
    return fp8_fail(error, FP8D_INVALID, "nv scales need the format e2m1, and global_amax");
  return check_global_lists(op, error);
}
