/* Random lists of tasks, each with one copy of its operands for the kernels and one for the CPU. */
#pragma once

#include "core/task.h"

enum { FIXTURE_TASKS = 48 };

/* Tasks as models have them: x is bf16 or f16, and operands and shards are aligned. */
typedef struct fixture_model {
  fp8d_op_kind kind;
  int64_t rows, cols;
  int64_t tile_rows, tile_cols; /* 0 for one tile in all */
  bool has_given_scales;
} fixture_model;

typedef struct test_fixture {
  const fixture_model *model; /* or NULL */
  uint64_t random;
  size_t count;
  fp8d_op ops[FIXTURE_TASKS];
  fp8_task tasks[FIXTURE_TASKS], twins[FIXTURE_TASKS];
  int64_t elements[FIXTURE_TASKS][FP8_ROLE_COUNT];
  void *blocks[2 * FIXTURE_TASKS * FP8_ROLE_COUNT];
  size_t block_count;
} test_fixture;

/* `count` tasks of about `elements` elements at most: any shape, tile, shard and alignment. */
test_fixture *fixture_new(fp8d_op_kind kind, size_t count, int64_t elements, uint64_t seed);
/* Likewise, but of one shape and tile. Some tiles are zeros or subnormal, or have Inf or NaN. */
test_fixture *fixture_of_model(const fixture_model *model, size_t count, uint64_t seed);
void fixture_free(test_fixture *fixture);

/* Runs the tasks as one launch and their twins on the CPU. Returns the first difference, or NULL.
 */
const char *fixture_difference(test_fixture *fixture);

/* Packs and runs tasks on the simulated device. `partial_bytes` shrinks the workspace unless 0. */
void launch_now(const fp8_task *tasks, size_t count, int64_t partial_bytes);

/* How many kernels have run. */
extern int64_t kernels_run;

/* Whether a kernel of that name has run. */
bool kernel_has_run(const char *name);
