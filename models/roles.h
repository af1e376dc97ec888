/* Pairs a model's FP8 tensors with their scales, in any layout that is known. */
#pragma once

#include "models/model.h"

/* Sets every tensor's role. What is wrong with a pair goes to its `fault`. */
fp8d_status model_roles_assign(model_checkpoint *model, fp8d_error *error);

/* Fail for a tensor, or the first of a model, whose values cannot be read. */
fp8d_status model_member_require_readable(const model_member *member, fp8d_error *error);
fp8d_status model_roles_require_readable(const model_checkpoint *model, fp8d_error *error);
