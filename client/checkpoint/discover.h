/* Which files of a directory are its model. */
#pragma once

#include "client/checkpoint/disk.h"

#define FP8_CONFIG_NAME "config.json"
#define FP8_INDEX_NAME "model.safetensors.index.json"
#define FP8_SINGLE_NAME "model.safetensors"

typedef struct fp8_discovery {
  char name[NAME_MAX + 1];
  bool is_index; /* else it is the only shard */
} fp8_discovery;

/* Where there is no model, the error says what the directory holds instead. */
fp8d_status fp8_discover(const char *directory, fp8_discovery *found, fp8d_error *error);

/* Advice for a file that should be in `directory` and is not. */
const char *fp8_absence_advice(const char *directory, const char *name);
