/* From a caller's structs, of whichever version, to a checked call on the transport. */
#include <stdlib.h>

#include "client/lib/client.h"
#include "client/lib/device_calls.h"

fp8d_status client_call_begin(client_call *call, const fp8d_call_options *options, char ***report,
                              fp8d_error *error) {
  fp8d_call_options whole;
  FP8_TRY(client_adopt_struct(&whole, sizeof whole, options, "fp8d_call_options", error));
  *report = whole.report;
  if (whole.report) *whole.report = NULL;
  if (whole.timeout_ms < 0) return fp8_fail(error, FP8D_INVALID, "the timeout is negative");
  *call = (client_call){
      .stream = whole.stream, .interrupted = whole.interrupted, .context = whole.context};
  if (whole.timeout_ms)
    call->deadline_ns = fp8_now_ns() + fp8_min(whole.timeout_ms, INT64_MAX / 4000000) * 1000000;
  return FP8D_OK;
}

fp8d_status client_call_set_ops(client_call *call, const fp8d_client *client, const fp8d_op *ops,
                                size_t count, fp8_arena *arena, fp8d_error *error) {
  if (count && !ops) return fp8_fail(error, FP8D_INVALID, "the operations are NULL");
  if (count > FP8_MAX_OPS) return fp8_batch_check(NULL, count, &call->summary, error);
  fp8d_op *own = fp8_arena_alloc(arena, count, sizeof *own);
  if (!own) return fp8_fail_memory(error);
  for (size_t i = 0; i < count; i++) {
    const void *given = (const char *)ops + i * ops->size;
    FP8_TRY(client_adopt_struct(&own[i], sizeof *own, given, "fp8d_op", error));
    if (own[i].size != ops->size)
      return fp8_fail(error, FP8D_INVALID, "operation %zu has another size than the first", i);
    own[i].size = sizeof *own;
  }
  call->ops = own;
  call->count = count;
  FP8_TRY(fp8_batch_check(own, count, &call->summary, error));
  for (size_t i = 0; i < count; i++) {
    const fp8d_status status =
        fp8_op_take_defaults(&own[i], client->default_format, client->default_dtype, error);
    if (status) fp8_error_name_op(error, own, i);
    FP8_TRY(status);
  }
  return FP8D_OK;
}

fp8d_status client_call_run(fp8d_client *client, client_call *call, char **report,
                            fp8d_error *error) {
  FP8_TRY(client_call_check(call, error));
  client_transport *transport = client->transport;
  const fp8d_status status = call->summary.has[FP8D_DEVICE] && !transport->methods->alloc_device
                                 ? client_device_run(transport, &client->staging, call, error)
                                 : transport->methods->run(transport, call, error);
  if (report && !status)
    *report = call->report;
  else
    free(call->report);
  return status;
}

fp8d_status fp8d_run(fp8d_client *client, const fp8d_op *ops, size_t count,
                     const fp8d_call_options *options, fp8d_error *error) {
  client_call call;
  char **report;
  client_waiter waiter;
  FP8_TRY(client_call_begin(&call, options, &report, error));
  FP8_TRY(client_check(client, error));
  FP8_TRY(client_turn_take(client, &waiter, &call, error));
  fp8d_error failure;
  fp8d_status status = client_call_set_ops(&call, client, ops, count, &client->arena, &failure);
  if (!status) status = client_call_run(client, &call, report, &failure);
  fp8_arena_reset(&client->arena);
  client_turn_end(client, &waiter);
  if (status && error) *error = failure;
  return status;
}
