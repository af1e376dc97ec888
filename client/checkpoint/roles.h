/* Pairs a model's FP8 tensors with their scales, in any layout that is known. */
#pragma once

#include "client/checkpoint/model.h"

/* Sets every tensor's role. What is wrong with a pair goes to its `fault`. */
fp8d_status fp8_roles_assign(fp8_model *model, fp8d_error *error);

/* Fail for a tensor, or the first of a model, whose values cannot be read. */
fp8d_status fp8_member_require_readable(const fp8_member *member, fp8d_error *error);
fp8d_status fp8_roles_require_readable(const fp8_model *model, fp8d_error *error);

/* Whether a single file has the scales or markers of one of ComfyUI's layouts. */
bool fp8_file_is_comfyui(const fp8_file *file);
