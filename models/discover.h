/* Which files of a directory are its model. */
#pragma once

#include "models/disk.h"

#define MODEL_CONFIG_NAME "config.json"
#define MODEL_MISTRAL_CONFIG_NAME "params.json"
#define MODEL_SIDE_CONFIG_NAME "hf_quant_config.json"
#define MODEL_INDEX_NAME "model.safetensors.index.json"
#define MODEL_SINGLE_NAME "model.safetensors"

typedef struct model_discovery {
  char name[NAME_MAX + 1];
  bool is_index; /* else it is the only shard */
} model_discovery;

/* Where there is no model, the error says what the directory holds instead. */
fp8d_status model_discover(const char *directory, model_discovery *found, fp8d_error *error);

/* Advice for a file that should be in `directory` and is not. */
const char *model_absence_advice(const char *directory, const char *name);
