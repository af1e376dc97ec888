/* Running a batch whose device tensors the other side cannot reach, through copies on the host. */
#pragma once

#include "client/lib/transport.h"

/* What is kept from call to call. Zeroed, it is ready for use. */
typedef struct client_device_staging {
  fp8_arena arena;
  char *memory;
  size_t bytes;
} client_device_staging;

void client_device_staging_free(client_device_staging *staging);

/* Runs a call as it is, when no other is in flight. */
fp8d_status client_run_to_end(client_transport *transport, client_call *call, fp8d_error *error);

/* `marked` is a copy of the call's operations in which the device tensors to stage have the place
 * FP8D_HOST, and no other tensor with bytes has. The work that they wait for must be complete. */
fp8d_status client_run_staged(client_device_staging *staging, client_transport *transport,
                              client_call *call, const fp8d_op *marked, fp8d_error *error);

/* A position among the tensors of a batch. Start with the first two fields set. */
typedef struct client_tensor_walk {
  const fp8d_op *ops;
  size_t count;
  size_t list, index;
} client_tensor_walk;

/* The next tensor, or NULL. */
fp8d_tensor *client_walk_next(client_tensor_walk *walk);
