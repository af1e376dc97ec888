/* A validated batch as a list of primitives: operations that one kernel runs in one pass.
 *
 * Primitives are ordinary operations on host or device pointers, so a plan can also be sent to a
 * daemon piece by piece. core/task.h lists them. */
#pragma once

#include "core/validate.h"

/* Where a plan gets the memory for temporaries and for what passes between primitives. */
typedef struct fp8_scratch {
  fp8d_place place;
  /* Uninitialized, aligned to 16 bytes, and valid for as long as the plan. */
  fp8d_status (*alloc)(void *context, size_t bytes, void **data, fp8d_error *error);
  void *context;
} fp8_scratch;

/* Set `arena` and `scratch`, and zero the rest. */
typedef struct fp8_plan {
  fp8_arena *arena;
  fp8_scratch scratch; /* without `alloc`, host memory from the arena */
  fp8d_op *steps;
  size_t count, capacity;
  size_t *first_steps; /* after fp8_plan_compile: of each operation, and then `count` */
} fp8_plan;

/* Validates a checked batch that uses no state, and adds all of its steps. */
fp8d_status fp8_plan_compile(fp8_plan *plan, const fp8d_op *ops, size_t count,
                             const fp8_batch_summary *summary, fp8d_error *error);

/* Gives the steps of a compiled batch the scalars that its operations have now. Returns whether any
 * has changed. */
bool fp8_plan_bind_scalars(fp8_plan *plan, const fp8d_op *ops, size_t count);

/* The rest is for batches with state, whose operations are added one by one. */

/* Gives the FP8D_TEMP tensors of a checked batch their memory, adds the step that zeroes it, and
 * sets `*bound` to a batch with pointers in their place. */
fp8d_status fp8_plan_bind_temps(fp8_plan *plan, const fp8d_op *ops, size_t count,
                                const fp8d_op **bound, fp8d_error *error);

/* Validates an operation with fp8_op_validate and appends its primitives. The operation is copied,
 * but its lists must last as long as the plan. */
fp8d_status fp8_plan_add(fp8_plan *plan, const fp8d_op *op, fp8d_error *error);

/* Points `tensor`, whose dtype, shape and shard are set, at new scratch memory. */
fp8d_status fp8_plan_scratch(fp8_plan *plan, fp8d_tensor *tensor, fp8d_error *error);
