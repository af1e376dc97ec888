/* Resident tensors and recipes to and from safetensors, through ordinary batches. docs/state.md has
 * the format. */
#pragma once

#include <jansson.h>

#include "files/file.h"

/* The records are in the metadata, or else in the first of these two tensors. */
#define STORE_STATE_KEY "fp8d.state"
#define STORE_PACKED_RECORDS "fp8d.records"
#define STORE_PACKED_DATA "fp8d.data"

/* The names that one batch lists. */
#define STORE_PAGE 1024

typedef struct store_runner {
  /* `report` is NULL, or takes JSON from malloc. */
  fp8d_status (*run)(void *context, const fp8d_op *ops, size_t count, char **report,
                     fp8d_error *error);
  void *context;
  /* Sets the lease of later batches. Without it, leased names are loaded as ordinary ones. */
  void (*use_lease)(void *context, uint64_t lease);
} store_runner;

/* Saves the named tensors and recipes, or all if `names` is NULL, with the recipes that they are
 * bound to, as they are at one moment. `metadata` is an object of further strings, or NULL. */
fp8d_status store_save(const store_runner *runner, const char *path, const char *const *names,
                       size_t count, const json_t *metadata, fp8d_error *error);

/* Creates all that the file holds. After a failure, what it created is freed again. */
fp8d_status store_load(const store_runner *runner, const file_reader *file, fp8d_error *error);
