/* Running a call of any size as bounded, self-contained batches, several in flight. */
#pragma once

#include "client/lib/transport.h"

/* A link that answers batches in the order they were sent. */
typedef struct client_wire {
  /* Sends a batch without waiting for its result. It stays valid until it is received. */
  fp8d_status (*send)(void *context, client_call *batch, fp8d_error *error);
  /* Waits for the oldest batch that was sent, and puts its outputs in place. Called once for each
   * successful `send`, also after a failure. */
  fp8d_status (*receive)(void *context, client_call *batch, fp8d_error *error);
  void *context;
  int64_t piece_bytes; /* tensor bytes to aim for in a piece */
  int depth;           /* pieces in flight, at most CLIENT_MAX_DEPTH */
} client_wire;

#define CLIENT_MAX_DEPTH 8

/* Validates a call on host tensors that uses no state, and runs it in pieces with the very results
 * of one batch. A grain, or a tensor to be transposed, is never cut, whatever its size. */
fp8d_status client_run_in_pieces(const client_wire *wire, client_call *call, fp8d_error *error);
