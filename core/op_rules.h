/* The hooks of the operation table. */
#pragma once

#include "core/ops.h"

typedef void fp8_narrower(const fp8d_op *op, fp8_usage *usage);
fp8_narrower fp8_narrow_quantize, fp8_narrow_dequantize, fp8_narrow_amax, fp8_narrow_scale,
    fp8_narrow_compute_scale, fp8_narrow_adam, fp8_narrow_sgd, fp8_narrow_update_scales,
    fp8_narrow_reconcile, fp8_narrow_create, fp8_narrow_recipe_create, fp8_narrow_describe;

fp8d_status fp8_check_quantize(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_dequantize(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_swizzle(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_scalars(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_compute_scale(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_transpose(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_copy(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_adam(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_update_scales(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_reconcile(const fp8d_op *op, fp8d_error *error);

/* What e2m1, nv scales and swizzling add to the checks of a quantize and of a compute-scale. */
fp8d_status fp8_check_block_scales(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_nv_scales(const fp8d_op *op, fp8d_error *error);

/* Also for the parameters that resident tensors and recipes keep. */
fp8d_status fp8_check_not_negative(const char *name, double value, fp8d_error *error);
fp8d_status fp8_check_format(const char *name, fp8d_dtype format, fp8d_error *error);
fp8d_status fp8_check_margin(int32_t margin, fp8d_error *error);

fp8d_status fp8_expand_quantize(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_dequantize(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_compute_scale(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_convert(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_amax(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_l2norm(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_mean(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_adam(const fp8d_op *op, fp8_expansion *to);
