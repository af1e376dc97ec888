/* A trial by files: the cases are written out, and the answers read back. docs/judge.md has the
 * layout. A path is a safetensors file, or a directory of raw files. */
#pragma once

#include "conformance/judge/folder.h"
#include "conformance/judge/judge.h"

/* Writes the cases that are not skipped, with the reference's answers. */
fp8d_status judge_write_cases(judge_trial *trial, const char *path, fp8d_error *error);

/* Sets the trial's question and cases. They are the file's own, whichever release has made them. */
fp8d_status judge_read_cases(judge_trial *trial, const char *path, fp8d_error *error);

/* The `answer` of a recorded subject, whose context is a judge_source. */
fp8d_status judge_read_answer(void *source, judge_case *c, fp8d_error *error);
