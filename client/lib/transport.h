/* How a client reaches an engine. The client lets one thread into a transport at a time, so a
 * transport blocks and needs no lock. */
#pragma once

#include "core/clock.h"
#include "core/validate.h"

/* A batch that passed fp8_batch_check, in this version's structs, with the defaults filled in. */
typedef struct client_call {
  const fp8d_op *ops;
  size_t count;
  fp8_batch_summary summary;
  int64_t deadline_ns;
  void *stream;
  int (*interrupted)(void *context);
  void *context;
  char *report; /* set by the transport, from malloc */
} client_call;

/* A transport that waits asks client_call_check at least this often. */
#define CLIENT_CHECK_INTERVAL_MS 10

/* FP8D_DEADLINE or FP8D_CANCELLED, if the call should stop. */
static inline fp8d_status client_call_check(const client_call *call, fp8d_error *error) {
  if (call->deadline_ns && fp8_now_ns() >= call->deadline_ns)
    return fp8_fail(error, FP8D_DEADLINE, "the deadline passed");
  if (call->interrupted && call->interrupted(call->context))
    return fp8_fail(error, FP8D_CANCELLED, "the call was cancelled");
  return FP8D_OK;
}

typedef struct client_transport client_transport;
struct client_device_hold;

/* `error` is never NULL. */
typedef struct client_transport_methods {
  fp8d_status (*run)(client_transport *transport, client_call *call, fp8d_error *error);
  /* Zeroed host memory that the other side can reach. NULL if private memory is as good. */
  fp8d_status (*alloc)(client_transport *transport, size_t bytes, void **data, fp8d_error *error);
  void (*free)(client_transport *transport, void *data, size_t bytes);
  /* Told of large private allocations, which a GPU copies faster once pinned. May be NULL. */
  void (*pin)(client_transport *transport, void *data, size_t bytes);
  void (*unpin)(client_transport *transport, void *data);
  /* Zeroed device memory, of an engine in this process. A transport with it takes any device
   * tensor; for the others, client/lib/device_calls.h comes first. */
  fp8d_status (*alloc_device)(client_transport *transport, size_t bytes, void **data,
                              fp8d_error *error);
  void (*free_device)(client_transport *transport, void *data, size_t bytes);
  /* Keeps an allocation open on the other side, if it can be, until it is released as often, by any
   * address in it. NULL, like the next two, if no device memory can be shared. */
  fp8d_status (*hold_device)(client_transport *transport, struct client_device_hold *hold,
                             client_call *call, fp8d_error *error);
  void (*release_device)(client_transport *transport, const void *data);
  /* This process's number for the other side's GPU, or -1. */
  int (*device_ordinal)(client_transport *transport);
  void (*close)(client_transport *transport);
} client_transport_methods;

struct client_transport {
  const client_transport_methods *methods;
};

/* `options` is whole, with the environment and defaults applied, and is gone after the call. */
fp8d_status client_embedded_open(const fp8d_connect_options *options, client_transport **transport,
                                 fp8d_error *error);
/* `path` is NULL for the default socket. */
fp8d_status client_local_open(const char *path, const fp8d_connect_options *options,
                              client_transport **transport, fp8d_error *error);
fp8d_status client_grpc_open(const char *target, const fp8d_connect_options *options,
                             client_transport **transport, fp8d_error *error);
