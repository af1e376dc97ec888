/* How a client reaches an engine. A transport starts calls and completes them, with several in
 * flight. The client lets one thread into it at a time, so it needs no lock. */
#pragma once

#include <stdatomic.h>

#include "client/lib/pages.h"
#include "core/clock.h"
#include "core/validate.h"

/* A batch that passed fp8_batch_check, in this version's structs, with the defaults filled in. */
typedef struct client_call {
  const fp8d_op *ops;
  size_t count;
  fp8_batch_summary summary;
  /* If it is a run of a plan: where the transport keeps its compiled or encoded form; at first
   * NULL. */
  void **kept;
  bool has_new_scalars; /* they may differ from those of the plan's first run */
  fp8_arena *arena;     /* lasts as long as the call */
  uint64_t id;          /* not 0, and no other call of the client has it */
  int64_t deadline_ns;
  void *stream;
  bool is_ordered;              /* it may end once its work is queued on `stream` */
  const atomic_bool *cancelled; /* may be NULL, like the next */
  int (*interrupted)(void *context);
  void *context;
  bool is_blocking; /* its thread keeps the transport until it is done */

  /* For a daemon, remote/device_calls.h sets these two. */
  bool is_queued; /* it is to be an ordered batch */
  int detour;     /* an Fp8d__V1__Detour */

  /* The transport sets the rest. */
  void *state;
  bool needs_attention; /* it would stall if nobody called `advance` */
  bool is_done;
  fp8d_place ran_on;
  char *report;     /* from malloc */
  fp8d_error error; /* error.status is the result */
} client_call;

/* Whoever waits asks client_call_check at least this often. */
#define CLIENT_CHECK_INTERVAL_MS 10

#define CLIENT_TIDY_NS 100000000

/* FP8D_DEADLINE or FP8D_CANCELLED, if the call should stop. This form leaves out `interrupted`. */
static inline fp8d_status client_call_check_quickly(const client_call *call, fp8d_error *error) {
  if (call->deadline_ns && fp8_now_ns() >= call->deadline_ns)
    return fp8_fail_stopped(error, FP8D_DEADLINE);
  if (call->cancelled && *call->cancelled) return fp8_fail_stopped(error, FP8D_CANCELLED);
  return FP8D_OK;
}

static inline fp8d_status client_call_check(const client_call *call, fp8d_error *error) {
  const bool is_interrupted = call->interrupted && call->interrupted(call->context);
  FP8_TRY(client_call_check_quickly(call, error));
  return is_interrupted ? fp8_fail_stopped(error, FP8D_CANCELLED) : FP8D_OK;
}

typedef struct client_transport client_transport;
struct client_device_hold;

/* `error` is never NULL. */
typedef struct client_transport_methods {
  /* Starts a call, which takes effect after all earlier ones, and may end it at once. Returns false
   * if it cannot start yet: while it depends on one in flight, or if it would have to wait, as for
   * a new connection, and `may_wait` is not set. */
  bool (*start)(client_transport *transport, client_call *call, bool may_wait);
  /* Moves the calls in flight on, and waits at most that long for one to do so. */
  void (*advance)(client_transport *transport, int64_t wait_ms);
  /* Asks a call in flight to stop, for the reason `why`. It is called once at most. */
  void (*stop)(client_transport *transport, client_call *call, fp8d_status why);

  /* The rest may block, and is called with no call in flight. */

  /* Frees what it kept of a plan. */
  void (*forget)(client_transport *transport, void *kept);
  /* Zeroed host memory that the other side can reach. NULL if private memory is as good. */
  fp8d_status (*alloc)(client_transport *transport, size_t bytes, void **data, fp8d_error *error);
  void (*free)(client_transport *transport, void *data, size_t bytes);
  /* With `alloc`, also these three. The last two need the first to hold: no batch of a call that
   * was withdrawn is still unanswered. */
  bool (*is_idle)(client_transport *transport);
  /* Maps `pages->size` bytes like `alloc`, but the caller unmaps them, and may do so after `close`.
   * It opens no new link. To give up on a stalled daemon, the transport may make them private. */
  fp8d_status (*share)(client_transport *transport, client_pages *pages, const client_call *call,
                       fp8d_error *error);
  void (*unshare)(client_transport *transport, const client_pages *pages);
  /* Told of large private allocations, which a GPU copies faster once pinned. May be NULL. */
  void (*pin)(client_transport *transport, void *data, size_t bytes);
  void (*unpin)(client_transport *transport, void *data);
  /* Zeroed device memory, of an engine in this process. A transport with it takes any device
   * tensor; for the others, remote/device_calls.h comes first. */
  fp8d_status (*alloc_device)(client_transport *transport, size_t bytes, void **data,
                              fp8d_error *error);
  void (*free_device)(client_transport *transport, void *data, size_t bytes);
  /* Of several daemons, the transport to the one that takes a call whose device tensors are on that
   * GPU, or that has none with -1. NULL if there is only one. */
  fp8d_status (*choose)(client_transport *transport, const client_call *call, int ordinal,
                        client_transport **chosen, fp8d_error *error);
  /* Zeroed device memory that the other side has open. NULL, like all that follow but `close`, if
   * no device memory can be shared. */
  fp8d_status (*alloc_shared)(client_transport *transport, size_t bytes, void **data,
                              fp8d_error *error);
  void (*free_shared)(client_transport *transport, void *data, size_t bytes);
  /* Keeps an allocation open on the other side, if it can be, until it is released as often, by any
   * address in it. */
  fp8d_status (*hold_device)(client_transport *transport, struct client_device_hold *hold,
                             client_call *call, fp8d_error *error);
  void (*release_device)(client_transport *transport, const void *data);
  /* Sets `is_queued` if the other side can queue the call in its stream's order. `ordinal` is as
   * for `choose`, and this is asked of the transport that was chosen. */
  fp8d_status (*offer_to_queue)(client_transport *transport, client_call *call, int ordinal,
                                fp8d_error *error);
  /* Gives up device memory that it has kept for later calls in vain. Returns whether it keeps more,
   * and so is to be called again after CLIENT_TIDY_NS. */
  bool (*tidy)(client_transport *transport, int64_t now_ns);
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
/* The address "local". */
fp8d_status client_node_open(const fp8d_connect_options *options, client_transport **transport,
                             fp8d_error *error);
fp8d_status client_grpc_open(const char *target, const fp8d_connect_options *options,
                             client_transport **transport, fp8d_error *error);
