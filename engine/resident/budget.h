/* Charges the host memory of a plan to the job's owner, before it is allocated. */
#pragma once

#include "core/ops.h"

/* What planning is taken to allocate for an operation, and for each tensor in its lists: more than
 * the dearest expansions, those of quantize and Adam, need. */
enum { RESIDENT_PLAN_OP_BYTES = 12 << 10, RESIDENT_PLAN_TENSOR_BYTES = 512 };

/* Small plans never ask the owner, and large ones seldom. */
enum { RESIDENT_BUDGET_CREDIT = 128 << 10 };

typedef struct resident_budget {
  fp8d_status (*reserve)(void *context, uint64_t bytes, fp8d_error *error); /* may be NULL */
  void *context;
  uint64_t unreserved;
} resident_budget;

static inline fp8d_status resident_budget_charge(resident_budget *budget, uint64_t bytes,
                                                 fp8d_error *error) {
  budget->unreserved += bytes;
  if (budget->unreserved <= RESIDENT_BUDGET_CREDIT || !budget->reserve) return FP8D_OK;
  const uint64_t due = budget->unreserved;
  budget->unreserved = 0;
  const fp8d_status status = budget->reserve(budget->context, due, error);
  if (status != FP8D_OK) fp8_error_prefix(error, "no room for the batch's plan");
  return status;
}
