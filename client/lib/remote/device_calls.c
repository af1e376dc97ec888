#include "client/lib/remote/device_calls.h"

#include <sched.h>

#include "engine/engine.h"

/* A caller's stream is usually microseconds from the event, so it is polled eagerly at first. */
enum { EAGER_POLLS = 2000, POLL_NS = 100000 };

typedef struct survey {
  client_transport *transport; /* from the first tensor on, the one that takes the call */
  client_call *call;
  int ordinal;             /* of the tensors so far, or -1 */
  client_device_hold last; /* neighbours in a list mostly share an allocation */
  const void **held;
  size_t held_count;
  cuda_event *event;
  bool needs_staging; /* if only of empty tensors, which is no detour */
} survey;

static fp8d_status choose_transport(survey *found, fp8d_error *error) {
  client_transport *given = found->transport;
  if (!given->methods->choose) return FP8D_OK;
  return given->methods->choose(given, found->call, found->ordinal, &found->transport, error);
}

static fp8d_status share_last(survey *found, fp8d_error *error) {
  client_transport *transport = found->transport;
  client_device_hold *hold = &found->last;
  if (!transport->methods->hold_device) {
    hold->detour = FP8D__V1__DETOUR__DETOUR_GRPC;
  } else if (!hold->allocation.shareable) {
    hold->detour = FP8D__V1__DETOUR__DETOUR_NOT_SHAREABLE;
  } else {
    FP8_TRY(client_call_check(found->call, error));
    FP8_TRY(transport->methods->hold_device(transport, hold, found->call, error));
    if (!hold->lingers) found->held[found->held_count++] = hold->allocation.base;
  }
  if (!found->call->detour) found->call->detour = hold->detour;
  return FP8D_OK;
}

/* Sets found->last for a tensor that is not empty. */
static fp8d_status visit(survey *found, const fp8d_tensor *tensor, fp8d_error *error) {
  const size_t bytes = (size_t)fp8_tensor_bytes(tensor);
  cuda_allocation *allocation = &found->last.allocation;
  if (cuda_block_holds(allocation->base, allocation->bytes, tensor->data, bytes)) return FP8D_OK;
  FP8_TRY(cuda_locate(tensor->data, bytes, allocation, error));
  if (found->ordinal < 0) {
    found->ordinal = allocation->ordinal;
    FP8_TRY(choose_transport(found, error));
  } else if (allocation->ordinal != found->ordinal) {
    return fp8_fail(error, FP8D_INVALID, "it is on cuda:%d, but earlier tensors are on cuda:%d",
                    allocation->ordinal, found->ordinal);
  }
  return share_last(found, error);
}

/* Marks a copy of the operations as client_run_staged wants it. */
static fp8d_status mark(survey *found, const fp8d_op *marked, fp8d_error *error) {
  client_tensor_walk walk = {marked, found->call->count};
  for (fp8d_tensor *tensor; (tensor = client_walk_next(&walk));) {
    if (tensor->place != FP8D_DEVICE) {
      if (tensor->place == FP8D_HOST && !fp8_tensor_is_none(tensor)) tensor->place = FP8D_DEVICE;
      continue;
    }
    const bool has_bytes = fp8_tensor_bytes(tensor) > 0;
    const fp8d_status status = has_bytes ? visit(found, tensor, error) : FP8D_OK;
    if (status == FP8D_INVALID) {
      fp8_error_prefix(error, "%s[%zu]", fp8_role_name(walk.list % FP8_ROLE_COUNT), walk.index - 1);
      fp8_error_name_op(error, marked, walk.list / FP8_ROLE_COUNT);
    }
    FP8_TRY(status);
    if (has_bytes && !found->last.detour) continue;
    tensor->place = FP8D_HOST;
    found->needs_staging = true;
  }
  return found->ordinal < 0 ? choose_transport(found, error) : FP8D_OK;
}

static fp8d_status await_stream(survey *found, fp8d_error *error) {
  const struct timespec pause = fp8_timespec(POLL_NS);
  FP8_TRY(cuda_event_record(found->ordinal, found->call->stream, &found->event, error));
  for (int64_t polls = 0;; polls++) {
    bool done = false;
    FP8_TRY(cuda_event_poll(found->event, &done, error));
    if (done) return FP8D_OK;
    FP8_TRY(client_call_check(found->call, error));
    if (polls < EAGER_POLLS)
      sched_yield();
    else
      nanosleep(&pause, NULL);
  }
}

/* A submitted call starts later, on another thread, when its stream has moved on. */
static bool may_be_queued(const client_call *call) {
  return call->is_ordered && call->is_blocking && engine_can_order(call->ops, call->count);
}

bool client_is_device_call(const client_call *call) {
  return call->summary.has[FP8D_DEVICE] || (call->summary.uses_state && may_be_queued(call));
}

static fp8d_status survey_and_run(survey *found, client_device_staging *staging,
                                  fp8d_error *error) {
  client_call *call = found->call;
  const fp8d_op *marked = fp8_ops_copy(call->ops, call->count, &staging->arena);
  found->held = fp8_arena_alloc(&staging->arena, call->summary.tensors, sizeof *found->held);
  if (!marked || !found->held) return fp8_fail_memory(error);
  FP8_TRY(mark(found, marked, error));
  /* Otherwise the daemon has these tensors for one call only. */
  if (!call->is_ordered || call->detour) call->kept = NULL;

  client_transport *transport = found->transport;
  const bool is_on_gpu = found->ordinal >= 0 || call->summary.uses_state;
  if (is_on_gpu && !call->detour && transport->methods->offer_to_queue && may_be_queued(call))
    FP8_TRY(transport->methods->offer_to_queue(transport, call, found->ordinal, error));
  if (!call->is_queued && found->ordinal >= 0) FP8_TRY(await_stream(found, error));
  if (found->needs_staging) return client_run_staged(staging, transport, call, marked, error);
  return client_run_to_end(transport, call, error);
}

fp8d_status client_device_run(client_transport *transport, client_device_staging *staging,
                              client_call *call, fp8d_error *error) {
  survey found = {transport, call, .ordinal = -1, .last.lingers = call->is_ordered};
  const fp8d_status status = survey_and_run(&found, staging, error);
  for (size_t i = 0; i < found.held_count; i++)
    found.transport->methods->release_device(found.transport, found.held[i]);
  cuda_event_free(found.event);
  fp8_arena_reset(&staging->arena);
  return status;
}

fp8d_status client_device_register(client_transport *transport, const void *data,
                                   fp8d_error *error) {
  client_device_hold hold = {{NULL}};
  FP8_TRY(cuda_locate(data, 1, &hold.allocation, error));
  if (!hold.allocation.shareable) return FP8D_OK;
  client_call unhurried = {0};
  return transport->methods->hold_device(transport, &hold, &unhurried, error);
}

fp8d_status client_device_alloc(client_transport *transport, size_t bytes, void **data,
                                fp8d_error *error) {
  const client_transport_methods *methods = transport->methods;
  if (methods->alloc_device) return methods->alloc_device(transport, bytes, data, error);
  if (methods->alloc_shared) return methods->alloc_shared(transport, bytes, data, error);
  return cuda_alloc(-1, bytes, data, error);
}

void client_device_free(client_transport *transport, void *data, size_t bytes) {
  const client_transport_methods *methods = transport->methods;
  if (methods->free_device)
    methods->free_device(transport, data, bytes);
  else if (methods->free_shared)
    methods->free_shared(transport, data, bytes);
  else
    cuda_free(data);
}
