#include "client/lib/grpc/exchange.h"

enum { FRAMING_BYTES = 16 };

typedef struct flight {
  grpc_byte_buffer *announcement; /* the Batch message, until it goes out */
  proto_cursor inputs, outputs;
  bool has_result;
} flight;

void client_exchange_abandon(client_exchange *exchange, fp8d_error cause) {
  client_window *window = exchange->window;
  client_stream_close(&exchange->stream);
  for (size_t number = window->answered; number < window->queued; number++) {
    client_batch *batch = client_batch_at(window, number);
    const flight *own = batch->state;
    if (own->announcement) grpc_byte_buffer_destroy(own->announcement);
    if (own->has_result) batch->error.outcome = FP8D_OUTCOME_UNKNOWN;
  }
  client_window_fail(window, &cause);
}

fp8d_status client_exchange_prepare(const client_exchange *exchange, client_batch *batch,
                                    fp8d_error *error) {
  const size_t max_message = exchange->stream.max_message;
  flight *own = batch->state = fp8_arena_alloc(&batch->arena, 1, sizeof *own);
  if (!own) return fp8_fail_memory(error);
  *own = (flight){.inputs = proto_cursor_of(&batch->layout.inputs),
                  .outputs = proto_cursor_of(&batch->layout.outputs)};
  batch->streams_outputs = true;
  const size_t size = protobuf_c_message_get_packed_size(&batch->message.base) + FRAMING_BYTES;
  if (size > max_message)
    return fp8_fail(error, FP8D_LIMIT,
                    "describing the batch takes %zu bytes, past the daemon's limit of %zu bytes in "
                    "a message (--max-message)",
                    size, max_message);
  FP8_TRY(proto_take_inline(&own->inputs, fp8_min(RPC_INLINE_BYTES, max_message - size),
                            &batch->arena, &batch->message.data, error));
  batch->message.streamed = own->inputs.left;
  const Fp8d__V1__Request request = proto_batch_request(&batch->message);
  own->announcement = rpc_buffer_of(&request.base);
  return FP8D_OK;
}

void client_exchange_send(client_exchange *exchange) {
  client_stream *stream = &exchange->stream;
  client_window *window = exchange->window;
  if (stream->sending || !stream->running) return;
  proto_cancel cancel;
  if (client_window_next_cancel(window, &cancel))
    return client_stream_send(stream, rpc_buffer_of(&cancel.request.base), false);
  if (window->sent == window->queued) return;
  flight *own = client_batch_at(window, window->sent)->state;
  if (own->announcement) {
    client_stream_send(stream, own->announcement, own->inputs.left > 0);
    own->announcement = NULL;
  } else {
    const int64_t room = fp8_max(1, (int64_t)stream->max_message - FRAMING_BYTES);
    const size_t size = fp8_min(fp8_min(RPC_CHUNK_BYTES, room), own->inputs.left);
    client_stream_send(stream, rpc_buffer_with_bytes(NULL, &own->inputs, size, &stream->loans),
                       false);
  }
  if (!own->inputs.left) window->sent++;
}

static fp8d_status confused(const client_exchange *exchange, fp8d_error *error) {
  return fp8_fail(error, FP8D_INTERNAL, "the answer from %s does not fit the batch",
                  exchange->stream.route->address);
}

static fp8d_status take_response(client_exchange *exchange, client_batch *batch,
                                 const grpc_byte_buffer *message, fp8d_error *error) {
  client_window *window = exchange->window;
  flight *own = batch->state;
  const Fp8d__V1__Response *response = NULL;
  FP8_TRY(
      rpc_buffer_unpack(message, &fp8d__v1__response__descriptor, &batch->arena, &response, error));
  if (response->body_case == FP8D__V1__RESPONSE__BODY_WITHDRAWN) {
    client_window_withdraw(window, response->withdrawn->id);
    return FP8D_OK;
  }
  if (response->body_case != FP8D__V1__RESPONSE__BODY_RESULT || own->has_result)
    return confused(exchange, error);
  const Fp8d__V1__Result *result = response->result;
  own->has_result = true;
  if (result->error) own->outputs.left = 0;
  if (result->data.len > own->outputs.left ||
      result->streamed != own->outputs.left - result->data.len ||
      (!result->error && (window->answered == window->sent || !batch->call)))
    return confused(exchange, error);
  client_batch_take_result(batch, result);
  proto_cursor_write(&own->outputs, result->data.data, result->data.len);
  return FP8D_OK;
}

