/* Judges another implementation of one operation, and names the causes of its differences.
 *
 * It makes cases (cases.h), has the subject answer them, and sets the answers against the reference
 * under the rules that they are held to (points.h). If they differ, it looks for the deviations
 * that would give just these answers (search.h), measures what each one does (effects.h), and
 * shrinks a case of whatever is left (shrink.h). The result is JSON, which report.h shows in other
 * forms. */
#pragma once

#include "conformance/judge/subject.h"

typedef struct judge_trial {
  judge_question question;
  const char *dialect, *accepted; /* as for judge_rules_of */
  judge_case *cases;
  fp8_arena arena;
} judge_trial;

/* Asks the subject the trial's unasked cases, and gives the report that docs/judge.md describes.
 * Wrong answers are no failure of this call. Like judge_make_cases, it needs the default
 * floating-point environment. */
fp8d_status judge_run(judge_trial *trial, const judge_subject *subject, json_t **report,
                      fp8d_error *error);
