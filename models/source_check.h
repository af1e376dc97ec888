/* Refuses, by name, what looks like a model but cannot be rewritten as one. */
#pragma once

#include "models/model.h"

/* Its shards, index and config must be its own, and not links to other files. */
fp8d_status model_check_links(const model_checkpoint *model, fp8d_error *error);

/* It must be a whole model of a loader whose quantized layout we write. */
fp8d_status model_check_convertible(const model_checkpoint *model, fp8d_error *error);
