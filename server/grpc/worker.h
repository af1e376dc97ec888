/* One of the threads that serve gRPC calls. Each has a completion queue, and keeps the calls that
 * gRPC gives to it. */
#pragma once

#include <pthread.h>

#include "server/grpc/rpc.h"

typedef enum server_phase {
  SERVER_SERVING,
  SERVER_DRAINING_CALLS,
  SERVER_OVERDUE, /* calls are broken off */
} server_phase;

/* Set the fields up to `calls`, and zero the rest. */
typedef struct server_worker {
  grpc_server *server;
  grpc_completion_queue *queue;
  const _Atomic server_phase *phase;
  bool is_first; /* it does what one does for all */
  server_rpcs calls;

  pthread_t thread;
  atomic_bool is_drained;  /* it has no call that a stopping daemon waits for */
  atomic_bool is_shutting; /* the server is; the address is the tag of that, in the first queue */
  bool is_shut, is_accepting, was_called;
  int64_t trim_at_ns;
  /* The next call. The address of `is_accepting` is its tag. */
  grpc_call *call;
  grpc_call_details details;
  grpc_metadata_array headers;
} server_worker;

/* The thread's function. It returns once the server is shut down, and the last call has gone. */
void *server_worker_run(void *context);
