/* Checks a checkpoint from any tool. */
#pragma once

#include "client/checkpoint/model.h"

/* A zeroed verdict is ready for use. */
typedef struct fp8_verdict {
  fp8_notes problems; /* a loader would fail, or compute with wrong weights */
  fp8_notes warnings;
  size_t fp8_tensors;
} fp8_verdict;

/* The index, scale names and shapes, skip lists and fused groups. These fail only if they cannot
 * check; what they find goes to the verdict. */
fp8d_status fp8_verify_headers(fp8_model *model, fp8_verdict *verdict, fp8d_error *error);
/* Scales that are not positive, NaN codes, and Inf or NaN in any weight. */
fp8d_status fp8_verify_data(fp8_model *model, fp8_pipeline *pipeline, fp8_verdict *verdict,
                            fp8d_error *error);
/* The bytes that fp8_verify_data sends through the pipeline. */
int64_t fp8_verify_work(const fp8_model *model);

void fp8_verdict_free(fp8_verdict *verdict);
