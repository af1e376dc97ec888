#include "client/lib/grpc/unary.h"

fp8d_status client_unary_prepare(client_batch *batch, fp8d_error *error) {
  proto_cursor inputs = proto_cursor_of(&batch->layout.inputs);
  batch->streams_outputs = true;
  return proto_take_inline(&inputs, SIZE_MAX, &batch->arena, &batch->message.data, error);
}

void client_unary_send(client_exchange *exchange, const client_route *route) {
  client_window *window = exchange->window;
  if (window->sent == window->queued) return;
  grpc_byte_buffer *message = rpc_buffer_of(&client_batch_at(window, window->sent++)->message.base);
  client_stream_run(&exchange->stream, route, message);
  grpc_byte_buffer_destroy(message);
}

void client_unary_abandon(client_exchange *exchange, fp8d_error cause) {
  client_stream_close(&exchange->stream);
  client_window_fail(exchange->window, &cause);
}

static fp8d_status take_result(const client_stream *stream, client_batch *batch,
                               fp8d_error *error) {
  /* gRPC's servers say so when a handler throws. The server is still there. */
  if (stream->code == GRPC_STATUS_UNKNOWN || stream->code == GRPC_STATUS_INTERNAL) {
    client_stream_failure(stream, "the call failed in", error);
    return error->status = FP8D_INTERNAL;
  }
  if (stream->code != GRPC_STATUS_OK || !stream->message)
    return client_stream_failure(stream, "no answer from", error);
  const Fp8d__V1__Result *result;
  proto_cursor outputs = proto_cursor_of(&batch->layout.outputs);
  FP8_TRY(rpc_buffer_unpack(stream->message, &fp8d__v1__result__descriptor, &batch->arena, &result,
                            error));
  if (!result->error && result->data.len != outputs.left)
    return fp8_fail(error, FP8D_INTERNAL,
                    "%s has answered with %zu bytes, but the outputs have %llu",
                    stream->route->address, result->data.len, (unsigned long long)outputs.left);
  client_batch_take_result(batch, result);
  if (!result->error) proto_cursor_write(&outputs, result->data.data, result->data.len);
  return FP8D_OK;
}

void client_unary_receive(client_exchange *exchange, int64_t wait_ms) {
  client_stream *stream = &exchange->stream;
  client_batch *batch = client_batch_at(exchange->window, exchange->window->answered);
  while ((stream->running || stream->receiving) && client_stream_wait(stream, wait_ms)) continue;
  const bool has_ended = !stream->running && !stream->receiving;
  if (!has_ended && !batch->stop) return;
  fp8d_error error;
  if (has_ended ? take_result(stream, batch, &error) : fp8_fail_stopped(&error, batch->stop)) {
    error.outcome = FP8D_OUTCOME_UNKNOWN;
    client_unary_abandon(exchange, error);
    return;
  }
  client_stream_close(stream);
  exchange->window->answered++;
}
