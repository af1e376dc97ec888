#include "client/lib/remote/device_calls.h"

#include <sched.h>

/* A caller's stream is usually microseconds from the event, so it is polled eagerly at first. */
enum { EAGER_POLLS = 2000, POLL_NS = 100000 };

typedef struct survey {
  client_transport *transport;
  client_call *call;
  client_device_hold last; /* neighbours in a list mostly share an allocation */
  const void **held;
  size_t held_count;
  cuda_event *event;
  bool needs_staging;
} survey;

/* Sets found->last for a tensor that is not empty. */
static fp8d_status visit(survey *found, const fp8d_tensor *tensor, fp8d_error *error) {
  const size_t bytes = (size_t)fp8_tensor_bytes(tensor);
  cuda_allocation *allocation = &found->last.allocation;
  if (cuda_block_holds(allocation->base, allocation->bytes, tensor->data, bytes)) return FP8D_OK;
  const int ordinal = allocation->ordinal;
  FP8_TRY(cuda_locate(tensor->data, bytes, allocation, error));
  if (!found->event)
    FP8_TRY(cuda_event_record(allocation->ordinal, found->call->stream, &found->event, error));
  else if (allocation->ordinal != ordinal)
    return fp8_fail(error, FP8D_INVALID, "it is on cuda:%d, but earlier tensors are on cuda:%d",
                    allocation->ordinal, ordinal);
  found->last.shared = false;
  client_transport *transport = found->transport;
  if (!allocation->shareable || !transport->methods->hold_device) return FP8D_OK;
  FP8_TRY(client_call_check(found->call, error));
  FP8_TRY(transport->methods->hold_device(transport, &found->last, found->call, error));
  found->held[found->held_count++] = allocation->base;
  return FP8D_OK;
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
    if (has_bytes && found->last.shared) continue;
    tensor->place = FP8D_HOST;
    found->needs_staging = true;
  }
  return FP8D_OK;
}

/* The wait is on this side, so the daemon never depends on an event that may die with its client.
 */
static fp8d_status await_stream(cuda_event *event, const client_call *call, fp8d_error *error) {
  const struct timespec pause = fp8_timespec(POLL_NS);
  for (int64_t polls = 0; event; polls++) {
    bool done = false;
    FP8_TRY(cuda_event_poll(event, &done, error));
    if (done) break;
    FP8_TRY(client_call_check(call, error));
    if (polls < EAGER_POLLS)
      sched_yield();
    else
      nanosleep(&pause, NULL);
  }
  return FP8D_OK;
}

static fp8d_status survey_and_run(survey *found, client_device_staging *staging,
                                  fp8d_error *error) {
  client_call *call = found->call;
  const fp8d_op *marked = fp8_ops_copy(call->ops, call->count, &staging->arena);
  found->held = fp8_arena_alloc(&staging->arena, call->summary.tensors, sizeof *found->held);
  if (!marked || !found->held) return fp8_fail_memory(error);
  FP8_TRY(mark(found, marked, error));
  FP8_TRY(await_stream(found->event, call, error));
  if (found->needs_staging)
    return client_run_staged(staging, found->transport, call, marked, error);
  return client_run_to_end(found->transport, call, error);
}

fp8d_status client_device_run(client_transport *transport, client_device_staging *staging,
                              client_call *call, fp8d_error *error) {
  survey found = {transport, call};
  call->kept = NULL; /* the daemon has these tensors for one call only */
  const fp8d_status status = survey_and_run(&found, staging, error);
  for (size_t i = 0; i < found.held_count; i++)
    transport->methods->release_device(transport, found.held[i]);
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

/* The memory is this process's, so it outlives any daemon. */
fp8d_status client_device_alloc(client_transport *transport, size_t bytes, void **data,
                                fp8d_error *error) {
  const client_transport_methods *methods = transport->methods;
  if (methods->alloc_device) return methods->alloc_device(transport, bytes, data, error);
  if (!methods->hold_device) return cuda_alloc(-1, bytes, data, error);
  FP8_TRY(cuda_alloc(methods->device_ordinal(transport), bytes, data, error));
  const fp8d_status status = client_device_register(transport, *data, error);
  if (status != FP8D_OK) cuda_free(*data);
  return status;
}

void client_device_free(client_transport *transport, void *data, size_t bytes) {
  const client_transport_methods *methods = transport->methods;
  if (methods->free_device) {
    methods->free_device(transport, data, bytes);
    return;
  }
  if (methods->release_device) methods->release_device(transport, data);
  cuda_free(data);
}
