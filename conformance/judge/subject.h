/* The implementation that is judged. */
#pragma once

#include "conformance/judge/case.h"

typedef struct judge_subject {
  /* Sets the case's outcome, with its outputs or its reason. A failure ends the whole trial. */
  fp8d_status (*answer)(void *context, judge_case *c, fp8d_error *error);
  void *context;
  bool is_recorded; /* it has answers to the trial's own cases only, so none can be shrunk */
} judge_subject;

/* Has the case answered, and indexes the answer. */
fp8d_status judge_ask(const judge_subject *subject, judge_case *c, const judge_question *question,
                      fp8_arena *arena, fp8d_error *error);

/* Runs one operation, as fp8d_run does. */
typedef fp8d_status judge_op_runner(void *context, const fp8d_op *op, fp8d_error *error);

/* Answers a case by an operation of fp8d.h. FP8D_UNSUPPORTED skips the case, and a failure to reach
 * the other side is this call's. */
fp8d_status judge_answer_by_op(judge_case *c, const judge_question *question, judge_op_runner *run,
                               void *context, fp8d_error *error);
