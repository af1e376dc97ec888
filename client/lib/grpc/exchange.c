#include "client/lib/grpc/exchange.h"

#include "proto/envelope.h"

/* How long a call that is to stop waits for the daemon to say what became of it. */
#define GRACE_NS ((int64_t)500 * 1000 * 1000)
enum { FRAMING_BYTES = 16 };

static client_flight *flight_at(client_exchange *exchange, size_t number) {
  return &exchange->flights[number % CLIENT_MAX_DEPTH];
}

/* Closes the stream and fails the unanswered batches. One that was not sent whole cannot have run.
 */
static void abandon(client_exchange *exchange, const fp8d_error *cause) {
  client_stream_close(&exchange->stream);
  for (; exchange->answered < exchange->queued; exchange->answered++) {
    client_flight *flight = flight_at(exchange, exchange->answered);
    flight->error = *cause;
    if (exchange->answered >= exchange->sent) flight->error.outcome = FP8D_NOT_RUN;
    if (flight->has_result) flight->error.outcome = FP8D_OUTCOME_UNKNOWN;
  }
  exchange->sent = exchange->queued;
  exchange->cancel_due = false;
}

static void send_cancel(client_exchange *exchange) {
  client_stream_send(&exchange->stream, rpc_buffer_of(&proto_cancel_request()->base), false);
  exchange->cancel_due = false;
}

static void send_next(client_exchange *exchange) {
  client_stream *stream = &exchange->stream;
  if (stream->sending || !stream->running) return;
  if (exchange->cancel_due) return send_cancel(exchange);
  if (exchange->sent == exchange->queued) return;
  client_flight *flight = flight_at(exchange, exchange->sent);
  if (!flight->announced) {
    const Fp8d__V1__Request request = proto_batch_request(&flight->message);
    client_stream_send(stream, rpc_buffer_of(&request.base), flight->inputs.left > 0);
    flight->announced = true;
  } else {
    const int64_t room = fp8_max(1, (int64_t)stream->max_message - FRAMING_BYTES);
    const size_t size = fp8_min(fp8_min(RPC_CHUNK_BYTES, room), flight->inputs.left);
    client_stream_send(stream, rpc_buffer_with_bytes(NULL, &flight->inputs, size, &stream->loans),
                       false);
  }
  if (!flight->inputs.left) exchange->sent++;
}

static fp8d_status confused(const client_exchange *exchange, fp8d_error *error) {
  return fp8_fail(error, FP8D_INTERNAL, "the answer from %s does not fit the batch",
                  exchange->stream.route->address);
}

static fp8d_status take_result(client_exchange *exchange, client_flight *flight,
                               const grpc_byte_buffer *message, fp8d_error *error) {
  const Fp8d__V1__Response *response = NULL;
  FP8_TRY(rpc_buffer_unpack(message, &fp8d__v1__response__descriptor, &flight->arena, &response,
                            error));
  if (response->body_case != FP8D__V1__RESPONSE__BODY_RESULT) return confused(exchange, error);
  const Fp8d__V1__Result *result = response->result;
  flight->has_result = true;
  if (result->error) flight->outputs.left = 0;
  if (result->data.len > flight->outputs.left ||
      result->streamed != flight->outputs.left - result->data.len ||
      (!result->error && exchange->answered == exchange->sent))
    return confused(exchange, error);
  proto_decode_result(result, &flight->batch->report, &flight->error);
  proto_cursor_write(&flight->outputs, result->data.data, result->data.len);
  return FP8D_OK;
}

static fp8d_status take_message(client_exchange *exchange, const grpc_byte_buffer *message,
                                fp8d_error *error) {
  client_flight *flight = flight_at(exchange, exchange->answered);
  size_t size = 0;
  if (!flight->has_result)
    FP8_TRY(take_result(exchange, flight, message, error));
  else if (rpc_buffer_is_field(message, RPC_FIELD_CHUNK, &size) && size <= flight->outputs.left)
    rpc_buffer_copy_tail(message, size, &flight->outputs);
  else
    return confused(exchange, error);
  if (flight->outputs.left) return FP8D_OK;
  /* A new connection is quicker than sending the rest of a refused batch. */
  if (exchange->answered++ == exchange->sent) abandon(exchange, &flight->error);
  return FP8D_OK;
}

