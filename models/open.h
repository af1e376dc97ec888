/* Finding and reading a model's files. */
#pragma once

#include "models/model.h"

/* Reads a directory or a single file. Missing shards and tensors are only noted; a caller that
 * needs them asks model_require_whole. Close the model in any case. Every shard stays
 * open, and some models have a thousand, so mind the limit on open files. */
fp8d_status model_open(model_checkpoint *model, const char *path, fp8d_error *error);
