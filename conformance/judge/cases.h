/* The cases that a question calls for. */
#pragma once

#include "conformance/judge/case.h"

/* Sets `first` to a list, in which cases outside the question's limits are skipped and have no
 * tensors. */
fp8d_status judge_make_cases(const judge_question *question, fp8_arena *arena, judge_case **first,
                             fp8d_error *error);
