/* One output shard of a plan. It has the name and the tensors of its source shard. */
#pragma once

#include "files/pipeline/pipeline.h"
#include "models/rewrite.h"

/* Adds the shard's tensors to `weight_map`, their bytes to `*tensor_bytes`, and the size of the
 * whole file to the plan's output. Touches no file. */
fp8d_status model_shard_measure(model_rewrite *plan, const model_shard *shard, json_t *weight_map,
                                int64_t *tensor_bytes, fp8d_error *error);

/* The bytes that writing it reads, as the pipeline's progress counts them. */
int64_t model_shard_work(const model_rewrite *plan, const model_shard *shard);

/* Writes and flushes the file at `path`, and sets the plan's stats of its tensors. */
fp8d_status model_shard_write(model_rewrite *plan, const model_shard *shard, const char *path,
                              pipeline_runner *pipeline, fp8d_error *error);
