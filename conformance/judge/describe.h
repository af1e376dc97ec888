/* The parts of a report, as JSON. Each is NULL if memory runs out. */
#pragma once

#include "conformance/judge/effects.h"

/* One sentence on a point that does not match. */
json_t *judge_describe_mismatch(const judge_case *c, const judge_question *question,
                                const judge_point *point);

/* A case's shape and inputs, and its first mismatch with the rules. */
json_t *judge_describe_case(const judge_case *c, const judge_question *question,
                            const ref_rules *rules);

/* A cause. With `is_lacking`, the held rules have the deviation and the subject does not. */
json_t *judge_describe_deviation(ref_deviation deviation, float epsilon, bool is_lacking,
                                 const judge_effects *effects, const judge_question *question);
