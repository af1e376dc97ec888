#include "client/lib/call.h"

#include <stdlib.h>

struct fp8d_request {
  fp8d_client *client;
  fp8_arena arena;
  atomic_bool cancelled;
  client_entry entry;
};

/* As client_copy_ops, but the lists stay the caller's. */
static fp8d_status adopt_ops(client_call *call, const void *source, fp8d_error *error) {
  const client_given_ops *batch = source;
  const fp8d_client *client = batch->client;
  const fp8d_op *ops = batch->ops;
  const size_t count = batch->count;
  if (count && !ops) return fp8_fail(error, FP8D_INVALID, "the operations are NULL");
  if (count > FP8_MAX_OPS) return fp8_batch_check(NULL, count, &call->summary, error);
  fp8d_op *own = fp8_arena_alloc(call->arena, count, sizeof *own);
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

fp8d_status client_copy_ops(client_call *call, const void *source, fp8d_error *error) {
  FP8_TRY(adopt_ops(call, source, error));
  call->ops = fp8_ops_copy(call->ops, call->count, call->arena);
  return call->ops ? FP8D_OK : fp8_fail_memory(error);
}

fp8d_status client_entry_begin(client_entry *entry, fp8_arena *arena,
                               const fp8d_call_options *options, fp8d_error *error) {
  fp8d_call_options whole;
  FP8_TRY(client_adopt_struct(&whole, sizeof whole, options, "fp8d_call_options", error));
  if (whole.report) *whole.report = NULL;
  if (whole.timeout_ms < 0) return fp8_fail(error, FP8D_INVALID, "the timeout is negative");
  /* Clearing the error's message would take a tenth of a small call's time. */
  memset(entry, 0, offsetof(client_entry, call.error.message));
  entry->report = whole.report;
  entry->ran_on = whole.ran_on;
  client_call *call = &entry->call;
  call->arena = arena;
  call->stream = whole.stream;
  call->is_ordered = whole.ordered != 0;
  call->interrupted = whole.interrupted;
  call->context = whole.context;
  if (whole.timeout_ms)
    call->deadline_ns = fp8_now_ns() + fp8_min(whole.timeout_ms, INT64_MAX / 4000000) * 1000000;
  return FP8D_OK;
}

static fp8d_status result_of(const client_entry *entry, fp8d_error *error) {
  if (entry->call.error.status && error) *error = entry->call.error;
  return entry->call.error.status;
}

static fp8d_status run_in(client_series *series, client_filler *fill, const void *source,
                          const fp8d_call_options *options, fp8d_error *error) {
  fp8d_client *client = series->client;
  client_entry entry;
  FP8_TRY(client_entry_begin(&entry, client ? &client->arena : NULL, options, error));
  FP8_TRY(client_check(client, error));
  if (series->has_queue)
    client_queue_stay(&client->queue, &entry);
  else if (client_queue_enter(&client->queue, &entry) != FP8D_OK)
    return result_of(&entry, error);
  series->has_queue = true;
  fill(&entry.call, source, &entry.call.error);
  client_queue_run(&client->queue, &entry);
  fp8_arena_reset(&client->arena);
  return result_of(&entry, error);
}

fp8d_status client_series_run(client_series *series, const fp8d_op *ops, size_t count,
                              const fp8d_call_options *options, fp8d_error *error) {
  return run_in(series, adopt_ops, &(client_given_ops){series->client, ops, count}, options, error);
}

void client_series_end(client_series *series) {
  if (series->has_queue) client_queue_leave(&series->client->queue);
  series->has_queue = false;
}

fp8d_status client_run(fp8d_client *client, client_filler *fill, const void *source,
                       const fp8d_call_options *options, fp8d_error *error) {
  client_series series = {client};
  const fp8d_status status = run_in(&series, fill, source, options, error);
  client_series_end(&series);
  return status;
}

fp8d_status fp8d_run(fp8d_client *client, const fp8d_op *ops, size_t count,
                     const fp8d_call_options *options, fp8d_error *error) {
  return client_run(client, adopt_ops, &(client_given_ops){client, ops, count}, options, error);
}

static void free_request(fp8d_request *request) {
  client_let_go(request->client);
  fp8_arena_free(&request->arena);
  free(request);
}

fp8d_status client_submit(fp8d_client *client, client_filler *fill, const void *source,
                          const fp8d_call_options *options, fp8d_request **request,
                          fp8d_error *error) {
  if (!request) return fp8_fail(error, FP8D_INVALID, "there is no place for the request");
  *request = NULL;
  FP8_TRY(client_check(client, error));
  fp8d_request *made = calloc(1, sizeof *made);
  if (!made) return fp8_fail_memory(error);
  made->client = client;
  client->holders++;
  fp8d_status status = client_entry_begin(&made->entry, &made->arena, options, error);
  made->entry.call.cancelled = &made->cancelled;
  if (!status) status = fill(&made->entry.call, source, error);
  if (!status) status = client_queue_submit(&client->queue, &made->entry, error);
  if (status)
    free_request(made);
  else
    *request = made;
  return status;
}

fp8d_status fp8d_submit(fp8d_client *client, const fp8d_op *ops, size_t count,
                        const fp8d_call_options *options, fp8d_request **request,
                        fp8d_error *error) {
  const client_given_ops batch = {client, ops, count};
  return client_submit(client, client_copy_ops, &batch, options, request, error);
}

/* A child of fork shares the parent's socket, and would take the parent's answer from it. */
static fp8d_status check_request(const fp8d_request *request, fp8d_error *error) {
  if (!request) return fp8_fail(error, FP8D_INVALID, "the request is NULL");
  return client_check(request->client, error);
}

int fp8d_poll(fp8d_request *request, int64_t timeout_ms) {
  if (check_request(request, NULL) != FP8D_OK) return 1; /* so that fp8d_wait can say why */
  return client_queue_poll(&request->client->queue, &request->entry,
                           fp8_min(fp8_max(timeout_ms, 0), INT32_MAX));
}

void fp8d_cancel(fp8d_request *request) {
  if (check_request(request, NULL) != FP8D_OK) return;
  client_queue_cancel(&request->client->queue, &request->cancelled);
}

fp8d_status fp8d_wait(fp8d_request *request, fp8d_error *error) {
  FP8_TRY(check_request(request, error));
  while (!fp8d_poll(request, INT32_MAX)) continue;
  const fp8d_status status = result_of(&request->entry, error);
  free_request(request);
  return status;
}
