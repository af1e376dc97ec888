/* Collects operations into bounded batches, and moves their tensors from or to a file. */
#pragma once

#include "core/ops.h"
#include "files/store/record.h"
#include "files/store/store.h"

/* Larger data moves in several batches. */
#define STORE_WINDOW ((int64_t)4 << 20)

/* Set `runner` and `error`, and zero the rest. */
typedef struct store_transfer {
  const store_runner *runner;
  fp8d_error *error;
  char *window;    /* STORE_WINDOW bytes, which every batch reuses */
  fp8_arena arena; /* of the batch at hand */
  fp8d_op *ops;
  size_t count;
  int64_t bytes;
  struct store_pending_write *writes;
  size_t batches_run;
} store_transfer;

/* Runs the batch at hand unless it has room for that much more. Call it before each group of
 * operations that must share a batch. */
fp8d_status store_transfer_reserve(store_transfer *transfer, size_t ops, int64_t bytes);

/* Copies the operation, whose lists and names may then go. */
fp8d_status store_transfer_add(store_transfer *transfer, const fp8d_op *op);

/* A flat host tensor for `range` of an entry: read from its file now, or written to its file once
 * the batch has run. */
fp8d_status store_transfer_tensor(store_transfer *transfer, const file_entry *entry,
                                  fp8_range range, fp8d_tensor *tensor);

fp8d_status store_transfer_flush(store_transfer *transfer);
void store_transfer_free(store_transfer *transfer);

/* The entries that hold one storage or recipe, and the name that reaches it. */
typedef struct store_tensor {
  const char *name;
  bool is_recipe;
  const file_entry *entries[STORE_ARRAYS]; /* those that it has */
} store_tensor;

/* Adds what moves it, in the direction of its entries, which may then go. */
fp8d_status store_transfer_stored(store_transfer *transfer, const store_tensor *stored);

static inline fp8d_tensor store_resident(const char *name, fp8d_part part) {
  return (fp8d_tensor){.place = FP8D_RESIDENT, .part = part, .name = name};
}
