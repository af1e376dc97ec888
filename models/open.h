/* Finding and reading a model's files. */
#pragma once

#include "models/model.h"

/* Reads a directory, a single file, or a model of the Hugging Face cache by its id. Missing shards
 * and tensors are only noted; a caller that needs them asks model_require_whole. Close the model in
 * any case. Every shard stays open, and some models have a thousand, so mind the limit on open
 * files. */
fp8d_status model_open(model_checkpoint *model, const char *path, fp8d_error *error);

/* Likewise, but its shards may end anywhere after their headers. */
fp8d_status model_open_reference(model_checkpoint *model, const char *path, fp8d_error *error);

/* A model of tensors that are in no file, so only plans can be made of it. It shares `config`, and
 * the entries must outlast it. */
fp8d_status model_open_entries(model_checkpoint *model, json_t *config, const file_entry *entries,
                               size_t count, fp8d_error *error);

/* Whether `path` is a directory, or the id of a model on the Hugging Face Hub. */
bool model_is_directory_or_id(const char *path);
