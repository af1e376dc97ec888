/* How a client reaches an engine. The client lets one thread into a transport at a time, so a
 * transport blocks and needs no lock. */
#pragma once

#include "core/clock.h"
#include "core/validate.h"

/* A batch that passed fp8_batch_check, in this version's structs, with the defaults filled in. */
typedef struct fp8_call {
  const fp8d_op *ops;
  size_t count;
  fp8_batch_summary summary;
  int64_t deadline_ns;
  void *stream;
  int (*interrupted)(void *context);
  void *context;
  char *report; /* set by the transport, from malloc */
} fp8_call;

/* A transport that waits asks fp8_call_check at least this often. */
#define FP8_CHECK_INTERVAL_MS 10

/* FP8D_DEADLINE or FP8D_CANCELLED, if the call should stop. */
static inline fp8d_status fp8_call_check(const fp8_call *call, fp8d_error *error) {
  if (call->deadline_ns && fp8_now_ns() >= call->deadline_ns)
    return fp8_fail(error, FP8D_DEADLINE, "the deadline passed");
  if (call->interrupted && call->interrupted(call->context))
    return fp8_fail(error, FP8D_CANCELLED, "the call was cancelled");
  return FP8D_OK;
}

typedef struct fp8_transport fp8_transport;

/* `error` is never NULL. */
typedef struct fp8_transport_methods {
  fp8d_status (*run)(fp8_transport *transport, fp8_call *call, fp8d_error *error);
  /* Zeroed host memory that the other side can reach. NULL if private memory is as good. */
  fp8d_status (*alloc)(fp8_transport *transport, size_t bytes, void **data, fp8d_error *error);
  void (*free)(fp8_transport *transport, void *data, size_t bytes);
  /* Told of large private allocations, which a GPU copies faster once pinned. May be NULL. */
  void (*pin)(fp8_transport *transport, void *data, size_t bytes);
  void (*unpin)(fp8_transport *transport, void *data);
  /* Zeroed device memory. NULL if the transport has none. */
  fp8d_status (*alloc_device)(fp8_transport *transport, size_t bytes, void **data,
                              fp8d_error *error);
  void (*free_device)(fp8_transport *transport, void *data, size_t bytes);
  /* fp8d_register and fp8d_unregister. May be NULL. */
  fp8d_status (*share)(fp8_transport *transport, void *device_data, fp8d_error *error);
  void (*unshare)(fp8_transport *transport, void *device_data);
  void (*close)(fp8_transport *transport);
} fp8_transport_methods;

struct fp8_transport {
  const fp8_transport_methods *methods;
};

/* `options` is whole, with the environment and defaults applied, and is gone after the call. */
fp8d_status fp8_embedded_open(const fp8d_connect_options *options, fp8_transport **transport,
                              fp8d_error *error);
/* `path` is NULL for the default socket. */
fp8d_status fp8_local_open(const char *path, const fp8d_connect_options *options,
                           fp8_transport **transport, fp8d_error *error);
fp8d_status fp8_grpc_open(const char *target, const fp8d_connect_options *options,
                          fp8_transport **transport, fp8d_error *error);
