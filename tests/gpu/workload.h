/* Batches whose tensors all lie in one block, so that a block can be put anywhere and the results
 * compared byte for byte. */
#pragma once

#include "tests/gpu/support.h"

typedef enum workload_kind {
  WORKLOAD_LIST,   /* small tensors that share a flag, an amax and a skip */
  WORKLOAD_SHARD,  /* a transposed shard that starts and ends within rows */
  WORKLOAD_SUM,    /* the least that takes several staging buffers, for tests that repeat it */
  WORKLOAD_SLICED, /* a chain of operations on a tensor that takes more staging buffers than a lane
                      has */
  WORKLOAD_WIDE,   /* a grain that is larger than a staging buffer */
  WORKLOAD_COUNT
} workload_kind;

typedef enum workload_home {
  HOME_DEVICE,
  HOME_HOST,
  HOME_PINNED,
  HOME_ODD_DEVICE, /* at an odd address */
  HOME_COUNT
} workload_home;

typedef struct workload {
  fp8_arena arena;
  fp8d_op ops[8];
  size_t count;
  char *initial, *expected; /* the block before and after; `ops` point into `initial` */
  size_t bytes;
} workload;

/* `expected` comes from a run on device tensors, which the conformance cases vouch for. */
workload *workload_new(workload_kind kind, fp8_backend *backend);
void workload_free(workload *work);

/* A fresh copy of the block, and the batch on it. */
typedef struct placed_workload {
  const workload *work;
  fp8_backend *backend;
  workload_home home;
  char *allocation, *block;
  fp8d_op *ops;
} placed_workload;

/* `backend` is needed only to pin. */
placed_workload workload_place(workload *work, workload_home home, fp8_backend *backend);
/* Frees the copy, and returns whether it held the expected bytes. */
bool workload_collect(placed_workload *placed);

/* Runs it on lane 0, whose staging buffers are small, with no engine. */
fp8d_status workload_launch(const placed_workload *placed, fp8d_error *error);

/* Places, launches and compares. */
void workload_assert_right(workload *work, workload_home home, fp8_backend *backend);
/* Likewise through a client. */
void workload_assert_served(workload *work, workload_home home, fp8d_client *client);
