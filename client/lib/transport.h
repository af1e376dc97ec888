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
struct fp8_device_hold;

/* `error` is never NULL. */
typedef struct fp8_transport_methods {
  fp8d_status (*run)(fp8_transport *transport, fp8_call *call, fp8d_error *error);
  /* Zeroed host memory that the other side can reach. NULL if private memory is as good. */
  fp8d_status (*alloc)(fp8_transport *transport, size_t bytes, void **data, fp8d_error *error);
  void (*free)(fp8_transport *transport, void *data, size_t bytes);
  /* Told of large private allocations, which a GPU copies faster once pinned. May be NULL. */
  void (*pin)(fp8_transport *transport, void *data, size_t bytes);
  void (*unpin)(fp8_transport *transport, void *data);
  /* Zeroed device memory, of an engine in this process. A transport with it takes any device
   * tensor; for the others, client/lib/device_calls.h comes first. */
  fp8d_status (*alloc_device)(fp8_transport *transport, size_t bytes, void **data,
                              fp8d_error *error);
  void (*free_device)(fp8_transport *transport, void *data, size_t bytes);
  /* Keeps an allocation open on the other side, if it can be, until it is released as often, by any
   * address in it. NULL, like the next two, if no device memory can be shared. */
  fp8d_status (*hold_device)(fp8_transport *transport, struct fp8_device_hold *hold, fp8_call *call,
                             fp8d_error *error);
  void (*release_device)(fp8_transport *transport, const void *data);
  /* This process's number for the other side's GPU, or -1. */
  int (*device_ordinal)(fp8_transport *transport);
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