/* Does what is due, or else waits a little for the stream. */
static void step(client_exchange *exchange) {
  client_stream *stream = &exchange->stream;
  fp8d_error error;
  if (!stream->receiving && stream->message) {
    grpc_byte_buffer *message = stream->message;
    stream->message = NULL;
    const fp8d_status status = take_message(exchange, message, &error);
    grpc_byte_buffer_destroy(message);
    if (status == FP8D_OK) return;
    error.outcome = FP8D_OUTCOME_UNKNOWN;
    abandon(exchange, &error);
  } else if (stream->exhausted && !stream->running) {
    client_stream_failure(stream, "lost the link to", &error);
    abandon(exchange, &error);
  } else {
    if (!stream->receiving && !stream->exhausted) client_stream_receive(stream);
    send_next(exchange);
    client_stream_wait(stream, CLIENT_CHECK_INTERVAL_MS);
  }
}

static fp8d_status encode(client_flight *flight, size_t max_message, fp8d_error *error) {
  const client_call *batch = flight->batch;
  FP8_TRY(
      proto_layout_batch(batch->ops, batch->count, NULL, &flight->arena, &flight->layout, error));
  FP8_TRY(proto_encode_batch(batch->ops, batch->count, NULL, &flight->layout, batch->deadline_ns,
                             &flight->arena, &flight->message, error));
  flight->inputs = proto_cursor_of(&flight->layout.inputs);
  flight->outputs = proto_cursor_of(&flight->layout.outputs);
  const size_t size = protobuf_c_message_get_packed_size(&flight->message.base) + FRAMING_BYTES;
  if (size > max_message)
    return fp8_fail(error, FP8D_LIMIT,
                    "describing the batch takes %zu bytes, past the daemon's limit of %zu bytes in "
                    "a message (--max-message)",
                    size, max_message);
  FP8_TRY(proto_take_inline(&flight->inputs, fp8_min(RPC_INLINE_BYTES, max_message - size),
                            &flight->arena, &flight->message.data, error));
  flight->message.streamed = flight->inputs.left;
  return FP8D_OK;
}

fp8d_status client_exchange_send(void *context, client_call *batch, fp8d_error *error) {
  client_exchange *exchange = context;
  if (!exchange->stream.call) {
    *error = flight_at(exchange, exchange->queued - 1)->error;
    error->outcome = FP8D_NOT_RUN;
    return error->status ? error->status : fp8_fail(error, FP8D_UNAVAILABLE, "the link broke");
  }
  client_flight *flight = flight_at(exchange, exchange->queued);
  fp8_arena_reset(&flight->arena);
  *flight = (client_flight){.arena = flight->arena, .batch = batch};
  FP8_TRY(encode(flight, exchange->stream.max_message, error));
  exchange->queued++;
  send_next(exchange);
  return FP8D_OK;
}

/* A refusal can overtake its batch's last chunk, which still lies in the caller's memory. */
static void recall_loans(client_stream *stream) {
  const int64_t give_up_ns = fp8_now_ns() + GRACE_NS;
  while (atomic_load(&stream->loans) && fp8_now_ns() < give_up_ns) client_stream_wait(stream, 1);
  if (atomic_load(&stream->loans)) client_stream_close(stream);
}

fp8d_status client_exchange_receive(void *context, client_call *batch, fp8d_error *error) {
  client_exchange *exchange = context;
  const client_flight *flight = flight_at(exchange, exchange->received);
  fp8d_error stop = {0};
  int64_t give_up_ns = 0;
  while (exchange->answered == exchange->received) {
    if (!stop.status && client_call_check(batch, &stop) != FP8D_OK) {
      stop.outcome = FP8D_OUTCOME_UNKNOWN;
      give_up_ns = fp8_now_ns() + (exchange->sent > exchange->received ? GRACE_NS : 0);
      exchange->cancel_due = stop.status == FP8D_CANCELLED;
    }
    /* Half of an update in place would be worse than a late one. */
    const bool updating = flight->has_result && batch->summary.in_place;
    if (stop.status && !updating && fp8_now_ns() >= give_up_ns)
      abandon(exchange, &stop);
    else
      step(exchange);
  }
  exchange->cancel_due = false;
  if (++exchange->received == exchange->queued) recall_loans(&exchange->stream);
  if (flight->error.status) *error = flight->error;
  return flight->error.status;
}

void client_exchange_close(client_exchange *exchange) {
  client_stream_close(&exchange->stream);
  for (int i = 0; i < CLIENT_MAX_DEPTH; i++) fp8_arena_free(&exchange->flights[i].arena);
}
