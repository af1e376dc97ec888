#include "server/grpc/request.h"

#include <stdlib.h>

/* The flat copy goes at once: no budget counts it, and a request may wait long for its answer. */
static fp8d_status unpack_as(server_request *request, const ProtobufCMessageDescriptor *type,
                             void *message_pointer) {
  fp8_arena flat = {0};
  const void *bytes = rpc_buffer_bytes(request->message, &flat);
  const fp8d_status status =
      bytes ? server_batch_unpack(request->batch, type, bytes, rpc_buffer_size(request->message),
                                  message_pointer)
            : fp8_fail_memory(&request->batch->job.error);
  fp8_arena_free(&flat);
  request->unread = status == FP8D_LIMIT || status == FP8D_NO_MEMORY;
  return status;
}

static fp8d_status unpack(server_request *request, const Fp8d__V1__Batch **message) {
  fp8d_error *error = &request->batch->job.error;
  if (request->unary) return unpack_as(request, &fp8d__v1__batch__descriptor, message);
  const Fp8d__V1__Request *parsed = NULL;
  FP8_TRY(unpack_as(request, &fp8d__v1__request__descriptor, &parsed));
  if (parsed->body_case == FP8D__V1__REQUEST__BODY_BATCH) {
    *message = parsed->batch;
    request->owed = parsed->batch->streamed;
  }
  FP8_TRY(proto_message_check(&parsed->base, error));
  if (*message) return FP8D_OK;
  if (parsed->body_case >= FP8D__V1__REQUEST__BODY_ADD_REGION &&
      parsed->body_case <= FP8D__V1__REQUEST__BODY_ADD_DEVICE_REGION)
    return fp8_fail(error, FP8D_UNSUPPORTED, "only the local socket has regions");
  if (parsed->body_case == FP8D__V1__REQUEST__BODY_OPEN_QUEUE)
    return fp8_fail(error, FP8D_UNSUPPORTED, "only the local socket takes ordered batches");
  return fp8_fail(error, FP8D_INVALID, "the request must hold exactly one batch, chunk or cancel");
}

static fp8d_status admit(server_request *request) {
  server_batch *batch = request->batch;
  fp8d_error *error = &batch->job.error;
  const Fp8d__V1__Batch *message = NULL;
  FP8_TRY(unpack(request, &message));
  if (request->unary && message->streamed)
    return fp8_fail(error, FP8D_INVALID, "Run takes no streamed bytes; use Link");
  FP8_TRY(server_batch_admit(batch, message));
  const server_options *options = server_service_options(batch->session->service);
  if (request->unary && batch->outputs.left > (uint64_t)options->limits[SERVER_LIMIT_MESSAGE]) {
    server_refuse_past(options, SERVER_LIMIT_MESSAGE, error);
    fp8_error_prefix(error, "the output needs Link");
  }
  return error->status;
}

static void take_message(server_request *request) {
  admit(request);
  grpc_byte_buffer_destroy(request->message);
}

static void take_message_aside(server_work *work) { take_message(work->context); }

static void submit_aside(server_work *work) {
  server_request *request = work->context;
  request->in_engine = !server_batch_submit(request->batch);
}

static void wake_after_work(server_work *work) {
  server_rpc_wake(&((server_request *)work->context)->wake);
}

static void wake_after_batch(server_batch *batch) {
  server_rpc_wake(&((server_request *)batch->context)->end);
}

static void put_aside(server_request *request, void (*on_pool)(server_work *work)) {
  request->work = (server_work){.on_pool = on_pool, .on_loop = wake_after_work, .context = request};
  server_rpc_await(request->wake.rpc, &request->wake);
  server_service_post(request->batch->session->service, &request->work);
}

server_request *server_request_begin(server_rpc *rpc, server_session *session, server_plans *plans,
                                     grpc_byte_buffer *message) {
  server_request *request = calloc(1, sizeof *request);
  server_batch *batch = request ? server_batch_new(session) : NULL;
  if (!batch) {
    free(request);
    grpc_byte_buffer_destroy(message);
    return NULL;
  }
  *request = (server_request){.batch = batch, .unary = !plans, .wake = {rpc}, .message = message};
  request->slow = rpc_buffer_size(message) > SERVER_QUICK_MESSAGE;
  batch->done = wake_after_batch;
  batch->context = request;
  batch->plans = plans;
  if (request->slow)
    put_aside(request, take_message_aside);
  else
    take_message(request);
  return request;
}

static void submit(server_request *request) {
  request->stage = SERVER_RUNNING;
  server_rpc_await(request->wake.rpc, &request->end);
  if (request->slow)
    put_aside(request, submit_aside);
  else
    request->in_engine = !server_batch_submit(request->batch);
}

static void advance_filling(server_request *request) {
  fp8d_error *error = &request->batch->job.error;
  if (request->cancel_due && !error->status)
    fp8_error_set(error, FP8D_CANCELLED, "the batch was cancelled");
  if (error->status)
    request->stage = SERVER_ENDED;
  else if (!request->batch->inputs.left)
    submit(request);
}

static void advance_running(server_request *request) {
  if (!request->in_engine) server_rpc_forget(&request->end);
  if (request->end.pending && request->cancel_due && server_batch_cancel(request->batch))
    request->withdrawal_due = request->tells_withdrawal;
  request->cancel_due = false;
  if (!request->end.pending) request->stage = SERVER_ENDED;
}

void server_request_advance(server_request *request) {
  if (!request->wake.pending && request->stage == SERVER_UNPACKING) request->stage = SERVER_FILLING;
  if (!request->wake.pending && request->stage == SERVER_FILLING) advance_filling(request);
  if (!request->wake.pending && request->stage == SERVER_RUNNING) advance_running(request);
}

bool server_request_try_free(server_request *request) {
  if (request->stage < SERVER_ENDED || atomic_load(&request->loans)) return false;
  server_batch_free(request->batch);
  free(request);
  return true;
}
