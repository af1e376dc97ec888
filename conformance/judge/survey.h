/* Counts over a trial's answers, as parts of its report. */
#pragma once

#include "conformance/judge/points.h"

/* Adds "cases", "counts", "skipped", "error", "by_magnitude" and "map". */
fp8d_status judge_survey(const judge_case *cases, const judge_question *question,
                         const ref_rules *held, fp8_arena *arena, json_t *report,
                         fp8d_error *error);
