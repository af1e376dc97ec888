/* Charges the host memory of a plan to the job's owner, before it is allocated. */
#pragma once

#include "core/ops.h"

/* What planning is taken to allocate for an operation, and for each tensor in its lists: more than
 * the dearest expansions, those of quantize and Adam, need. */
enum { FP8_PLAN_OP_BYTES = 12 << 10, FP8_PLAN_TENSOR_BYTES = 512 };

/* Small plans never ask the owner, and large ones seldom. */
enum { FP8_METER_CREDIT = 128 << 10 };

typedef struct fp8_meter {
  fp8d_status (*reserve)(void *context, uint64_t bytes, fp8d_error *error); /* may be NULL */
  void *context;
  uint64_t unreserved;
} fp8_meter;

static inline fp8d_status fp8_meter_charge(fp8_meter *meter, uint64_t bytes, fp8d_error *error) {
  meter->unreserved += bytes;
  if (meter->unreserved <= FP8_METER_CREDIT || !meter->reserve) return FP8D_OK;
  const uint64_t due = meter->unreserved;
  meter->unreserved = 0;
  const fp8d_status status = meter->reserve(meter->context, due, error);
  if (status != FP8D_OK) fp8_error_prefix(error, "no room for the batch's plan");
  return status;
}
