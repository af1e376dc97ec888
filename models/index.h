/* model.safetensors.index.json: which shard holds each tensor. */
#pragma once

#include <jansson.h>

#include "core/error.h"

/* Checks that every entry of the weight_map names a file inside the model's directory, and spells
 * each such name in one way. */
fp8d_status model_index_check(json_t *index, fp8d_error *error);

/* A new array of the files that a checked index names, sorted; NULL if memory ran out. */
json_t *model_index_shards(const json_t *index);

/* A new index with sorted names, or NULL if memory ran out. It keeps the other metadata of
 * `source`, which may be NULL. */
json_t *model_index_make(const json_t *source, json_t *weight_map, int64_t total_size);
