/* The hooks of the operation table. */
#pragma once

#include "core/ops.h"

fp8d_status fp8_check_quantize(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_clip(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_compute_scale(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_transpose(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_copy(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_adam(const fp8d_op *op, fp8d_error *error);
fp8d_status fp8_check_update_scales(const fp8d_op *op, fp8d_error *error);

/* Also for the parameters that resident tensors and recipes keep. */
fp8d_status fp8_check_not_negative(const char *name, double value, fp8d_error *error);
fp8d_status fp8_check_format(const char *name, fp8d_dtype format, fp8d_error *error);
fp8d_status fp8_check_margin(int32_t margin, fp8d_error *error);

fp8d_status fp8_expand_quantize(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_convert(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_amax(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_l2norm(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_mean(const fp8d_op *op, fp8_expansion *to);
fp8d_status fp8_expand_adam(const fp8d_op *op, fp8_expansion *to);
