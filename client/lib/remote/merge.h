/* Outputs that several pieces raise or add to. Each piece has a private copy, so that they can be
 * in flight together, and the client merges the copies in order. */
#pragma once

#include "core/ops.h"

typedef struct client_merge {
  fp8d_tensor target;
  void *copy;
  const fp8_operand *operand;
  /* A slice of many grains must add each to the running sum, so it takes that sum along. */
  bool carries_sum;
} client_merge;

/* Gives the copy its first value. */
void client_merge_seed(const client_merge *merge);
/* Raises or adds the copies into their targets. */
void client_merge_all(const client_merge *merges, size_t count);
