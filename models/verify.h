/* Checks a checkpoint from any tool. */
#pragma once

#include "files/pipeline/pipeline.h"
#include "models/loader.h"

/* A zeroed verdict is ready for use. */
typedef struct model_verdict {
  model_notes problems; /* a loader would fail, or compute with wrong weights */
  model_notes warnings;
  size_t quantized, fp4_tensors; /* the second are among the first */
} model_verdict;

/* These three are called in this order. They fail only if they cannot check; what they find goes to
 * the verdict. */

/* The index, and the names and shapes of scales. */
void model_verify_headers(model_checkpoint *model, model_verdict *verdict);
/* Skip lists, fused groups, and all that a loader would misread. */
fp8d_status model_verify_loaders(model_checkpoint *model, model_audience audience,
                                 model_verdict *verdict, fp8d_error *error);
/* Scales that are negative or wrongly zero, NaN codes, and Inf or NaN in any weight. */
fp8d_status model_verify_data(model_checkpoint *model, pipeline_runner *pipeline,
                              model_verdict *verdict, fp8d_error *error);
/* The bytes that model_verify_data sends through the pipeline. */
int64_t model_verify_work(const model_checkpoint *model);

void model_verdict_free(model_verdict *verdict);
