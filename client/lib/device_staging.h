/* Running a batch whose device tensors the other side cannot reach, through copies on the host. */
#pragma once

#include "client/lib/transport.h"

/* What is kept from call to call. Zeroed, it is ready for use. */
typedef struct fp8_device_staging {
  fp8_arena arena;
  char *memory;
  size_t bytes;
} fp8_device_staging;

void fp8_device_staging_free(fp8_device_staging *staging);

/* `marked` is a copy of the call's operations in which the device tensors to stage have the place
 * FP8D_HOST, and no other tensor with bytes has. The work that they wait for must be complete. */
fp8d_status fp8_run_staged(fp8_device_staging *staging, fp8_transport *transport, fp8_call *call,
                           const fp8d_op *marked, fp8d_error *error);

/* A position among the tensors of a batch. Start with the first two fields set. */
typedef struct fp8_tensor_walk {
  const fp8d_op *ops;
  size_t count;
  size_t list, index;
} fp8_tensor_walk;

/* The next tensor, or NULL. */
fp8d_tensor *fp8_walk_next(fp8_tensor_walk *walk);
