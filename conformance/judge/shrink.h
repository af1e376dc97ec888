/* Makes a wrong answer as small as it can be. */
#pragma once

#include "conformance/judge/subject.h"

/* Replaces `c`, whose answer differs from the rules', by the smallest such case that it finds: with
 * fewer rows and columns, and with most inputs zero. */
fp8d_status judge_shrink(judge_case *c, const judge_question *question, const ref_rules *rules,
                         const judge_subject *subject, fp8_arena *arena, fp8d_error *error);