/* A refusal can overtake its batch's last chunk, which still lies in the caller's memory. Returns
 * false if gRPC does not let go of that in time. */
static bool recall_loans(client_stream *stream) {
  const int64_t give_up_ns = fp8_now_ns() + CLIENT_GRACE_NS;
  while (atomic_load(&stream->loans) && fp8_now_ns() < give_up_ns) client_stream_wait(stream, 1);
  return atomic_load(&stream->loans) == 0;
}

static fp8d_status take_message(client_exchange *exchange, const grpc_byte_buffer *message,
                                fp8d_error *error) {
  client_window *window = exchange->window;
  client_batch *batch = client_batch_at(window, window->answered);
  flight *own = batch->state;
  size_t size = 0;
  if (own->has_result && rpc_buffer_is_field(message, RPC_FIELD_CHUNK, &size) &&
      size <= own->outputs.left)
    rpc_buffer_copy_tail(message, size, &own->outputs);
  else
    FP8_TRY(take_response(exchange, batch, message, error));
  if (!own->has_result || own->outputs.left) return FP8D_OK;
  /* A new connection is quicker than sending the rest of a refused batch. */
  const bool is_half_sent = window->answered++ == window->sent;
  window->sent += is_half_sent;
  if (is_half_sent || (batch->error.status && !recall_loans(&exchange->stream))) {
    fp8d_error cause;
    fp8_error_set(&cause, FP8D_UNAVAILABLE, "the link was closed after an earlier call failed");
    cause.outcome = FP8D_OUTCOME_UNKNOWN;
    client_exchange_abandon(exchange, cause);
  }
  return FP8D_OK;
}

/* Gives up on the oldest batch if it is to stop, and the daemon cannot or does not answer. */
static void give_up_if_due(client_exchange *exchange) {
  client_window *window = exchange->window;
  const client_batch *batch = client_batch_at(window, window->answered);
  const flight *own = batch->state;
  /* Half of an update in place would be worse than a late one. */
  if (!batch->stop || !batch->call || (own->has_result && batch->updates_in_place)) return;
  if (window->answered < window->sent && fp8_now_ns() < batch->stopped_ns + CLIENT_GRACE_NS) return;
  fp8d_error cause;
  fp8_fail_stopped(&cause, batch->stop);
  cause.outcome = FP8D_OUTCOME_UNKNOWN;
  client_exchange_abandon(exchange, cause);
}

/* Does what is due, or else waits for the stream. Returns whether anything happened. */
static bool step(client_exchange *exchange, int64_t wait_ms) {
  client_stream *stream = &exchange->stream;
  fp8d_error error;
  if (!stream->receiving && stream->message) {
    grpc_byte_buffer *message = stream->message;
    stream->message = NULL;
    const fp8d_status status = take_message(exchange, message, &error);
    grpc_byte_buffer_destroy(message);
    error.outcome = FP8D_OUTCOME_UNKNOWN;
    if (status != FP8D_OK) client_exchange_abandon(exchange, error);
  } else if (stream->exhausted && !stream->running) {
    client_stream_failure(stream, "lost the link to", &error);
    client_exchange_abandon(exchange, error);
  } else {
    if (!stream->receiving && !stream->exhausted) client_stream_receive(stream);
    client_exchange_send(exchange);
    return client_stream_wait(stream, wait_ms);
  }
  return true;
}

void client_exchange_receive(client_exchange *exchange, int64_t wait_ms) {
  const client_window *window = exchange->window;
  const size_t answered = window->answered, sent = window->sent;
  const int64_t begun_ns = fp8_now_ns();
  for (int64_t past_ms = 0; window->answered == answered && past_ms < CLIENT_CHECK_INTERVAL_MS;
       past_ms = (fp8_now_ns() - begun_ns) / 1000000) {
    /* Once a batch has gone out, the caller may have the next. */
    if (!step(exchange, window->sent == sent ? fp8_max(wait_ms - past_ms, 0) : 0)) break;
  }
  if (window->answered < window->queued) give_up_if_due(exchange);
}
