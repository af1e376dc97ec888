/* Resident tensors and recipes to and from safetensors, through ordinary batches. docs/state.md has
 * the format. */
#pragma once

#include <jansson.h>

#include "files/file.h"

#define FP8_STATE_KEY "fp8d.state"

typedef struct fp8_runner {
  /* `report` is NULL, or takes JSON from malloc. */
  fp8d_status (*run)(void *context, const fp8d_op *ops, size_t count, char **report,
                     fp8d_error *error);
  void *context;
} fp8_runner;

/* Saves the named tensors and recipes, or all if `names` is NULL, with the recipes that they are
 * bound to. `metadata` is an object of further strings, or NULL. */
fp8d_status fp8_store_save(const fp8_runner *runner, const char *path, const char *const *names,
                           size_t count, const json_t *metadata, fp8d_error *error);

/* Creates all that the file holds. After a failure, what it created is freed again. */
fp8d_status fp8_store_load(const fp8_runner *runner, const fp8_file *file, fp8d_error *error);
