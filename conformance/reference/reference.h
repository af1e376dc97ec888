/* The operations of fp8d.h as docs/numerics.md defines them, one element at a time. It shares no
 * code with the planner or any kernel, and trusts its input. */
#pragma once

#include "fp8d.h"

/* A sum has many right values, and later operations depend on which one a target chose. */
typedef struct ref_sum_judge {
  /* Returns what to store at `address`, in `tensor`: any value within `bound` of `exact`. */
  double (*settle)(void *context, const fp8d_tensor *tensor, const void *address, double exact,
                   double bound);
  void *context;
} ref_sum_judge;

/* Runs a valid operation on host tensors, in the default floating-point environment. `judge` may
 * be NULL. Fails for lack of memory, or for a kind that needs an engine's state. */
fp8d_status ref_run(const fp8d_op *op, const ref_sum_judge *judge, fp8d_error *error);
